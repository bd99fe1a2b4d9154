"""Filters: which hosts may take a server."""
