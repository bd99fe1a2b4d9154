"""Service processes and their heartbeats. A heartbeat takes no revision."""

import uuid
from collections.abc import Collection

import sqlalchemy as sa

from hostler.ledger.records import among, execute_for, rows_for
from hostler.ledger.schema import hosts, processes
from hostler.ledger.session import Reader, Transaction
from hostler.model.hosts import DEFAULT_CELL, Role, Service
from hostler.runtime import timeslice

_NAMED = {role: sa.and_(processes.c.role == role, among(processes.c.name)) for role in Role}
_SILENT = sa.select(processes.c.name).where(
    processes.c.role == Role.AGENT,
    processes.c.heard,
    processes.c.last_seen < sa.bindparam("since"),
    sa.func.coalesce(processes.c.cell, DEFAULT_CELL) == sa.bindparam("in_cell"),
)
_INSERT = processes.insert()
_HEARD = {r: sa.select(processes.c.name, processes.c.heard).where(_NAMED[r]) for r in Role}
_REGISTERED = (
    processes.update().where(_NAMED[Role.AGENT]).values(heard=True, cell=sa.bindparam("in_cell"))
)
_BEAT = processes.update().values(last_seen=sa.bindparam("now"))
_SEEN = {r: _BEAT.where(_NAMED[r]) for r in Role}
_GIVEN_UP = processes.update().where(_NAMED[Role.AGENT]).values(heard=False)

_CONTROL = sa.select(processes).where(processes.c.role != Role.AGENT).order_by(processes.c.id)
_COMPUTE = (
    sa.select(
        *hosts.c["id", "uuid", "name"],
        processes.c.last_seen,
        sa.type_coerce(hosts.c.heard & ~hosts.c.cut_off & ~hosts.c.forced_down, sa.Boolean),
        *hosts.c["zone", "forced_down", "disabled", "disabled_reason"],
    )
    .outerjoin(processes, (processes.c.role == Role.AGENT) & (processes.c.name == hosts.c.agent))
    .order_by(hosts.c.id)
)


def beat(tx: Transaction, role: Role, names: Collection[str]) -> set[str]:
    """Record heartbeats. Returns the processes that are new, or that have been given up on.

    One stays given up on until it registers a host, so an answer that is lost is given again.
    """
    heard = dict(rows_for(tx, _HEARD[role], names))
    execute_for(tx, _SEEN[role], heard, now=tx.now)
    alive, new = {"role": role, "last_seen": tx.now, "heard": True}, set(names) - heard.keys()
    rows = [alive | {"uuid": str(uuid.uuid4()), "name": name} for name in sorted(new)]
    tx.execute_many(_INSERT, rows)
    return {name for name in names if not heard.get(name)}


def mark_registered(tx: Transaction, agents: Collection[str], cell: str) -> None:
    beat(tx, Role.AGENT, agents)
    execute_for(tx, _REGISTERED, agents, in_cell=cell)


def delete(tx: Transaction, role: Role, name: str) -> None:
    tx.delete(processes, role=role, name=name)


def last_seen(db: Reader, role: Role) -> float | None:
    """The latest heartbeat of any process in this role."""
    return db.scalar(sa.select(sa.func.max(processes.c.last_seen)).filter_by(role=role))


def silent_agents(db: Reader, since: float, cell: str) -> list[str]:
    """The cell's agents that are still counted as up, and have sent nothing since then."""
    return db.scalars(_SILENT, since=since, in_cell=cell)


def give_up_on(tx: Transaction, agents: Collection[str]) -> None:
    execute_for(tx, _GIVEN_UP, agents)


def services(
    db: Reader, heard_since: float, *, name: str | None = None, uuid: str | None = None
) -> list[Service]:
    """Hosts come last. A host is up exactly when the schedulers count it as up."""
    control, compute = _CONTROL, _COMPUTE
    for column, wanted in (("name", name), ("uuid", uuid)):
        if wanted is not None:
            control = control.where(processes.c[column] == wanted)
            compute = compute.where(hosts.c[column] == wanted)
    found = [
        Service(row.role, row.id, row.uuid, row.name, row.last_seen, row.last_seen >= heard_since)
        for row in db.execute(control)
    ]
    return found + [Service(Role.AGENT, *row) for row in timeslice.paced(db.execute(compute))]
