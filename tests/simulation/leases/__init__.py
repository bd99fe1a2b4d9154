"""The seeds that have leases."""
