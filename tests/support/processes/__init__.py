"""Clouds and services that run as real processes."""
