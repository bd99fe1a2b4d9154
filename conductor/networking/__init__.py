"""What a caller may do to networks, and to all that is on them."""
