"""The scheduler and the ledger alone."""
