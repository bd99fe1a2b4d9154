"""Decides when and where leases run."""
