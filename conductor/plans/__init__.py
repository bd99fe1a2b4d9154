"""Drains and rebalances: rows that any conductor advances, a few moves at a time."""
