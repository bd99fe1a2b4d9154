"""The order in which a group's members passed the late check, and where they are."""

from typing import NamedTuple

import sqlalchemy as sa

from hostler.ledger.guests import TO_BE_DISCARDED
from hostler.ledger.schema import claims, guests, servers
from hostler.ledger.session import Reader, Transaction
from hostler.model.groups import Peer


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
