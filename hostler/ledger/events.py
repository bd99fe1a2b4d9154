"""Servers' histories."""

from collections.abc import Iterable

import sqlalchemy as sa

from hostler.ledger.rows import Records
from hostler.ledger.schema import events
from hostler.ledger.session import Reader, Transaction
from hostler.model.servers import Event

_RECORDS = Records(events, Event)
_OF_SERVER = _RECORDS.select.where(events.c.server_id == sa.bindparam("server")).order_by(
    events.c.id
)


def add(tx: Transaction, new: Iterable[Event]) -> None:
    _RECORDS.insert(tx, new)


def of_server(db: Reader, server_id: str) -> list[Event]:
    """Oldest first."""
    return _RECORDS.find(db, _OF_SERVER, server=server_id)
