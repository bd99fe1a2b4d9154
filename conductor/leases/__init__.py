"""Admits leases, and carries out what falls due. A scheduler decides when and where they run."""
