"""For tests that put a ledger's earlier rows back."""

from hostler.ledger.backup.rewinds import Witness


def forget_commits(ledger):
    """As if its process had started anew. Or it would notice that the ledger has gone back."""
    ledger._witness = Witness()
