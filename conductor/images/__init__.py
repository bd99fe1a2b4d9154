"""The image store: the bytes behind the ledger's images."""
