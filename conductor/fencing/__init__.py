"""Fences a host that stays silent, and then has its servers evacuated."""
