"""Keeping OVN's northbound database as the ledger says.

`mapping` says which rows there should be, `northbound` writes the difference, `sync` says what to
write next, and `writer` has one conductor at a time do that.
"""
