"""What the Networking API serves."""
