"""Measures of speed and memory. docs/reference/performance.md has the method."""
