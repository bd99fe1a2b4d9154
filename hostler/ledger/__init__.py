"""The one ledger: the only code that speaks SQL."""
