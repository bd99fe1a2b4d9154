"""Host aggregates.

An edit is written first and judged after, by what it does to each host; a refusal undoes the
whole transaction. Placements take turns with it, so no claim falls between check and commit.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from msgspec.structs import replace

from conductor.context import Context, read, snapshot, transaction, walk
from hostler.ledger import aggregates, hosts, identity
from hostler.ledger.claims import storage_pools
from hostler.ledger.session import Reader, Transaction
from hostler.model.aggregates import (
    MOST_AGGREGATES,
    MOST_PER_HOST,
    PROJECTS,
    RATIOS,
    ZONE,
    Aggregate,
    HostLabels,
    merge,
    with_changes,
)
from hostler.model.allocations import MILLI
from hostler.model.errors import Conflict, Invalid, NotFound
from hostler.model.hosts import Host, scaled, zone_of
from hostler.model.ids import looks_like_project_id
from hostler.runtime.text import suggestion

Changes = Mapping[str, str | None]
WithHosts = tuple[Aggregate, list[str]]


class ZoneInUse(Conflict):
    """The edit would change the zone of a host that has claims."""


def search(context: Context, after: int) -> Iterator[WithHosts]:
    def read_page(db: Reader, last: WithHosts | None, most: int) -> list[WithHosts]:
        some = aggregates.page(db, last[0].id if last else after, most)
        names = aggregates.hosts_of(db, [each.id for each in some])
        return [(each, names[each.id]) for each in some]

    return walk(context, read_page)


def get(context: Context, aggregate_id: int) -> WithHosts:
    with snapshot(context) as db:
        aggregate = find(db, aggregate_id)
        return aggregate, members(db, aggregate)


def create(context: Context, name: str, zone: str | None) -> Aggregate:
    metadata = with_changes({}, {ZONE: zone})
    with transaction(context) as tx:
        _check_name_is_free(tx, name)
        if aggregates.count(tx) >= MOST_AGGREGATES:
            raise Conflict(f"There are {MOST_AGGREGATES} aggregates already, which is the limit.")
        return aggregates.add(tx, name, metadata)


def edit(context: Context, aggregate_id: int, name: str | None, changes: Changes) -> WithHosts:
    with read(context) as db:
        changes = _with_project_ids(
            db, find(db, aggregate_id), changes, context.backend.uses_keystone
        )
    default_zone = context.conf.default_availability_zone
    with transaction(context) as tx:
        found = find(tx, aggregate_id)
        try:
            return update(tx, found, name or found.name, changes, default_zone), members(tx, found)
        except ZoneInUse as refusal:
            raise Invalid(str(refusal)) from None  # Nova's 409 is for adding or removing a host


def set_membership(context: Context, aggregate_id: int, host: str, is_member: bool) -> WithHosts:
    change = add_host if is_member else remove_host
    with transaction(context) as tx:
        aggregate = find(tx, aggregate_id)
        change(tx, aggregate, host, context.conf.default_availability_zone)
        return aggregate, members(tx, aggregate)


def delete(context: Context, aggregate_id: int) -> None:
    with transaction(context) as tx:
        aggregate = find(tx, aggregate_id)
        if names := members(tx, aggregate):
            raise Invalid(
                f"Aggregate {aggregate.name} is not empty. Remove its hosts first: "
                f"{len(names)} left."
            )
        aggregates.delete(tx, aggregate.id)


def update(
    tx: Transaction, aggregate: Aggregate, name: str, changes: Changes, default_zone: str
) -> Aggregate:
    metadata = with_changes(aggregate.metadata, changes)
    if name != aggregate.name:
        _check_name_is_free(tx, name)
    updated = replace(aggregate, name=name, metadata=metadata, updated_at=tx.now)
    aggregates.update(tx, updated)
    if any(metadata.get(key) != aggregate.metadata.get(key) for key in (ZONE, *RATIOS)):
        _relabel(tx, members(tx, aggregate), default_zone)
    elif metadata != aggregate.metadata:  # nothing to judge, so no host need be read
        for labels, names in _labels_of(tx, members(tx, aggregate)):
            hosts.update(tx, names, labels=labels)  # their zones and capacities stay
    return updated


def add_host(tx: Transaction, aggregate: Aggregate, host: str, default_zone: str) -> None:
    if not hosts.get_many(tx, [host]):
        raise NotFound(f"Compute host {host} could not be found.")
    joined = aggregates.of_hosts(tx, [host])[host]
    if aggregate.id in joined:
        raise Conflict(f"Host {host} is already in aggregate {aggregate.name}.")
    if len(joined) >= MOST_PER_HOST:
        raise Conflict(f"Host {host} is in {MOST_PER_HOST} aggregates already, which is the limit.")
    aggregates.add_host(tx, aggregate.id, host)
    _relabel(tx, [host], default_zone)


def remove_host(tx: Transaction, aggregate: Aggregate, host: str, default_zone: str) -> None:
    if aggregate.id not in aggregates.of_hosts(tx, [host])[host]:
        raise NotFound(f"Host {host} is not in aggregate {aggregate.name}.")
    aggregates.remove_host(tx, aggregate.id, host)
    _relabel(tx, [host], default_zone)


def _check_name_is_free(db: Reader, name: str) -> None:
    if aggregates.by_name(db, name):
        raise Conflict(f"Aggregate {name} already exists.")


def _labels_of(db: Reader, names: Collection[str]) -> list[tuple[HostLabels, list[str]]]:
    """What these hosts' aggregates come to, each with the hosts that are in the same ones."""
    alike: defaultdict[frozenset[int], list[str]] = defaultdict(list)
    for name, ids in aggregates.of_hosts(db, names).items():
        alike[ids].append(name)
    known = aggregates.get_many(db, set[int]().union(*alike))
    return [(merge(known[each].metadata for each in ids), some) for ids, some in alike.items()]


