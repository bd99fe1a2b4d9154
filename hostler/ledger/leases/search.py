"""Listing leases, a page at a time."""

from hostler.ledger.leases import RECORDS
from hostler.ledger.schema import leases
from hostler.ledger.session import Reader
from hostler.model.leases import Lease


def page(
    db: Reader,
    project_id: str | None,
    closed_too: bool,
    after: str | None,
    most: int,
    user_id: str | None = None,
) -> list[Lease]:
    """Oldest first, which is the order of their ids. The lease `after` need no longer exist."""
    query = RECORDS.select.order_by(leases.c.id).limit(most)
    if project_id is not None:
        query = query.where(leases.c.project_id == project_id)
    if user_id is not None:
        query = query.where(leases.c.user_id == user_id)
    if not closed_too:
        query = query.where(leases.c.closed_at.is_(None))
    if after is not None:
        query = query.where(leases.c.id > after)
    return RECORDS.find(db, query)
