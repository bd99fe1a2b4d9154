"""Several brokers, each with its agents, under one ledger."""
