"""Hosts: their inventories and zones, whether they take servers, and what they hold."""

import uuid
from collections import namedtuple
from collections.abc import Callable, Collection, Container, Mapping
from typing import Any, NamedTuple

import sqlalchemy as sa
from msgspec.structs import asdict

from hostler.ledger.claims import storage_pools
from hostler.ledger.engine import bulk
from hostler.ledger.records import among, execute_for, rows_for
from hostler.ledger.schema import claims, hosts, servers
from hostler.ledger.session import Reader, Row, Transaction
from hostler.model.aggregates import HostLabels
from hostler.model.allocations import Amounts
from hostler.model.hosts import DEFAULT_CELL, RPC_VERSION, Host, Inventory, zone_of
from hostler.model.servers import STRANDED_TASKS
from hostler.model.topology import NOTHING_HELD, Fit
from hostler.runtime import timeslice

SELECT = sa.select(hosts)
# Fields are read from this many times faster than from SQLAlchemy's rows.
_Columns = namedtuple("_Columns", hosts.c.keys())  # type: ignore[misc]
_named: Callable[[Row], Any] = _Columns._make
_BY_NAME = SELECT.where(among(hosts.c.name))
_UPDATE = hosts.update().where(hosts.c.name == sa.bindparam("host"))
_HEARD_THROUGH = sa.select(hosts.c.name).where(among(hosts.c.agent), hosts.c.heard)
_UNHEARD = sa.select(hosts.c.name, hosts.c.agent).where(among(hosts.c.agent), ~hosts.c.heard)
_PENALISED = sa.select(hosts.c.name).where(among(hosts.c.name), hosts.c.failed_builds > 0)


def from_rows(db: Reader, rows: Collection[Row]) -> list[Host]:
    shared = storage_pools.shared_by_host(db, {row.storage for row in rows if row.storage})
    return [
        Host(
            id=row.id,
            uuid=row.uuid,
            name=row.name,
            agent=row.agent,
            agent_version=row.agent_version,
            inventory=row.inventory,
            capacity=Amounts(row.capacity_cpu_milli, row.capacity_memory_mb, row.capacity_disk_mb),
            used=Amounts(row.used_cpu_milli, row.used_memory_mb, row.used_disk_mb),
            shared_disk_mb=shared[row.name],
            held=row.held,
            labels=row.labels,
            claims=row.claims,
            failed_builds=row.failed_builds,
            heard=row.heard,
            cell=row.cell,
            cut_off=row.cut_off,
            forced_down=row.forced_down,
            disabled=row.disabled,
            disabled_reason=row.disabled_reason,
        )
        for row in map(_named, timeslice.paced(rows))
    ]


def get_all(db: Reader) -> list[Host]:
    """In the order in which they joined."""
    return from_rows(db, db.execute(SELECT.order_by(hosts.c.id)).all())


def get_many(db: Reader, names: Collection[str]) -> dict[str, Host]:
    return {host.name: host for host in from_rows(db, rows_for(db, _BY_NAME, names))}


def report(
    tx: Transaction, reports: Mapping[str, tuple[str, Inventory]], cell: str = DEFAULT_CELL
) -> None:
    """Record each named host's agent and inventory, adding the hosts that are new."""
    known = get_many(tx, reports)
    added, changed = [], []
    for name, (agent, inventory) in reports.items():
        host = known.get(name)
        unchanged = host and (host.agent, host.inventory, host.cell) == (agent, inventory, cell)
        if host and unchanged and host.in_touch:
            continue
        row = {
            "agent": agent,
            "inventory": inventory,
            "heard": True,
            "cell": cell,
            "cut_off": False,
        }
        row |= _derived(inventory, host.labels if host else {})
        if host:
            changed.append(row | {"host": name})
        else:
            added.append(row | _blank(name))
        tx.touch_hosts([name])
    tx.execute_many(hosts.insert(), added)
    tx.execute_many(_UPDATE, changed)


def set_labels(tx: Transaction, relabelled: Collection[tuple[Host, HostLabels]]) -> None:
    """Zones and capacities follow, since labels may set them."""
    rows = [{"name": host.name} | _derived(host.inventory, labels) for host, labels in relabelled]
    bulk.update(tx, hosts, "name", rows)
    alike: dict[int, tuple[HostLabels, list[str]]] = {}  # so that each text is sent only once
    for host, labels in relabelled:
        alike.setdefault(id(labels), (labels, []))[1].append(host.name)
    for labels, names in alike.values():
        set_plain_labels(tx, names, labels)


def set_plain_labels(tx: Transaction, names: Collection[str], labels: HostLabels) -> None:
    """For a change that leaves their zones and capacities as they are."""
    execute_for(tx, hosts.update().where(among(hosts.c.name)).values(labels=labels), names)
    tx.touch_hosts(names)


def set_disabled(tx: Transaction, name: str, disabled: bool, reason: str | None = None) -> None:
    tx.execute(_UPDATE, {"host": name, "disabled": disabled, "disabled_reason": reason})
    tx.touch_hosts([name])


