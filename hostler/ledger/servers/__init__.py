"""Servers: their rows, and their progress."""

from collections.abc import Collection, Iterable

import sqlalchemy as sa

from hostler.ledger.engine import bulk
from hostler.ledger.engine.rows import Records, among, execute_for, rows_for
from hostler.ledger.schema import claims, server_tags, servers
from hostler.ledger.servers import shared_metadata
from hostler.ledger.session import Reader, Row, Transaction
from hostler.model.guests import Power
from hostler.model.servers import Server

RECORDS = Records(servers, Server)

_UPDATE = servers.update().where(servers.c.id == sa.bindparam("server_id"))
_MARK_SENT = servers.update().where(among(servers.c.id)).values(task_sent_at=sa.bindparam("now"))
_MARK_RELEASED = servers.update().where(among(servers.c.id)).values(holds_quota=False, host=None)
_BY_ID = RECORDS.select.where(among(servers.c.id))
_ON_HOSTS = RECORDS.select.where(
    servers.c.id.in_(sa.select(claims.c.server_id).where(among(claims.c.host)))
)
_POWERS = (
    sa.select(servers.c.id, claims.c.host, servers.c.power)
    .join_from(claims, servers, claims.c.server_id == servers.c.id)
    .where(among(claims.c.host), servers.c.move.is_(None))
)
_AWAITED = sa.select(servers.c.id, servers.c.generation, servers.c.task).where(among(servers.c.id))
_STALLED = (
    RECORDS.select.where(servers.c.task_sent_at <= sa.bindparam("before"))
    .order_by(servers.c.task_sent_at)
    .limit(sa.bindparam("most", type_=sa.Integer))
)


def add(tx: Transaction, new: Iterable[Server]) -> None:
    RECORDS.insert(tx, shared_metadata.set_aside(tx, new), deleted=False)


def add_tags(tx: Transaction, tags: Iterable[tuple[str, str]]) -> None:
    """Takes pairs of a server's id and a tag."""
    bulk.insert(tx, server_tags, [{"server_id": id_, "tag": tag} for id_, tag in tags])


def load(db: Reader, rows: Iterable[Row]) -> list[Server]:
    """From the rows of `RECORDS.select`."""
    return shared_metadata.fill_in(db, RECORDS.values(rows))


def get_many(db: Reader, ids: Collection[str]) -> dict[str, Server]:
    """Deleted servers are among them."""
    return {server.id: server for server in load(db, rows_for(db, _BY_ID, ids))}


def on_hosts(db: Reader, hosts: Collection[str]) -> list[Server]:
    return load(db, rows_for(db, _ON_HOSTS, hosts))


def powers_on_hosts(db: Reader, hosts: Collection[str]) -> dict[tuple[str, str], Power | None]:
    """Keys are pairs of a server's id and a host. Servers that move are left out."""
    return {(server_id, host): power for server_id, host, power in rows_for(db, _POWERS, hosts)}


def awaited(db: Reader, ids: Collection[str]) -> set[tuple[str, int]]:
    """The id and the generation of each of these that has a task."""
    return {(id_, generation) for id_, generation, task in rows_for(db, _AWAITED, ids) if task}


def stalled(db: Reader, before: float, most: int) -> list[Server]:
    """Servers with a task whose message was last sent no later than `before`."""
    return load(db, db.execute(_STALLED, {"before": before, "most": most}).all())


def save_rebuilds(tx: Transaction, changed: Collection[Server]) -> None:
    """Store the fields that say what a server's guest is made from."""
    rows = [
        {"server_id": s.id, "spec": s.spec, "rebuild": s.rebuild, "unrestored": s.unrestored}
        for s in changed
    ]
    tx.execute_many(_UPDATE, rows)
    tx.touch_hosts(server.host for server in changed if server.host)  # a rule reads their images


def mark_released(tx: Transaction, ids: Collection[str]) -> None:
    execute_for(tx, _MARK_RELEASED, ids)


def mark_sent(tx: Transaction, ids: Collection[str]) -> None:
    execute_for(tx, _MARK_SENT, ids, now=tx.now)
