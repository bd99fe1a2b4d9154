"""Moves: those that are open, on their servers' rows, and the list of them all."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from hostler.ledger.engine import bulk
from hostler.ledger.engine.rows import among, rows_for
from hostler.ledger.schema import moves, servers
from hostler.ledger.session import Reader, Transaction
from hostler.model.servers import Move, Server

SELECT = sa.select(moves.c.id, moves.c.move)
_KNOWN = sa.select(moves.c.uuid).where(among(moves.c.uuid))
_BY_UUID = SELECT.where(among(moves.c.uuid))
_OF_UNITS = SELECT.where(among(moves.c.unit))


def save(tx: Transaction, changed: Collection[Server], ended: Collection[Move] = ()) -> None:
    """Store each server's `move`, which may be None, and the last state of moves that are over."""
    bulk.update(tx, servers, "id", [{"id": server.id, "move": server.move} for server in changed])
    rows = [_row(move, tx.now) for move in ended]
    rows += [_row(server.move, None) for server in changed if server.move]
    known = {row.uuid for row in rows_for(tx, _KNOWN, [row["uuid"] for row in rows])}
    bulk.update(tx, moves, "uuid", [row for row in rows if row["uuid"] in known])
    bulk.insert(tx, moves, [row for row in rows if row["uuid"] not in known])


def get_many(db: Reader, uuids: Collection[str]) -> dict[str, Move]:
    return {move.uuid: replace(move, id=id_) for id_, move in rows_for(db, _BY_UUID, uuids)}


def of_server(db: Reader, server_id: str) -> list[Move]:
    """Oldest first."""
    query = SELECT.where(moves.c.server_id == server_id).order_by(moves.c.id)
    return [replace(move, id=id_) for id_, move in db.execute(query)]


def of_units(db: Reader, units: Collection[str]) -> list[Move]:
    """Those that are over are among them."""
    return [replace(move, id=id_) for id_, move in rows_for(db, _OF_UNITS, units)]


def _row(move: Move, ended_at: float | None) -> dict[str, Any]:
    return {
        "uuid": move.uuid,
        "server_id": move.server_id,
        "project_id": move.caller.project_id,
        "user_id": move.caller.user_id,
        "kind": move.wish.kind,
        "status": move.status,
        "source": move.source,
        "destination": move.destination,
        "unit": move.wish.unit,
        "plan_id": move.wish.plan_id,
        "move": move,
        "created_at": move.created_at,
        "updated_at": move.updated_at,
        "ended_at": ended_at,
    }