def set_forced_down(tx: Transaction, name: str, forced_down: bool) -> None:
    """Its boot is forgotten, so that its return starts no guest."""
    forgotten = {"boot_id": None} if forced_down else {}
    tx.execute(_UPDATE, {"host": name, "forced_down": forced_down, **forgotten})
    tx.touch_hosts([name])


def delete(tx: Transaction, name: str) -> None:
    tx.execute(hosts.delete().where(hosts.c.name == name))
    tx.touch_hosts([name])


def mark_unheard(tx: Transaction, agents: Collection[str]) -> None:
    """These agents' hosts are down until each registers again."""
    names = [row.name for row in rows_for(tx, _HEARD_THROUGH, agents)]
    tx.execute_many(_UPDATE, [{"host": name, "heard": False} for name in names])
    tx.touch_hosts(names)


def unheard(db: Reader, agents: Collection[str]) -> dict[str, list[str]]:
    """By agent, its hosts that have not registered since it fell silent, or that it has dropped."""
    found: dict[str, list[str]] = {}
    for name, agent in rows_for(db, _UNHEARD, agents):
        found.setdefault(agent, []).append(name)
    return found


def mark_departed(tx: Transaction, agent: str, still_served: Container[str]) -> None:
    """The agent's heartbeat no longer speaks for its other hosts."""
    served = rows_for(tx, _HEARD_THROUGH, [agent])
    departed = [row.name for row in served if row.name not in still_served]
    tx.execute_many(_UPDATE, [{"host": name, "heard": False} for name in departed])
    tx.touch_hosts(departed)


def count_builds(tx: Transaction, succeeded: Collection[str], failed: Collection[str]) -> None:
    """A success clears a host's run of failures. `failed` names a host once for each failure."""
    cleared = [row.name for row in rows_for(tx, _PENALISED, succeeded)]
    tx.execute_many(_UPDATE, [{"host": name, "failed_builds": 0} for name in cleared])
    if failed:
        penalise = _UPDATE.values(failed_builds=hosts.c.failed_builds + 1)
        tx.execute_many(penalise, [{"host": name} for name in failed])
    tx.touch_hosts([*cleared, *failed])


def _derived(inventory: Inventory, labels: HostLabels) -> dict[str, Any]:
    capacity = inventory.under(labels).capacity
    copies = {"zone": zone_of(inventory, labels), "storage": inventory.storage}
    return copies | _columns("capacity_", capacity)


def _columns(prefix: str, amounts: Amounts) -> dict[str, Any]:
    return {prefix + name: amount for name, amount in asdict(amounts).items()}


def _blank(name: str) -> dict[str, Any]:
    return _columns("used_", Amounts()) | {
        "uuid": str(uuid.uuid4()),
        "name": name,
        "agent_version": RPC_VERSION,
        "held": NOTHING_HELD,
        "labels": {},
        "claims": 0,
        "failed_builds": 0,
        "forced_down": False,
        "disabled": False,
    }


_NAMED_ZONES = sa.select(hosts.c.zone).where(among(hosts.c.zone)).distinct()
_ANY_ZONELESS = sa.select(hosts.c.id).where(hosts.c.zone.is_(None)).limit(1)


def existing_zones(db: Reader, names: Collection[str], default_zone: str) -> set[str]:
    """Those of the names that some host is in."""
    found = {row.zone for row in rows_for(db, _NAMED_ZONES, names)}
    if default_zone in names and default_zone not in found and db.execute(_ANY_ZONELESS).first():
        found.add(default_zone)
    return found


def in_zone(db: Reader, name: str, default_zone: str, most: int | None = None) -> set[str]:
    inside = hosts.c.zone == name
    if name == default_zone:
        inside |= hosts.c.zone.is_(None)
    return {row.name for row in db.execute(sa.select(hosts.c.name).where(inside).limit(most))}


class DownHost(NamedTuple):
    forced_down: bool
    servers: int
    stranded: int  # those that are not being evacuated


IS_LEAVING = servers.c.task.is_not(None) & servers.c.task.not_in([t for t in STRANDED_TASKS if t])
_LEAVING = sa.func.count(sa.case((IS_LEAVING, 1)))
_DOWN = sa.select(hosts.c.name).where(hosts.c.forced_down | hosts.c.cut_off | ~hosts.c.heard)
# The claims have the index, but a server that moves has one on each end.
_ON_DOWN_HOSTS = (
    sa.select(hosts.c.name, hosts.c.forced_down, sa.func.count(), _LEAVING)
    .join_from(claims, hosts, hosts.c.name == claims.c.host)
    .join(servers, servers.c.id == claims.c.server_id)
    .where(claims.c.host.in_(_DOWN.correlate(None)), servers.c.host == claims.c.host)
    .group_by(hosts.c.name, hosts.c.forced_down)
)


def down_hosts(db: Reader) -> dict[str, DownHost]:
    """Hosts with no server are left out. On a silent host, no task ends either."""
    return {
        name: DownHost(forced_down, count, count - busy if forced_down else count)
        for name, forced_down, count, busy in db.execute(_ON_DOWN_HOSTS).all()
    }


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
