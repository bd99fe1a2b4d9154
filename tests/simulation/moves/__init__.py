"""The seeds that have moves, and the crash matrix."""
