"""The rows of what the Networking API serves."""
