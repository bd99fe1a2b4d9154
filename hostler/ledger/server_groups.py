"""Server groups and their members."""

from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from hostler.ledger import claims as claim_rows
from hostler.ledger import leases
from hostler.ledger.records import Records, among, given, grouped, rows_for
from hostler.ledger.schema import bookings, claims, guests, server_groups, servers
from hostler.ledger.servers.guests import TO_BE_DISCARDED
from hostler.ledger.session import Reader, Transaction
from hostler.model.server_groups import Group, Peer

_RECORDS = Records(server_groups, Group)
_MEMBERS = sa.select(servers.c.group_id, servers.c.id).where(among(servers.c.group_id))

add, get_many = _RECORDS.add, _RECORDS.get_many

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
_CLAIMED, _BOOKED = (
    sa.select(table.c.server_id, table.c.host)
    .join(servers, servers.c.id == table.c.server_id)
    .where(_IN_GROUP)
    for table in (claims, bookings)
)
_PLACES = sa.union(_CLAIMED, _BOOKED.where(servers.c.host.is_(None)), _REPORTED)


def members(db: Reader, ids: Collection[str]) -> dict[str, list[str]]:
    """Each group's servers. A server leaves its group when its deletion completes."""
    return grouped(rows_for(db, _MEMBERS, ids), ids)


def page(
    db: Reader,
    project_id: str | None,
    skip: int,
    most: int,
    after_id: str = "",
    user_id: str | None = None,
) -> list[Group]:
    """A project's groups, or with None all projects', oldest first."""
    query = _RECORDS.select.filter_by(**given(project_id=project_id, user_id=user_id))
    query = query.where(server_groups.c.id > after_id).order_by(server_groups.c.id)
    return _RECORDS.find(db, query.offset(skip).limit(most))


def count(db: Reader, project_id: str, user_id: str | None = None) -> int:
    return db.count(server_groups, **given(project_id=project_id, user_id=user_id or None))


def delete(tx: Transaction, group_id: str) -> None:
    """Its members live on, in no group."""
    tx.update(servers, servers.c.group_id == group_id, group_id=None)
    leases.leave_group(tx, group_id)
    tx.delete(server_groups, id=group_id)


class Arrival(NamedTuple):
    turn: int
    peer: Peer


def arrivals(db: Reader, group_id: str) -> list[Arrival]:
    """An arrival ends with its claim."""
    rows = db.execute(_ARRIVALS, {"group": group_id})
    return [Arrival(turn, Peer(server_id, host)) for turn, server_id, host in rows]


def reported_peers(db: Reader, group_id: str) -> list[Peer]:
    """Where hosts say that the group's guests are, but for the copies that moves have left."""
    return [Peer(*row) for row in db.execute(_REPORTED, {"group": group_id})]


def record_arrival(tx: Transaction, arrival: Arrival) -> None:
    turn, peer = arrival
    tx.execute(claim_rows.SET_TURN, {"server": peer.server_id, "on": peer.host, "turn": turn})


def places(db: Reader, group_id: str) -> list[Peer]:
    """Wherever a member has a claim, a booking or a guest."""
    return [Peer(*row) for row in sorted(db.execute(_PLACES, {"group": group_id}))]


def set_group(tx: Transaction, server_id: str, host: str | None, group_id: str | None) -> None:
    """A server that joins has arrived, so every late check from now on counts it."""
    if host:
        turn = (
            1 + max((each.turn for each in arrivals(tx, group_id)), default=0) if group_id else None
        )
        tx.execute(claim_rows.SET_TURN, {"server": server_id, "on": host, "turn": turn})
        tx.touch_hosts([host])  # a lease that is being planned is then judged again
    tx.update(servers, servers.c.id == server_id, group_id=group_id, updated_at=tx.now)
