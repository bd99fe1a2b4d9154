"""Domains' definitions."""
