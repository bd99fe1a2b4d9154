"""Suspension on request, rescue and resets of state, which every theme may meet."""
