"""The guests that hosts have reported."""

from collections.abc import Collection, Mapping

import sqlalchemy as sa

from hostler.ledger.engine import bulk
from hostler.ledger.records import among, rows_for
from hostler.ledger.schema import guests, leftovers
from hostler.ledger.session import Reader, Transaction
from hostler.model.guests import Operation, Power

TO_BE_DISCARDED = sa.exists().where(
    leftovers.c.server_id == guests.c.server_id,
    leftovers.c.host == guests.c.host,
    leftovers.c.verb == Operation.DISCARD,
)
_SELECT = sa.select(guests.c.server_id, guests.c.host, guests.c.power)
_OF_SERVERS = _SELECT.where(among(guests.c.server_id))
_THAT_COUNT = _OF_SERVERS.where(~TO_BE_DISCARDED)
_ON_HOSTS = _SELECT.where(among(guests.c.host))
_DELETE = guests.delete().where(
    guests.c.server_id == sa.bindparam("server_id"), guests.c.host == sa.bindparam("host")
)


def record(tx: Transaction, seen: Mapping[tuple[str, str], Power | None]) -> None:
    """Keys are pairs of a server's id and a host. None means that the host has no such guest."""
    known = of_servers(tx, {server_id for (server_id, _), power in seen.items() if power})
    stale, new = [], []
    for (server_id, host), power in seen.items():
        before = known.get((server_id, host))
        if power is None or before not in (None, power):
            stale.append({"server_id": server_id, "host": host})
        if power not in (None, before):
            new.append({"server_id": server_id, "host": host, "power": power})
    tx.execute_many(_DELETE, stale)
    bulk.insert(tx, guests, new)


def of_servers(db: Reader, ids: Collection[str]) -> dict[tuple[str, str], Power]:
    return {(server_id, host): power for server_id, host, power in rows_for(db, _OF_SERVERS, ids)}


def that_count(db: Reader, ids: Collection[str]) -> set[tuple[str, str]]:
    """Without the copies that moves have left, which stay for as long as their hosts are away."""
    return {(server_id, host) for server_id, host, _ in rows_for(db, _THAT_COUNT, ids)}


def on_hosts(db: Reader, hosts: Collection[str]) -> dict[tuple[str, str], Power]:
    return {(server_id, host): power for server_id, host, power in rows_for(db, _ON_HOSTS, hosts)}
