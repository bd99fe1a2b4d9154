"""Plain typed values and pure functions."""
