"""Weighers: which of the hosts that pass is best."""
