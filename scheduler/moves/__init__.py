"""Finds hosts for servers that move."""