def _relabel(tx: Transaction, names: Collection[str], default_zone: str) -> None:
    merged = {name: labels for labels, some in _labels_of(tx, names) for name in some}
    relabelled = []
    for name, host in sorted(hosts.get_many(tx, names).items()):
        labels = merged[name]
        if labels.get(ZONE) != host.labels.get(ZONE):
            _check_zone(host, labels, default_zone)
        if any(labels.get(key) != host.labels.get(key) for key in RATIOS):
            _check_capacity(host, labels)
        if labels != host.labels:
            relabelled.append((host, labels))
    pools = storage_pools.of_hosts(tx, [h.name for h, _ in relabelled if h.inventory.storage])
    hosts.set_labels(tx, relabelled)
    for id_, pool in storage_pools.get_many(tx, pools).items():
        if pool.capacity_mb < min(pool.used_mb, old := pools[id_].capacity_mb):
            raise Conflict(
                f"The storage {id_} has claims for {pool.used_mb} MiB of disk, "
                f"and its capacity would fall from {old} to {pool.capacity_mb}."
            )


def _check_zone(host: Host, labels: HostLabels, default_zone: str) -> None:
    declared = host.inventory.availability_zone
    zones = sorted({*labels.get(ZONE, ()), *([declared] if declared else [])})
    if len(zones) > 1:
        raise Conflict(
            f"Host {host.name} would be in the zones {' and '.join(zones)}, and may be in only one."
            + (f" Its own configuration names {declared}." if declared else "")
        )
    before, after = host.zone or default_zone, zone_of(host.inventory, labels) or default_zone
    if host.claims and before != after:
        raise ZoneInUse(
            f"Host {host.name} would move from zone {before} to {after}, and only an empty host "
            f"may. Servers on it, built or not: {host.claims}."
        )


def _check_capacity(host: Host, labels: HostLabels) -> None:
    """A host that is over its capacity already may still be given more."""
    before, after = _loads(host, host.labels), _loads(host, labels)
    for (unit, claimed, old), (_, _, new) in zip(before, after, strict=True):
        if new < min(claimed, old):
            raise Conflict(
                f"Host {host.name} has claims for {claimed:.15g} {unit}, "
                f"and its capacity would fall from {old:.15g} to {new:.15g}."
            )


def _loads(host: Host, labels: HostLabels) -> Iterator[tuple[str, float, float]]:
    """All that a ratio scales: its unit, how much is claimed, and how much may be."""
    if not host.claims:
        return
    inventory = host.inventory.under(labels)
    used, capacity = host.used, inventory.capacity
    yield "vCPUs", used.cpu_milli / MILLI, capacity.cpu_milli / MILLI
    yield "MiB of memory", used.memory_mb, capacity.memory_mb
    yield "MiB of disk", used.disk_mb, capacity.disk_mb
    shared = set(inventory.cpu_shared_set)
    for cell in inventory.cells:
        cpus, pool = len(shared.intersection(cell.cpus)), cell.pools[0]
        yield (
            f"vCPUs in cell {cell.id}",
            host.held.shared_vcpus.get(cell.id, 0),
            scaled(cpus, inventory.cpu_allocation_ratio),
        )
        yield (
            f"ordinary pages in cell {cell.id}",
            host.held.pages_in(cell.id, pool.size_kib),
            scaled(pool.usable, inventory.ram_allocation_ratio),
        )


def find(db: Reader, aggregate_id: int) -> Aggregate:
    if found := aggregates.get_many(db, [aggregate_id]):
        return found[aggregate_id]
    raise NotFound(f"Aggregate {aggregate_id} could not be found.")


def members(db: Reader, aggregate: Aggregate) -> list[str]:
    return aggregates.hosts_of(db, [aggregate.id])[aggregate.id]


def _with_project_ids(
    db: Reader, aggregate: Aggregate, changes: Changes, keystone: bool
) -> Changes:
    """Rules compare IDs, so a project's name is stored as its ID. Keystone's are not known here."""
    held = merge([aggregate.metadata])

    def id_of(key: str, given: str) -> str:
        if keystone:
            if looks_like_project_id(given) or given in held.get(key, ()):
                return given
            raise Invalid(f"{key} takes projects' IDs, and {given!r} is not one.")
        found = identity.find_projects(db, id=given) or identity.find_projects(db, name=given)
        if found or given in held.get(key, ()):  # as a deleted project's may be
            return found[0].id if found else given
        hint = suggestion(given, (project.name for project in identity.find_projects(db)))
        raise Invalid(f"{key}: there is no project {given!r}{hint or '.'}")

    def resolved(key: str, text: str | None) -> str | None:
        if text is None or not key.startswith(PROJECTS):
            return text
        return re.sub(r"[^,\s]([^,]*[^,\s])?", lambda name: id_of(key, name[0]), text)

    return {key: resolved(key, text) for key, text in changes.items()}
