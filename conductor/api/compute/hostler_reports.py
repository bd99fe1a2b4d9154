"""Hostler's own reports for admins: the audit, and claims against capacity."""

import msgspec

from conductor.api.call import Call, Json
from conductor.api.routes import Route
from conductor.audit.report import audit
from hostler.ledger import hosts
from hostler.model.hosts import Host
from hostler.model.resources import MILLI, Amounts


def show_audit(call: Call) -> Json:
    # A task that has timed out stays until the reconciler's next round.
    grace = 2 * call.conf.conductor.resend_interval
    overdue_after = call.conf.instance_build_timeout + grace
    report = audit(call.ledger, overdue_after, call.conf.default_availability_zone)
    body: Json = msgspec.to_builtins(report)
    return body


def show_fleet(call: Call) -> Json:
    with call.ledger.read() as db:
        fleet = hosts.get_all(db)
    default_zone = call.conf.default_availability_zone
    return {"hosts": [_host(host, default_zone) for host in fleet]}


def _host(host: Host, default_zone: str) -> Json:
    return {
        "name": host.name,
        "availability_zone": host.zone or default_zone,
        "state": "forced-down" if host.forced_down else "up" if host.heard else "down",
        "disabled": host.disabled,
        "disabled_reason": host.disabled_reason,
        "claims": host.claims,
        "claimed": _amounts(host.used),
        "capacity": _amounts(host.capacity),
    }


def _amounts(amounts: Amounts) -> Json:
    return {
        "vcpus": amounts.cpu_milli / MILLI,
        "memory_mb": amounts.memory_mb,
        "disk_mb": amounts.disk_mb,
    }


ROUTES = [
    Route("GET", "/hostler/audit", "os_compute_api:hostler:audit", show_audit),
    Route("GET", "/hostler/fleet", "os_compute_api:hostler:fleet", show_fleet),
]
