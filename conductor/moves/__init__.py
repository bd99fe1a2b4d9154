"""Accepting moves, and what users decide about them."""
