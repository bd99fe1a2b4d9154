"""What the tests here share with those of real processes."""
