"""`hostler reach`: whether traffic would pass, worked out from the ledger's rows alone.

It shares no code with the mapping to OVN, so that a test can hold each against the other.
"""
