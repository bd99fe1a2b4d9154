"""Shelving, in the seeds that have moves. In those, a host that is forced down is dead."""
