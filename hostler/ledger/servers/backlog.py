"""Counting the servers that are being built. Those that wait for a lease have no task."""

from collections.abc import Collection

import sqlalchemy as sa

from hostler.ledger.engine.rows import among, rows_for
from hostler.ledger.schema import servers
from hostler.ledger.session import Reader
from hostler.model.servers import State

# Not as a condition on `state` alone: that index would lead through every server that waits.
_TOTAL = sa.select(sa.func.count()).where(
    servers.c.task_sent_at >= 0, sa.case((servers.c.state == State.BUILDING, 1), else_=0) == 1
)
# Given the bare column, SQLite would walk all servers in its order, to save a sort.
_PROJECT = sa.type_coerce(servers.c.project_id, sa.String).concat(sa.literal_column("''"))
_BY_PROJECT = _TOTAL.with_only_columns(_PROJECT, sa.func.count()).group_by(_PROJECT)
# An index answers these, so no row is read.
_IN_STATE = {
    state: sa.select(servers.c.project_id, sa.func.count())
    .where(servers.c.state == state, among(servers.c.project_id))
    .group_by(servers.c.project_id)
    for state in (State.BUILDING, State.ERROR)
}


def in_state(db: Reader, state: State, project_ids: Collection[str]) -> dict[str, int]:
    """By project, its servers that are BUILDING, with a task or none, or that are in ERROR."""
    return {row[0]: row[1] for row in rows_for(db, _IN_STATE[state], project_ids)}


def total(db: Reader) -> int:
    return int(db.execute(_TOTAL).scalar_one())


def by_project(db: Reader) -> dict[str, int]:
    return dict(db.execute(_BY_PROJECT).all())
