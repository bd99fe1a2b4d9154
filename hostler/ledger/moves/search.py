"""Finding moves, newest first, a page at a time."""

from collections.abc import Collection

import sqlalchemy as sa
from msgspec.structs import replace

from hostler.ledger.moves import SELECT
from hostler.ledger.schema import moves, servers
from hostler.ledger.session import Reader
from hostler.model.moves import MoveKind, MoveStage, MoveStatus, stage_of
from hostler.model.searches import MoveSearch
from hostler.model.servers import Move

_EQUAL = ("id", "uuid", "server_id", "project_id", "user_id", "kind", "status", "source")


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
    select = SELECT.where(*conditions).order_by(moves.c.id.desc()).limit(search.limit)
    return [replace(move, id=id_) for id_, move in db.execute(select)]


def servers_at(stages: Collection[MoveStage]) -> sa.SelectBase:
    """A subquery for the ids of servers whose open move is at one of these stages."""
    options = [
        (moves.c.kind == kind) & moves.c.status.in_(statuses)
        for kind in MoveKind
        if (statuses := [status for status in MoveStatus if stage_of(kind, status) in stages])
    ]
    return sa.select(moves.c.server_id).where(moves.c.ended_at.is_(None), sa.or_(*options))
