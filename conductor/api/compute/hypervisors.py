"""Hypervisors: one for each host, with its size and its claims in the whole units of Nova."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import msgspec

from conductor.api.compute import services
from conductor.api.framework import fields, paging
from conductor.api.framework.routes import Json, Request, Route
from conductor.hosts import operations as hosts
from conductor.hosts.operations import Hypervisor
from conductor.policy import ADMIN, family
from hostler.model.allocations import MB_PER_GB, MILLI, Amounts
from hostler.model.errors import Invalid, NotFound, bad_parameter, unknown_marker
from hostler.model.hosts import Host, Inventory, Role
from hostler.model.ids import is_uuid
from hostler.model.text.times import iso_time
from hostler.model.topology import KIB_PER_MB

_PATTERN = "hypervisor_hostname_pattern"
_NO_DISK = dict.fromkeys(("local_gb", "local_gb_used", "free_disk_gb", "disk_available_least"), 0)
_NO_MEMORY = dict.fromkeys(("memory_mb", "memory_mb_used", "free_ram_mb"), 0)
_NO_WORK = dict.fromkeys(("count", "vcpus", "vcpus_used", "running_vms", "current_workload"), 0)


class Units(NamedTuple):
    cpu: int  # shared and dedicated ones together
    memory_mb: int  # with huge pages
    disk_gb: int


def index(request: Request, in_detail: bool = False) -> Json:
    pattern = request.query.text(_PATTERN) if request.version >= 53 else None
    if pattern:  # no link could be followed, so it is whole
        if any(name in request.query for name in paging.PARAMETERS):
            raise bad_parameter(_PATTERN, "given without limit and marker")
        return {"hypervisors": list(_views(request, _matching(request, pattern), in_detail))}
    marker, paged = request.query.text("marker"), request.version >= 33
    after = None if marker is None else _lookup(request, marker)
    if marker is not None and after is None and paged:
        raise unknown_marker(marker)
    views = _views(request, hosts.search(request, after=after), in_detail)
    return paging.listing(request, "hypervisors", paging.by_id(views), paged)


def show(request: Request, hypervisor: str) -> Json:
    (view,) = _views(request, [_find(request, hypervisor)], in_detail=True)
    return {"hypervisor": view}


def statistics(request: Request) -> Json:
    sums, counted = Counter(_NO_WORK | _NO_MEMORY | _NO_DISK), set()
    enabled = (host for host in hosts.search(request) if not host.disabled)
    for each in hosts.hypervisors(request, enabled, with_usage=True, with_servers=False):
        storage = each.host.inventory.storage
        sums.update(_figures(each) | (_NO_DISK if storage and storage in counted else {}), count=1)
        counted.add(storage)
    return {"hypervisor_statistics": dict(sums)}


def uptime(request: Request, hypervisor: str) -> Json:
    """Agents do not report when their host started, so this says when it was last known up."""
    host = _find(request, hypervisor)
    service = hosts.find_services(request, uuid=host.uuid)[0]
    if not service.up or service.last_seen is None:
        raise Invalid(f"The compute service of {host.name} is down.")
    text = f"up as of {iso_time(service.last_seen)}"
    return {"hypervisor": _summary(request, host) | {"uptime": text}}


def search(request: Request, hypervisor: str, with_servers: bool = False) -> Json:
    found = _matching(request, hypervisor)
    return {"hypervisors": list(_views(request, found, False, with_servers))}


def _lookup(request: Request, key: str) -> Host | None:
    if request.version >= 53:
        return hosts.get(request, key.lower())
    is_number = fields.is_integer(0, fields.MOST_INTEGER, key)
    return hosts.get(request, int(key)) if is_number else None


def _find(request: Request, key: str) -> Host:
    if request.version >= 53 and not is_uuid(key):
        raise Invalid(f"The hypervisor ID {key} is not a UUID.")
    if host := _lookup(request, key):
        return host
    raise NotFound(f"Hypervisor {key} could not be found.")


def _matching(request: Request, name_part: str) -> list[Host]:
    if found := list(hosts.search(request, name_part)):
        return found
    raise NotFound(f"No hypervisor has a name that contains {name_part}.")


def _views(
    request: Request, found: Iterable[Host], in_detail: bool, with_servers: bool = False
) -> Iterator[Json]:
    with_servers |= bool(request.version >= 53 and request.query.flag("with_servers"))
    for each in hosts.hypervisors(request, found, in_detail and request.version < 88, with_servers):
        view = _detail(request, each) if in_detail else _summary(request, each.host)
        if with_servers and (each.servers or request.version >= 75):
            view["servers"] = [{"uuid": server.id, "name": server.name} for server in each.servers]
        yield view


def _summary(request: Request, host: Host) -> Json:
    return {
        "id": host.uuid if request.version >= 53 else host.id,
        "hypervisor_hostname": host.name,
        **services.health(host.up, host.disabled),
    }


def _detail(request: Request, hypervisor: Hypervisor) -> Json:
    host, inventory = hypervisor.host, hypervisor.host.inventory
    view = _summary(request, host) | {
        "hypervisor_type": inventory.hypervisor_type,
        "hypervisor_version": inventory.hypervisor_version,
        "host_ip": inventory.address,
        "service": {
            "id": services.public_id(request, Role.AGENT, host.id, host.uuid),
            "host": host.name,
            "disabled_reason": host.disabled_reason,
        },
    }
    if request.version >= 88:
        return view | {"uptime": None}
    cpu_info = _cpu_info(inventory)
    view["cpu_info"] = cpu_info if request.version >= 28 else json.dumps(cpu_info)
    return view | _figures(hypervisor)


def _cpu_info(inventory: Inventory) -> Json:
    """What the host does not report is left out."""
    info: Json = {"arch": inventory.architecture, **msgspec.to_builtins(inventory.cpu_info)}
    if cells := inventory.cells:
        info["topology"] = {
            "cells": len(cells),
            "cores": max(len(cell.cores) for cell in cells),
            "threads": max((len(core) for cell in cells for core in cell.cores), default=1),
        }
    return info


def _figures(hypervisor: Hypervisor) -> dict[str, int]:
    """What it shows of its usage, and what the statistics add up."""
    size, taken = total(hypervisor.host), used(hypervisor.host)
    return {
        "vcpus": size.cpu,
        "vcpus_used": taken.cpu,
        "memory_mb": size.memory_mb,
        "memory_mb_used": taken.memory_mb,
        "free_ram_mb": size.memory_mb - taken.memory_mb,
        "local_gb": size.disk_gb,
        "local_gb_used": taken.disk_gb,
        "free_disk_gb": size.disk_gb - taken.disk_gb,
        "disk_available_least": size.disk_gb - taken.disk_gb,
        "running_vms": hypervisor.host.claims,
        "current_workload": hypervisor.workload,
    }


def total(host: Host) -> Units:
    return Units(host.inventory.vcpus, host.inventory.memory_mb, host.inventory.disk_gb)


def used(host: Host) -> Units:
    """As in Nova, what the host keeps for itself counts as used."""
    inventory = host.inventory
    pools = (pool for cell in inventory.cells for pool in cell.huge_pools)
    reserved_huge_mb = sum(pool.reserved * pool.size_kib for pool in pools) // KIB_PER_MB
    reserved = Amounts(
        inventory.reserved_host_cpus * MILLI,
        inventory.reserved_host_memory_mb + reserved_huge_mb,
        inventory.reserved_host_disk_mb,
    )
    return in_units(claimed(host) + reserved)


def claimed(host: Host) -> Amounts:
    return host.used + Amounts(len(host.held.cpus) * MILLI, host.huge_kib[0] // KIB_PER_MB)


def in_units(amounts: Amounts) -> Units:
    """Part of a CPU or of a GiB counts as one."""
    return Units(
        -(-amounts.cpu_milli // MILLI), amounts.memory_mb, -(-amounts.disk_mb // MB_PER_GB)
    )


_rule = family("os_compute_api:os-hypervisors")
_read = partial(Route, "GET", tolerant=True)
_ALL, _ONE = "/os-hypervisors", "/os-hypervisors/{hypervisor}"
_QUERY = (*paging.PARAMETERS, _PATTERN, "with_servers")

ROUTES = [
    _read(_ALL, _rule("list", ADMIN), index, query=_QUERY),
    _read(
        f"{_ALL}/detail", _rule("list-detail", ADMIN), partial(index, in_detail=True), query=_QUERY
    ),
    _read(f"{_ALL}/statistics", _rule("statistics", ADMIN), statistics, until=87),
    _read(_ONE, _rule("show", ADMIN), show, query=("with_servers",)),
    _read(f"{_ONE}/uptime", _rule("uptime", ADMIN), uptime, until=87),
    _read(f"{_ONE}/search", _rule("search", ADMIN), search, until=52),
    _read(f"{_ONE}/servers", _rule("servers", ADMIN), partial(search, with_servers=True), until=52),
]
