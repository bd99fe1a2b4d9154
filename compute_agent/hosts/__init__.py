"""The hosts that an agent serves."""
