"""What a scheduler reads of servers that move."""

from collections.abc import Collection

import sqlalchemy as sa

from hostler.ledger import servers as server_rows
from hostler.ledger.engine.rows import among, rows_for
from hostler.ledger.schema import leftovers, moves, servers
from hostler.ledger.session import Reader
from hostler.model.servers import Move, Server, Task

_OPEN_IN_UNITS = sa.select(moves.c.move).where(among(moves.c.unit), moves.c.ended_at.is_(None))
_IN_GROUPS = sa.select(servers.c.group_id, servers.c.move).where(
    among(servers.c.group_id), servers.c.move.is_not(None)
)
_UNCLEARED = sa.select(*leftovers.c["server_id", "host"]).where(among(leftovers.c.server_id))
_UNCLEARED_OF_CREATES = (
    sa.select(leftovers.c.host)
    .join(servers, servers.c.id == leftovers.c.server_id)
    .where(among(servers.c.reservation_id), servers.c.deleted_at.is_(None))
)


def waiting(db: Reader, server_ids: Collection[str]) -> list[Server]:
    """Those of these servers, and of their units, that await a destination."""
    found = _waiting(db, server_ids)
    units = {s.move.wish.unit for s in found if s.move and s.move.wish.unit}
    siblings = {move.server_id for (move,) in rows_for(db, _OPEN_IN_UNITS, units)}
    return found + _waiting(db, siblings - {server.id for server in found})


def open_in_unit(db: Reader, unit: str) -> list[Move]:
    return [move for (move,) in rows_for(db, _OPEN_IN_UNITS, [unit])]


def in_groups(db: Reader, group_ids: Collection[str]) -> dict[str, list[Move]]:
    found: dict[str, list[Move]] = {}
    for group_id, move in rows_for(db, _IN_GROUPS, group_ids):
        found.setdefault(group_id, []).append(move)
    return found


def uncleared_hosts(db: Reader, server_id: str) -> tuple[str, ...]:
    return uncleared_by_server(db, [server_id]).get(server_id, ())


def uncleared_by_server(db: Reader, server_ids: Collection[str]) -> dict[str, tuple[str, ...]]:
    """The hosts that have yet to remove an old copy of each."""
    found: dict[str, tuple[str, ...]] = {}
    for server_id, host in rows_for(db, _UNCLEARED, server_ids):
        found[server_id] = (*found.get(server_id, ()), host)
    return found


def uncleared_for_any(db: Reader, reservation_id: str) -> tuple[str, ...]:
    """Of the servers that one request made, and that are not deleted."""
    return tuple(host for (host,) in rows_for(db, _UNCLEARED_OF_CREATES, [reservation_id]))


def _waiting(db: Reader, server_ids: Collection[str]) -> list[Server]:
    found = server_rows.get_many(db, server_ids).values()
    return [server for server in found if server.task is Task.MOVE_SCHEDULING]
