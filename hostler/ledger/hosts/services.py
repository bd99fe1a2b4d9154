"""What serves the cloud: each conductor and scheduler, and each host's share of an agent."""

import sqlalchemy as sa

from hostler.ledger.schema import hosts, processes
from hostler.ledger.session import Reader, Row
from hostler.model.hosts import Role, Service
from hostler.runtime import timeslice

_CONTROL = sa.select(processes).where(processes.c.role != Role.AGENT).order_by(processes.c.id)
_COMPUTE = (
    sa.select(
        hosts.c.id,
        hosts.c.uuid,
        hosts.c.name,
        processes.c.last_seen,
        sa.and_(hosts.c.heard, ~hosts.c.cut_off),
        hosts.c.zone,
        hosts.c.forced_down,
        hosts.c.disabled,
        hosts.c.disabled_reason,
    )
    .outerjoin(
        processes, sa.and_(processes.c.role == Role.AGENT, processes.c.name == hosts.c.agent)
    )
    .order_by(hosts.c.id)
)


def find(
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
    return found + [_of_host(row) for row in timeslice.paced(db.execute(compute))]


def _of_host(row: Row) -> Service:
    host_id, uuid, name, last_seen, heard, zone, forced_down, disabled, reason = row
    return Service(
        Role.AGENT,
        host_id,
        uuid,
        name,
        last_seen,
        up=bool(heard) and not forced_down,
        availability_zone=zone,
        forced_down=forced_down,
        disabled=disabled,
        disabled_reason=reason,
    )
