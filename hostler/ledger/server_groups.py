"""Server groups and their members."""

from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from hostler.ledger import leases
from hostler.ledger.records import Records, among, rows_for
from hostler.ledger.schema import claims, guests, server_groups, servers
from hostler.ledger.servers.guests import TO_BE_DISCARDED
from hostler.ledger.session import Reader, Transaction
from hostler.model.server_groups import Group, Peer

_RECORDS = Records(server_groups, Group)
_MEMBERS = sa.select(servers.c.group_id, servers.c.id).where(among(servers.c.group_id))


def add(tx: Transaction, group: Group) -> None:
    _RECORDS.insert(tx, [group])


def get_many(db: Reader, ids: Collection[str]) -> dict[str, Group]:
    return _RECORDS.by_id(db, ids)


def members(db: Reader, ids: Collection[str]) -> dict[str, list[str]]:
    """Each group's servers. A server leaves its group when its deletion completes."""
    found: dict[str, list[str]] = {group_id: [] for group_id in ids}
    for group_id, server_id in rows_for(db, _MEMBERS, ids):
        found[group_id].append(server_id)
    return found


def page(
    db: Reader,
    project_id: str | None,
    skip: int,
    most: int,
    after_id: str = "",
    user_id: str | None = None,
) -> list[Group]:
    """A project's groups, or with None all projects', oldest first."""
    query = _RECORDS.select.where(server_groups.c.id > after_id)
    query = query.order_by(server_groups.c.id).offset(skip).limit(most)
    if project_id is not None:
        query = query.where(server_groups.c.project_id == project_id)
    if user_id is not None:
        query = query.where(server_groups.c.user_id == user_id)
    return _RECORDS.find(db, query)


def count(db: Reader, project_id: str, user_id: str | None = None) -> int:
    query = sa.select(sa.func.count()).where(server_groups.c.project_id == project_id)
    if user_id:
        query = query.where(server_groups.c.user_id == user_id)
    total: int = db.execute(query).scalar_one()
    return total


def delete(tx: Transaction, group_id: str) -> None:
    """Its members live on, in no group."""
    tx.execute(servers.update().where(servers.c.group_id == group_id).values(group_id=None))
    leases.leave_group(tx, group_id)
    tx.execute(server_groups.delete().where(server_groups.c.id == group_id))


class Arrival(NamedTuple):
    turn: int
    peer: Peer


_IN_GROUP = servers.c.group_id == sa.bindparam("group")
_ARRIVALS = (
    sa.select(claims.c.arrival, claims.c.server_id, claims.c.host)
    .join(servers, servers.c.id == claims.c.server_id)
    .where(_IN_GROUP, claims.c.arrival.is_not(None))
)
_REPORTED = (
    sa.select(guests.c.server_id, guests.c.host)
    .join(servers, servers.c.id == guests.c.server_id)
    .where(_IN_GROUP, ~TO_BE_DISCARDED)
)
_RECORD = claims.update().where(
    claims.c.server_id == sa.bindparam("member"), claims.c.host == sa.bindparam("at")
)


def of_group(db: Reader, group_id: str) -> list[Arrival]:
    """An arrival ends with its claim."""
    rows = db.execute(_ARRIVALS, {"group": group_id})
    return [Arrival(turn, Peer(server_id, host)) for turn, server_id, host in rows]


def reported(db: Reader, group_id: str) -> list[Peer]:
    """Where hosts say that the group's guests are, but for the copies that moves have left."""
    return [Peer(*row) for row in db.execute(_REPORTED, {"group": group_id})]


def record(tx: Transaction, arrival: Arrival) -> None:
    turn, peer = arrival
    tx.execute(_RECORD, {"member": peer.server_id, "at": peer.host, "arrival": turn})
