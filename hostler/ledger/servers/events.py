"""Servers' histories."""

from collections.abc import Collection

import sqlalchemy as sa

from hostler.ledger.records import Records, among, rows_for
from hostler.ledger.schema import events
from hostler.ledger.session import Reader
from hostler.model.servers import Action, ActionEvent

_RECORDS = Records(events, ActionEvent)
_OF_SERVER = _RECORDS.select.where(events.c.server_id == sa.bindparam("server")).order_by("id")


add = _RECORDS.insert


def requests_for(db: Reader, action: Action, server_ids: Collection[str]) -> set[tuple[str, str]]:
    """Pairs of a server's id and the id of a request that asked this of it."""
    query = sa.select(events.c.server_id, events.c.request_id)
    query = query.where(events.c.action == action, among(events.c.server_id))
    return set(map(tuple, rows_for(db, query, server_ids)))


def of_server(db: Reader, server_id: str) -> list[ActionEvent]:
    """Oldest first."""
    return _RECORDS.find(db, _OF_SERVER, server=server_id)


def requests_of(
    db: Reader, server_id: str, before: int | None, most: int, request_id: str | None = None
) -> dict[str, int]:
    """The newest requests that asked for an action, each with its place in the history."""
    place = sa.func.min(events.c.id)
    query = sa.select(events.c.request_id, place).group_by(events.c.request_id)
    query = query.where(events.c.server_id == server_id, events.c.action.is_not(None))
    if before is not None:
        query = query.where(events.c.id < before)
    if request_id is not None:
        query = query.where(events.c.request_id == request_id)
    return dict(db.execute(query.order_by(place.desc()).limit(most)).all())


def of_requests(db: Reader, server_id: str, request_ids: Collection[str]) -> list[ActionEvent]:
    """Oldest first."""
    query = _OF_SERVER.where(among(events.c.request_id))
    return _RECORDS.find(db, query, server=server_id, keys=list(request_ids))
