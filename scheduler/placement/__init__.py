"""Chooses hosts for servers, and commits their claims."""
