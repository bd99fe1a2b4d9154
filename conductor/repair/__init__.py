"""Mends what an audit finds, where that is safe. It changes the ledger, and never a guest.

The audit only says where to look. Each step reads its rows again in a transaction of its own.
"""
