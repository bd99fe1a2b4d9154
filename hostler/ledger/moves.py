"""Moves: the open ones on their servers' rows, the list of all, and what planning them reads."""

from collections.abc import Collection, Iterable
from typing import Any

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import replace

from hostler.ledger import servers as server_rows
from hostler.ledger.engine import bulk
from hostler.ledger.records import among, grouped, rows_for
from hostler.ledger.schema import claims, leftovers, moves, plans, servers
from hostler.ledger.session import Reader, Row, Transaction
from hostler.model.guest_specs import Machine
from hostler.model.moves import SUCCEEDED, MoveKind, MoveStage, MoveStatus, stage_of
from hostler.model.plans import Goal
from hostler.model.searches import MoveSearch
from hostler.model.servers import Move, Server, Spec, State, Task

_SELECT = sa.select(moves.c.id, moves.c.move)
_KNOWN = sa.select(moves.c.uuid).where(among(moves.c.uuid))
_BY_UUID = _SELECT.where(among(moves.c.uuid))
_OF_GROUP_MOVES = _SELECT.where(among(moves.c.unit))

_OPEN_IN_GROUP_MOVES = sa.select(moves.c.move).where(
    among(moves.c.unit), moves.c.ended_at.is_(None)
)
_IN_GROUPS = sa.select(servers.c.group_id, servers.c.move).where(
    among(servers.c.group_id), servers.c.move.is_not(None)
)
_UNDECIDED = (
    sa.select(moves.c.server_id)
    .where(moves.c.ended_at.is_(None), moves.c.status == MoveStatus.FINISHED)
    .order_by(moves.c.id)
)
_LEFTOVERS = sa.select(*leftovers.c["server_id", "host"])
_UNCLEARED = _LEFTOVERS.where(among(leftovers.c.server_id))
_UNCLEARED_OF_CREATES = (
    sa.select(leftovers.c.host)
    .join(servers, servers.c.id == leftovers.c.server_id)
    .where(among(servers.c.reservation_id), servers.c.deleted_at.is_(None))
)
_EQUAL = ("id", "uuid", "server_id", "project_id", "user_id", "kind", "status", "source")


def save(tx: Transaction, changed: Collection[Server], ended: Collection[Move] = ()) -> None:
    """Store each server's `move`, which may be None, and the last state of moves that are over."""
    bulk.update(tx, servers, "id", [{"id": server.id, "move": server.move} for server in changed])
    rows = [_row(move, tx.now) for move in ended]
    rows += [_row(server.move, None) for server in changed if server.move]
    known = {row.uuid for row in rows_for(tx, _KNOWN, [row["uuid"] for row in rows])}
    bulk.update(tx, moves, "uuid", [row for row in rows if row["uuid"] in known])
    bulk.insert(tx, moves, [row for row in rows if row["uuid"] not in known])


def get_many(db: Reader, uuids: Collection[str]) -> dict[str, Move]:
    return {move.uuid: move for move in _numbered(rows_for(db, _BY_UUID, uuids))}


def of_server(db: Reader, server_id: str) -> list[Move]:
    """Oldest first."""
    query = _SELECT.where(moves.c.server_id == server_id).order_by(moves.c.id)
    return _numbered(db.execute(query))


def of_group_moves(db: Reader, group_moves: Collection[str]) -> list[Move]:
    """Those that are over are among them."""
    return _numbered(rows_for(db, _OF_GROUP_MOVES, group_moves))


def _numbered(rows: Iterable[Row]) -> list[Move]:
    return [replace(move, id=id_) for id_, move in rows]


def _row(move: Move, ended_at: float | None) -> dict[str, Any]:
    return {
        "uuid": move.uuid,
        "server_id": move.server_id,
        "project_id": move.caller.project_id,
        "user_id": move.caller.user_id,
        "kind": move.request.kind,
        "status": move.status,
        "source": move.source,
        "destination": move.destination,
        "unit": move.request.group_move,
        "plan_id": move.request.plan_id,
        "move": move,
        "created_at": move.created_at,
        "updated_at": move.updated_at,
        "ended_at": ended_at,
    }


