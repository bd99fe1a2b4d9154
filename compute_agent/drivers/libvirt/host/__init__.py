"""What the host has, and what it can run."""
