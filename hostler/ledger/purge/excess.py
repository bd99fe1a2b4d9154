"""Finding the history that a server or a project has beyond its limit, oldest first."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from hostler.ledger import purge
from hostler.ledger.engine.rows import among, rows_for
from hostler.ledger.schema import events, images, leases, moves, receipts, servers
from hostler.ledger.session import Reader, Transaction
from hostler.model.images import ImageStatus

_EVENTS_PER_PAGE = 1000
_NEW_EVENTS = (
    sa.select(events.c.id, events.c.server_id)
    .where(events.c.id > sa.bindparam("after"), events.c.id <= sa.bindparam("last"))
    .order_by(events.c.id)
    .limit(_EVENTS_PER_PAGE)
)
_EVENT_COUNT = sa.select(sa.func.count()).where(events.c.server_id == servers.c.id)
_HISTORIES = sa.select(
    *servers.c["id", "project_id", "request_id", "deleted"], _EVENT_COUNT.scalar_subquery()
).where(among(servers.c.id))


class History(NamedTuple):
    server_id: str
    project_id: str
    latest_request_id: str
    deleted: bool
    events: int


class OfProject(NamedTuple):
    """A kind of row that has served its purpose."""

    name: str
    ended: sa.ColumnElement[bool]
    ended_at: sa.Column[Any]
    rows: purge.Rows  # which spares those that must stay

    def total(self, db: Reader, project_id: str) -> int:
        query = sa.select(sa.func.count()).where(self._of(project_id))
        return int(db.execute(query).scalar_one())

    def oldest(self, db: Reader, project_id: str, count: int) -> Sequence[str]:
        key = self.ended_at.table.c.id
        query = sa.select(key).where(self._of(project_id)).order_by(self.ended_at, key)
        return db.execute(query.limit(count)).scalars().all()

    def _of(self, project_id: str) -> sa.ColumnElement[bool]:
        return (self.ended_at.table.c.project_id == project_id) & self.ended


OF_PROJECTS = (
    OfProject(
        "deleted servers",
        servers.c.deleted == sa.true(),
        servers.c.deleted_at,
        purge.DELETED_SERVERS,
    ),
    OfProject(
        "closed leases", leases.c.closed_at.is_not(None), leases.c.closed_at, purge.CLOSED_LEASES
    ),
    OfProject("idempotency keys", sa.true(), receipts.c.created_at, purge.RECEIPTS),
)
DELETED_IMAGES = OfProject(
    "deleted images",
    images.c.status == ImageStatus.DELETED,
    images.c.updated_at,
    purge.DELETED_IMAGES,
)


def deleted_images(db: Reader) -> dict[str, int]:
    """By project."""
    query = sa.select(images.c.project_id, sa.func.count()).group_by(images.c.project_id)
    return {row[0]: row[1] for row in db.execute(query.where(DELETED_IMAGES.ended)) if row[0]}


def newest_event(db: Reader) -> int:
    return int(db.execute(sa.select(sa.func.max(events.c.id))).scalar() or 0)


def servers_with_events(db: Reader, after: int, last: int) -> tuple[set[str], int]:
    """Those of one page of the events in that range, and the id at which the page ends."""
    page = db.execute(_NEW_EVENTS, {"after": after, "last": last}).all()
    return {row.server_id for row in page}, page[-1].id if page else last


def histories(db: Reader, server_ids: Collection[str]) -> list[History]:
    return [History(*row) for row in rows_for(db, _HISTORIES, server_ids)]


def events_beyond(db: Reader, history: History, kept: int) -> list[int]:
    """A request's events go together, and those of the latest request stay."""
    query = sa.select(events.c.id, events.c.request_id).filter_by(server_id=history.server_id)
    rows = db.execute(query.order_by(events.c.id)).all()
    old = {row.request_id for row in rows[:-kept]} - {history.latest_request_id}
    return [row.id for row in rows if row.request_id in old]


def moves_beyond(db: Reader, server_id: str, kept: int) -> Sequence[int]:
    ended = sa.select(moves.c.id).filter_by(server_id=server_id).where(moves.c.ended_at >= 0)
    return db.execute(ended.order_by(moves.c.id)).scalars().all()[:-kept]


def delete_events(tx: Transaction, ids: Sequence[Any]) -> int:
    return tx.execute(events.delete().where(events.c.id.in_(ids))).rowcount


def delete_moves(tx: Transaction, ids: Sequence[Any]) -> int:
    return tx.execute(moves.delete().where(moves.c.id.in_(ids))).rowcount