def waiting(db: Reader, server_ids: Collection[str]) -> list[Server]:
    """Those of these servers, and of their group moves, that await a destination."""
    found = _waiting(db, server_ids)
    group_moves = {s.move.request.group_move for s in found if s.move and s.move.request.group_move}
    siblings = {move.server_id for (move,) in rows_for(db, _OPEN_IN_GROUP_MOVES, group_moves)}
    return found + _waiting(db, siblings - {server.id for server in found})


def open_in_group_move(db: Reader, group_move: str) -> list[Move]:
    return [move for (move,) in rows_for(db, _OPEN_IN_GROUP_MOVES, [group_move])]


def undecided_since(db: Reader, moment: float) -> list[str]:
    """The servers that have awaited a confirm or a revert since then, or longer."""
    return db.scalars(_UNDECIDED.where(moves.c.updated_at <= moment))


def uncleared_for_any(db: Reader, reservation_id: str) -> tuple[str, ...]:
    """Of the servers that one request made, and that are not deleted."""
    return tuple(host for (host,) in rows_for(db, _UNCLEARED_OF_CREATES, [reservation_id]))


def _waiting(db: Reader, server_ids: Collection[str]) -> list[Server]:
    found = server_rows.get_many(db, server_ids).values()
    return [server for server in found if server.task is Task.MOVE_SCHEDULING]


class PlacedServer(Struct, frozen=True, gc=False):
    """A server, as one of the hosts on which it holds a claim sees it."""

    at: str
    id: str
    name: str
    project_id: str
    spec: Spec
    group_id: str | None
    lease_id: str | None
    state: State
    task: Task | None
    host: str | None  # not `at`, on the other end of a move
    machine: Machine | None


_PLACED = (
    sa.select(claims.c.host.label("at"), *servers.c[*PlacedServer.__struct_fields__[1:]])
    .join_from(claims, servers, claims.c.server_id == servers.c.id)
    .where(among(claims.c.host))
)


def placed_on_hosts(db: Reader, names: Collection[str]) -> list[PlacedServer]:
    return [PlacedServer(*row) for row in rows_for(db, _PLACED, names)]


def in_groups(db: Reader, group_ids: Collection[str]) -> dict[str, list[Move]]:
    return grouped(rows_for(db, _IN_GROUPS, group_ids))


def left_in_rebalances(db: Reader, goal: Goal) -> dict[str, set[str]]:
    """For each server, the hosts that plans with this goal have taken it from."""
    query = (
        sa.select(moves.c.server_id, moves.c.source)
        .join_from(plans, moves, moves.c.plan_id == plans.c.id)
        .where(plans.c.goal == goal, moves.c.status.in_(sorted(SUCCEEDED)))
    )
    return {id_: set(sources) for id_, sources in grouped(db.execute(query)).items()}


def uncleared(db: Reader, server_ids: Collection[str] | None = None) -> dict[str, tuple[str, ...]]:
    """For each of these servers, or of all, the hosts that have yet to remove an old copy of it."""
    rows = db.execute(_LEFTOVERS) if server_ids is None else rows_for(db, _UNCLEARED, server_ids)
    return {id_: tuple(names) for id_, names in grouped(rows).items()}


def find(db: Reader, search: MoveSearch) -> list[Move]:
    conditions = [
        moves.c[name] == value for name in _EQUAL if (value := getattr(search, name)) is not None
    ]
    if search.server_project_id is not None:
        owned = sa.select(servers.c.id).where(servers.c.project_id == search.server_project_id)
        conditions.append(moves.c.server_id.in_(owned))
    if search.host is not None:
        conditions.append((moves.c.source == search.host) | (moves.c.destination == search.host))
    if search.changed_since is not None:
        conditions.append(moves.c.updated_at >= search.changed_since)
    if search.changed_before is not None:
        conditions.append(moves.c.updated_at <= search.changed_before)
    if search.older_than is not None:
        conditions.append(moves.c.id < search.older_than)
    select = _SELECT.where(*conditions).order_by(moves.c.id.desc()).limit(search.limit)
    return _numbered(db.execute(select))


def servers_at(stages: Collection[MoveStage]) -> sa.SelectBase:
    """A subquery for the ids of servers whose open move is at one of these stages."""
    options = [
        (moves.c.kind == kind) & moves.c.status.in_(statuses)
        for kind in MoveKind
        if (statuses := [status for status in MoveStatus if stage_of(kind, status) in stages])
    ]
    return sa.select(moves.c.server_id).where(moves.c.ended_at.is_(None), sa.or_(*options))
