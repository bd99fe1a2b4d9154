"""Reports for admins: the audit and its repair, claims against capacity, and headroom."""

import msgspec

from conductor.api.compute import fleet_bookings
from conductor.api.compute.plans import booking_view
from conductor.api.framework.faults import HttpError
from conductor.api.framework.request import Json, Request
from conductor.api.framework.routes import Route
from conductor.audit.report import Report, audit_as_configured
from hostler.ledger import hosts
from hostler.ledger.claims import storage_pools
from hostler.ledger.hosts import stranded
from hostler.model.allocations import MILLI, Amounts
from hostler.model.hosts import DEFAULT_CELL, Host
from hostler.model.plans import Margin
from hostler.model.topology import KIB_PER_MB
from hostler.rpc.bus import NoReply


def show_audit(request: Request) -> Json:
    body: Json = msgspec.to_builtins(_audit(request))
    return body


def repair(request: Request) -> Json:
    body: Json = msgspec.to_builtins(
        request.workflows.repair(request.caller, lambda: _audit(request))
    )
    return body


def _audit(request: Request) -> Report:
    return audit_as_configured(request.conf, request.ledger)


def show_fleet(request: Request) -> Json:
    with request.ledger.read() as db:
        fleet, more = hosts.get_all(db), fleet_bookings.by_host(db)
        for name, down in stranded.by_host(db).items():
            more.setdefault(name, {})["stranded"] = down.stranded
        pools = storage_pools.get_many(db, {h.inventory.storage or "" for h in fleet} - {""})
    for host in fleet:
        if (pool := pools.get(host.inventory.storage or "")) and pool.hosts > 1:
            view = {"id": pool.id, "claimed_mb": pool.used_mb, "capacity_mb": pool.capacity_mb}
            more.setdefault(host.name, {})["storage_pool"] = view
    default_zone = request.conf.default_availability_zone
    return {"hosts": [_host(host, default_zone) | more.get(host.name, {}) for host in fleet]}


def show_headroom(request: Request) -> Json:
    try:
        headroom = request.workflows.headroom()
    except NoReply:
        raise HttpError(503, "No scheduler answered.", {"Retry-After": "1"}) from None
    return {"hosts": _margin(headroom.hosts), "racks": _margin(headroom.racks)}


def _margin(margin: Margin) -> Json:
    is_known = margin.failing or margin.checked == margin.total
    figures: Json = msgspec.to_builtins(margin)
    for view, loss in zip(figures["losses"], margin.losses, strict=True):
        if loss.bookings:
            view["bookings"] = [booking_view(each) for each in loss.bookings]
    return {"could_lose_any": not margin.failing if is_known else None} | figures


def _host(host: Host, default_zone: str) -> Json:
    view: Json = {
        "name": host.name,
        "availability_zone": host.zone or default_zone,
        "state": _state(host),
        "agent_version": host.agent_version,
        "disabled": host.disabled,
        "disabled_reason": host.disabled_reason,
        "claims": host.claims,
        "claimed": _amounts(host.used),
        "capacity": _amounts(host.capacity),
    }
    for key, (claimed, capacity) in _extras(host).items():
        if claimed or capacity:
            view["claimed"][key], view["capacity"][key] = claimed, capacity
    if host.inventory.rack:
        view["rack"] = host.inventory.rack
    if host.cell != DEFAULT_CELL:
        view["cell"] = host.cell
    return view


def _state(host: Host) -> str:
    if host.forced_down:
        return "forced-down"
    if host.cut_off:
        return "cell-unreachable"
    return "up" if host.heard else "down"


def _extras(host: Host) -> dict[str, tuple[int, int]]:
    """What only some hosts have: how much is claimed, and how much may be."""
    held, declared = host.held, dict(host.inventory.resources)
    claimed_kib, usable_kib = host.huge_kib
    return {
        "pinned_cpus": (len(held.cpus), len(host.inventory.cpu_dedicated_set)),
        "huge_pages_mb": (claimed_kib // KIB_PER_MB, usable_kib // KIB_PER_MB),
        **{
            name: (held.resources.get(name, 0), declared.get(name, 0))
            for name in sorted({*declared, *held.resources})
        },
    }


def _amounts(amounts: Amounts) -> Json:
    return {
        "vcpus": amounts.cpu_milli / MILLI,
        "memory_mb": amounts.memory_mb,
        "disk_mb": amounts.disk_mb,
    }


ROUTES = [
    Route("GET", "/hostler/audit", "os_compute_api:hostler:audit", show_audit),
    Route("POST", "/hostler/repair", "os_compute_api:hostler:repair", repair),
    Route("GET", "/hostler/fleet", "os_compute_api:hostler:fleet", show_fleet),
    Route("GET", "/hostler/headroom", "os_compute_api:hostler:headroom", show_headroom),
]
