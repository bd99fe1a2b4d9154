"""Hypervisors: one for each host."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from conductor.api.compute import host_usage, services
from conductor.api.framework import fields, paging, wire
from conductor.api.framework.routes import Json, Request, Route
from hostler.ledger import hosts as host_search
from hostler.ledger.claims import storage_pools
from hostler.ledger.session import Reader
from hostler.model.errors import Invalid, NotFound, bad_parameter, unknown_marker
from hostler.model.hosts import Host, Inventory, Role, StoragePool
from hostler.model.ids import is_uuid
from hostler.runtime import timeslice

_PATTERN = "hypervisor_hostname_pattern"
_NO_DISK = dict.fromkeys(("local_gb", "local_gb_used", "free_disk_gb", "disk_available_least"), 0)


class _Figures(NamedTuple):
    """What a hypervisor shows of its usage, and what the statistics add up."""

    vcpus: int
    vcpus_used: int
    memory_mb: int
    memory_mb_used: int
    free_ram_mb: int
    local_gb: int
    local_gb_used: int
    free_disk_gb: int
    disk_available_least: int
    running_vms: int
    current_workload: int


def index(request: Request) -> Json:
    return _listing(request, _summaries)


def detail(request: Request) -> Json:
    return _listing(request, _details)


def show(request: Request) -> Json:
    with request.ledger.read() as db:
        return {"hypervisor": _details(request, db, [_find(request, db)])[0]}


def statistics(request: Request) -> Json:
    with request.ledger.read() as db:
        workloads = host_search.workloads(db)
        sums = Counter(dict.fromkeys(("count", *_Figures._fields), 0))
        pools: dict[str, StoragePool] = {}
        for host in _walk(db):
            if host.disabled:
                continue
            counted = (storage := host.inventory.storage) in pools
            if storage and not counted:
                pools |= storage_pools.get_many(db, [storage])
            figures = _figures(_with_pool(host, pools), workloads)._asdict()
            sums.update(figures | _NO_DISK if counted else figures, count=1)
    return {"hypervisor_statistics": dict(sums)}


def uptime(request: Request) -> Json:
    """Agents do not report when their host started, so this says when it was last known up."""
    with request.ledger.read() as db:
        host = _find(request, db)
    service = services.find(request, uuid=host.uuid)[0]
    if not service.up or service.last_seen is None:
        raise Invalid(f"The compute service of {host.name} is down.")
    text = f"up as of {wire.iso_time(service.last_seen)}"
    return {"hypervisor": _summary(request, host) | {"uptime": text}}


def search(request: Request) -> Json:
    with request.ledger.read() as db:
        found = _matching(db, request.path["hypervisor"])
    return {"hypervisors": [_summary(request, host) for host in found]}


def servers(request: Request) -> Json:
    views = search(request)["hypervisors"]
    with request.ledger.read() as db:
        return {"hypervisors": _with_servers(request, db, views)}


def _lookup(request: Request, db: Reader, key: str) -> Host | None:
    if request.version >= 53:
        return host_search.by_uuid(db, key.lower())
    if re.fullmatch("[0-9]{1,10}", key) and int(key) <= fields.MOST_INTEGER:
        return host_search.by_id(db, int(key))
    return None


def _find(request: Request, db: Reader) -> Host:
    key = request.path["hypervisor"]
    if request.version >= 53 and not is_uuid(key):
        raise Invalid(f"The hypervisor ID {key} is not a UUID.")
    host = _lookup(request, db, key)
    if host is None:
        raise NotFound(f"Hypervisor {key} could not be found.")
    return host


def _walk(db: Reader, name_part: str = "", after: Host | None = None) -> Iterator[Host]:
    def read(last: Host | None, most: int) -> list[Host]:
        return host_search.page(db, name_part=name_part, after=last, most=most)

    return paging.walk(read, after)


def _matching(db: Reader, name_part: str) -> list[Host]:
    found = list(_walk(db, name_part))
    if not found:
        raise NotFound(f"No hypervisor has a name that contains {name_part}.")
    return found


def _pattern(request: Request) -> str | None:
    return request.query.text(_PATTERN) if request.version >= 53 else None


def _listing(
    request: Request, views: Callable[[Request, Reader, Sequence[Host]], list[Json]]
) -> Json:
    pattern, marker = _pattern(request), request.query.text("marker")
    if pattern and any(name in request.query for name in paging.PARAMETERS):
        raise bad_parameter(_PATTERN, "given without limit and marker")
    with request.ledger.read() as db:
        after = None if marker is None else _lookup(request, db, marker)
        if marker is not None and after is None and request.version >= 33:
            raise unknown_marker(marker)
        found = iter(_matching(db, pattern)) if pattern else _walk(db, after=after)
        runs = iter(lambda: list(islice(found, paging.ROWS_AT_ONCE)), [])
        shown = (view for some in timeslice.paced(runs, 1) for view in views(request, db, some))
        if pattern:  # no link could be followed
            return {"hypervisors": list(shown)}
        return paging.listing(
            request, "hypervisors", paging.by_id(shown), paged=request.version >= 33
        )


def _summaries(request: Request, db: Reader, page: Sequence[Host]) -> list[Json]:
    return _with_servers_if_asked(request, db, [_summary(request, host) for host in page])


def _summary(request: Request, host: Host) -> Json:
    return {
        "id": host.uuid if request.version >= 53 else host.id,
        "hypervisor_hostname": host.name,
        **services.health(host.up, host.disabled),
    }


def _details(request: Request, db: Reader, page: Sequence[Host]) -> list[Json]:
    workloads = (
        host_search.workloads(db, [host.name for host in page]) if request.version < 88 else {}
    )
    pools = storage_pools.of_hosts(db, [host.name for host in page if host.inventory.storage])
    views = [_detail(request, _with_pool(host, pools), workloads) for host in page]
    return _with_servers_if_asked(request, db, views)


def _with_pool(host: Host, pools: Mapping[str, StoragePool]) -> Host:
    """Disk that hosts share is used by the claims on all of them."""
    pool = pools.get(host.inventory.storage or "")
    return replace(host, used=replace(host.used, disk_mb=pool.used_mb)) if pool else host


def _detail(request: Request, host: Host, workloads: Mapping[str, int]) -> Json:
    inventory = host.inventory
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
    return view | _figures(host, workloads)._asdict()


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


def _figures(host: Host, workloads: Mapping[str, int]) -> _Figures:
    total, used = host_usage.total(host), host_usage.used(host)
    return _Figures(
        vcpus=total.cpu,
        vcpus_used=used.cpu,
        memory_mb=total.memory_mb,
        memory_mb_used=used.memory_mb,
        free_ram_mb=total.memory_mb - used.memory_mb,
        local_gb=total.disk_gb,
        local_gb_used=used.disk_gb,
        free_disk_gb=total.disk_gb - used.disk_gb,
        disk_available_least=total.disk_gb - used.disk_gb,
        running_vms=host.claims,
        current_workload=workloads.get(host.name, 0),
    )


def _with_servers_if_asked(request: Request, db: Reader, views: list[Json]) -> list[Json]:
    asked = request.version >= 53 and request.query.flag("with_servers")
    return _with_servers(request, db, views) if asked else views


def _with_servers(request: Request, db: Reader, views: list[Json]) -> list[Json]:
    residents = host_search.residents(db, [view["hypervisor_hostname"] for view in views])
    for view in views:
        found = residents[view["hypervisor_hostname"]]
        if found or request.version >= 75:
            view["servers"] = [{"uuid": server.id, "name": server.name} for server in found]
    return views


_RULE = "os_compute_api:os-hypervisors"
_ALL = "/os-hypervisors"
_ONE = _ALL + "/{hypervisor}"
_QUERY = (*paging.PARAMETERS, _PATTERN, "with_servers")

ROUTES = [
    Route("GET", _ALL, f"{_RULE}:list", index, query=_QUERY, tolerant=True),
    Route("GET", f"{_ALL}/detail", f"{_RULE}:list-detail", detail, query=_QUERY, tolerant=True),
    Route("GET", f"{_ALL}/statistics", f"{_RULE}:statistics", statistics, until=87, tolerant=True),
    Route("GET", _ONE, f"{_RULE}:show", show, query=("with_servers",), tolerant=True),
    Route("GET", f"{_ONE}/uptime", f"{_RULE}:uptime", uptime, until=87, tolerant=True),
    Route("GET", f"{_ONE}/search", f"{_RULE}:search", search, until=52, tolerant=True),
    Route("GET", f"{_ONE}/servers", f"{_RULE}:servers", servers, until=52, tolerant=True),
]
