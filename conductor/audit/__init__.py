"""Recomputes the invariants from the ledger's rows and the hosts' reports.

It shares no code with what it checks, so that one mistake cannot be made on both sides.
"""
