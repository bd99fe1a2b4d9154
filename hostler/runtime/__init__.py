"""What it takes to run as a long-lived process."""
