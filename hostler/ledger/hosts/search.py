"""Looking hosts up, and seeing what they hold."""

from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from hostler.ledger.engine.rows import among, rows_for
from hostler.ledger.hosts import SELECT, from_rows
from hostler.ledger.schema import claims, hosts, servers
from hostler.ledger.session import Reader
from hostler.model.allocations import Amounts
from hostler.model.hosts import Host
from hostler.model.topology import Fit

_CLAIMANTS = claims.join(servers, servers.c.id == claims.c.server_id)
_RESIDENTS = (
    sa.select(claims.c.host, servers.c.id, servers.c.name)
    .select_from(_CLAIMANTS)
    .where(among(claims.c.host))
    .order_by(servers.c.id)
)
# A server has a `task_sent_at` while it has a task, and that column has an index.
_WORKLOADS = (
    sa.select(servers.c.host, sa.func.count())
    .where(servers.c.task_sent_at >= 0, servers.c.task.is_not(None), servers.c.host.is_not(None))
    .group_by(servers.c.host)
)


class Resident(NamedTuple):
    """A server that holds a claim on a host."""

    id: str
    name: str


def by_id(db: Reader, host_id: int) -> Host | None:
    return _first(db, hosts.c.id == host_id)


def by_uuid(db: Reader, uuid: str) -> Host | None:
    return _first(db, hosts.c.uuid == uuid)


def page(
    db: Reader, *, name_part: str = "", after: Host | None = None, most: int | None = None
) -> list[Host]:
    """In the order in which they joined. `name_part` matches in any letter case."""
    query = SELECT.order_by(hosts.c.id).limit(most)
    if name_part:
        query = query.where(hosts.c.name.icontains(name_part, autoescape=True))
    if after:
        query = query.where(hosts.c.id > after.id)
    return from_rows(db, db.execute(query).all())


def residents(db: Reader, names: Collection[str]) -> dict[str, list[Resident]]:
    found: dict[str, list[Resident]] = {name: [] for name in names}
    for host, server_id, server_name in rows_for(db, _RESIDENTS, names):
        found[host].append(Resident(server_id, server_name))
    return found


def workloads(db: Reader, names: Collection[str] | None = None) -> dict[str, int]:
    """How many servers have a step under way, for each of these hosts, or of all, that has any."""
    query = _WORKLOADS if names is None else _WORKLOADS.where(servers.c.host.in_(names))
    return {row[0]: row[1] for row in db.execute(query)}


def used_by_project(db: Reader, name: str) -> dict[str, Amounts]:
    query = (
        sa.select(
            servers.c.project_id,
            *(sa.func.sum(claims.c[amount]) for amount in Amounts.__struct_fields__),
        )
        .select_from(_CLAIMANTS)
        .where(claims.c.host == name)
        .group_by(servers.c.project_id)
    )
    return {project_id: Amounts(*map(int, sums)) for project_id, *sums in db.execute(query)}


def fits_by_project(db: Reader, name: str) -> dict[str, list[Fit]]:
    query = sa.select(servers.c.project_id, claims.c.fit).select_from(_CLAIMANTS)
    found: dict[str, list[Fit]] = {}
    for project_id, fit in db.execute(query.where(claims.c.host == name)):
        if fit:
            found.setdefault(project_id, []).append(fit)
    return found


def _first(db: Reader, condition: sa.ColumnElement[bool]) -> Host | None:
    return next(iter(from_rows(db, db.execute(SELECT.where(condition)).all())), None)
