"""Finding and deleting old rows, and the history that a server or a project has beyond its limit.

Finding takes no lock, so each deletion checks again whatever may have changed since.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol

import sqlalchemy as sa

from hostler.ledger import schema
from hostler.ledger.records import among, rows_for
from hostler.ledger.schema import (
    aggregates,
    changes,
    counter,
    events,
    idempotency_keys,
    images,
    leases,
    moves,
    processes,
    servers,
)
from hostler.ledger.session import Condition, Reader, Transaction
from hostler.model.hosts import Role
from hostler.model.ids import time_of
from hostler.model.images import ImageStatus

MOST_PER_BATCH = 200
MOST_HISTORY_PER_STEP = 2000


class Batch(NamedTuple):
    keys: Sequence[Any]
    bookmark: Any = None  # where to go on, if there may be more


class Purgeable(Protocol):
    def find(self, db: Reader, before: float, bookmark: Any) -> Batch: ...

    def delete(self, tx: Transaction, before: float, keys: Sequence[Any]) -> int:
        """Returns how many went."""


class Rows:
    """The rows of a table with a one-column key for which `due(before)` holds."""

    def __init__(self, table: sa.Table, due: Callable[[float], Condition]) -> None:
        self._table, self._due = table, due
        (self._key,) = table.primary_key.columns

    def find(self, db: Reader, before: float, bookmark: Any) -> Batch:
        query = sa.select(self._key).where(self._due(before)).limit(MOST_PER_BATCH)
        keys = db.scalars(query)
        return Batch(keys, True if len(keys) == MOST_PER_BATCH else None)

    def delete(self, tx: Transaction, before: float, keys: Sequence[Any]) -> int:
        return tx.delete(self._table, self._key.in_(keys), self._due(before))

    def due_among(self, db: Reader, before: float, keys: Sequence[Any]) -> Sequence[Any]:
        query = sa.select(self._key).where(self._key.in_(keys), self._due(before))
        return db.scalars(query)


def older_than(column: sa.Column[Any]) -> Rows:
    """Give the column an index."""
    return Rows(column.table, lambda before: column < before)


def changes_beyond(kept: int) -> Rows:
    newest = sa.select(counter.c.revision).scalar_subquery()
    return Rows(changes, lambda _: changes.c.revision <= newest - kept)


KEEP_A_SERVER = schema.marked(schema.Mark.KEEPS_SERVER)
GO_WITH_A_SERVER = schema.marked(schema.Mark.GOES_WITH_SERVER)


def _long_deleted(before: float) -> Condition:
    unnamed = (~sa.exists().where(column == servers.c.id) for column in KEEP_A_SERVER)
    return sa.and_(servers.c.deleted_at < before, *unnamed)


class _DeletedServers(Rows):
    def find(self, db: Reader, before: float, bookmark: Any) -> Batch:
        keys = super().find(db, before, bookmark).keys
        return Batch(keys, True if keys else None)  # a long history takes several batches

    def delete(self, tx: Transaction, before: float, keys: Sequence[Any]) -> int:
        query = sa.select(servers.c.id, servers.c.reservation_id)
        rows = tx.execute(query.where(servers.c.id.in_(keys), _long_deleted(before))).all()
        ids = [row.id for row in rows]
        for table in (events, moves):
            theirs = sa.select(table.c.id).where(table.c.server_id.in_(ids))
            history = tx.scalars(theirs.limit(MOST_HISTORY_PER_STEP))
            if len(history) == MOST_HISTORY_PER_STEP:
                tx.delete(table, table.c.id.in_(history))
                return 0
        # Or an agent that remembers one of them would be taken to show a lost commit.
        newest = max((time_of(id_) or 0.0 for id_ in ids), default=0.0)
        behind = sa.func.coalesce(counter.c.purged_up_to, 0.0) < newest
        tx.update(counter, behind, purged_up_to=newest)
        for column in (*GO_WITH_A_SERVER, servers.c.id):
            tx.delete(column.table, column.in_(ids))
        for column in (schema.explanations.c.subject, schema.shared_metadata.c.reservation_id):
            unused = ~sa.exists().where(servers.c.reservation_id == column)
            tx.delete(column.table, column.in_({row.reservation_id for row in rows}), unused)
        return len(ids)


class _OldRequests:
    """A request's events go together. Those of a server's latest request stay.

    Ids follow time, so the search ends at the first page that has nothing old.
    """

    _IN_ORDER = (
        sa.select(*events.c["id", "server_id", "request_id", "started_at"])
        .add_columns(servers.c.request_id.label("latest"))
        .outerjoin(servers, servers.c.id == events.c.server_id)
        .order_by(events.c.id)
    )
    _DELETE = events.delete().where(
        events.c.server_id == sa.bindparam("server"), events.c.request_id == sa.bindparam("request")
    )

    def find(self, db: Reader, before: float, bookmark: Any) -> Batch:
        query = self._IN_ORDER.where(events.c.id > (bookmark or 0))
        page = db.execute(query.limit(MOST_PER_BATCH)).all()
        old = [row for row in page if row.started_at < before]
        ended = {(row.server_id, row.request_id) for row in old if row.request_id != row.latest}
        return Batch(sorted(ended), page[-1].id if old and len(page) == MOST_PER_BATCH else None)

    def delete(self, tx: Transaction, before: float, keys: Sequence[Any]) -> int:
        return tx.execute_many(self._DELETE, [{"server": s, "request": r} for s, r in keys])


def _long_closed(before: float) -> Condition:
    kept = sa.exists().where(
        servers.c.reservation_id == leases.c.reservation_id, servers.c.deleted_at.is_(None)
    )
    return (leases.c.closed_at < before) & ~kept


def _long_dead(before: float) -> Condition:
    has_hosts = sa.exists().where(schema.hosts.c.agent == processes.c.name)
    retired = ~processes.c.heard & ~has_hosts
    return (processes.c.last_seen < before) & ((processes.c.role != Role.AGENT) | retired)


def _long_deleted_image(before: float) -> Condition:
    """A file stays while a server names its image. An ownerless image marks a ledger as seeded."""
    has_files = sa.exists().where(schema.image_files.c.image_id == images.c.id)
    gone = (images.c.status == ImageStatus.DELETED) & images.c.project_id.is_not(None)
    return sa.and_(gone, images.c.updated_at < before, ~has_files)


def _deleted_aggregate(_before: float) -> Condition:
    # The newest row stays, or SQLite would give its id out again.
    newest = sa.select(sa.func.max(aggregates.alias().c.id)).scalar_subquery()
    return aggregates.c.name.is_(None) & (aggregates.c.id < newest)


DELETED_SERVERS = _DeletedServers(servers, _long_deleted)
DELETED_IMAGES = Rows(images, _long_deleted_image)
CLOSED_LEASES = Rows(leases, _long_closed)
CLOSED_PLANS = older_than(schema.plans.c.closed_at)
OLD_EVENTS: Purgeable = _OldRequests()
OLD_MOVES = older_than(moves.c.ended_at)
OLD_USAGE = older_than(schema.usage_records.c.ended_at)
DEAD_PROCESSES = Rows(processes, _long_dead)
DELETED_AGGREGATES = Rows(aggregates, _deleted_aggregate)
REVOKED_TOKENS = older_than(schema.revoked_tokens.c.expires_at)
IDEMPOTENCY_KEYS = older_than(idempotency_keys.c.created_at)
EXPIRED_CREDENTIALS = older_than(schema.application_credentials.c.expires_at)
LOGIN_ATTEMPTS = older_than(schema.login_attempts.c.expires_at)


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
    ended: Condition
    ended_at: sa.Column[Any]
    rows: Rows  # which spares those that must stay

    def total(self, db: Reader, project_id: str) -> int:
        return db.count(self.ended_at.table, self._of(project_id))

    def oldest(self, db: Reader, project_id: str, count: int) -> Sequence[str]:
        key = self.ended_at.table.c.id
        query = sa.select(key).where(self._of(project_id)).order_by(self.ended_at, key)
        return db.scalars(query.limit(count))

    def _of(self, project_id: str) -> Condition:
        return (self.ended_at.table.c.project_id == project_id) & self.ended


_IS_DELETED = servers.c.deleted == sa.true()
OF_PROJECTS = (
    OfProject("deleted servers", _IS_DELETED, servers.c.deleted_at, DELETED_SERVERS),
    OfProject("closed leases", leases.c.closed_at.is_not(None), leases.c.closed_at, CLOSED_LEASES),
    OfProject("idempotency keys", sa.true(), idempotency_keys.c.created_at, IDEMPOTENCY_KEYS),
)
IMAGES_OF_PROJECT = OfProject(
    "deleted images", images.c.status == ImageStatus.DELETED, images.c.updated_at, DELETED_IMAGES
)


def deleted_images(db: Reader) -> dict[str, int]:
    """By project."""
    query = sa.select(images.c.project_id, sa.func.count()).group_by(images.c.project_id)
    return {row[0]: row[1] for row in db.execute(query.where(IMAGES_OF_PROJECT.ended)) if row[0]}


def newest_event(db: Reader) -> int:
    return db.scalar(sa.select(sa.func.max(events.c.id))) or 0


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
    return db.scalars(ended.order_by(moves.c.id))[:-kept]


def delete_events(tx: Transaction, ids: Sequence[Any]) -> int:
    return tx.delete(events, events.c.id.in_(ids))


def delete_moves(tx: Transaction, ids: Sequence[Any]) -> int:
    return tx.delete(moves, moves.c.id.in_(ids))
