"""Leases: workloads that are replayed in virtual time, and what a long queue costs plain boots."""
