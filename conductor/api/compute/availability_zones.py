"""Availability zones. A zone exists while a host is in it."""

from conductor.api import wire
from conductor.api.call import Call, Json
from conductor.api.compute import services
from conductor.api.routes import Route
from hostler.ledger.services import Service
from hostler.model.hosts import Role


def index(call: Call) -> Json:
    hosts = [service for service in services.find(call) if service.role is Role.AGENT]
    zones = _enabled_by_zone(call, hosts)
    return {"availabilityZoneInfo": [_view(name, zones[name]) for name in sorted(zones)]}


def detail(call: Call) -> Json:
    zones = _enabled_by_zone(call, services.find(call))
    return {
        "availabilityZoneInfo": [
            _view(name, zones[name]) | {"hosts": _hosts(zones[name]) or None}
            for name in sorted(zones)
        ]
    }


def _enabled_by_zone(call: Call, found: list[Service]) -> dict[str, list[Service]]:
    default_zone = call.conf.default_availability_zone
    zones: dict[str, list[Service]] = {}
    for service in found:
        enabled = zones.setdefault(services.zone_of(service, default_zone), [])
        if not service.disabled:
            enabled.append(service)
    return zones


def _view(name: str, enabled: list[Service]) -> Json:
    return {"zoneName": name, "zoneState": {"available": bool(enabled)}, "hosts": None}


def _hosts(enabled: list[Service]) -> Json:
    view: Json = {}
    for service in enabled:
        view.setdefault(service.name, {})[services.BINARIES[service.role]] = {
            "available": service.up,
            "active": True,
            "updated_at": wire.precise_time(service.last_seen),
        }
    return view


_RULE = "os_compute_api:os-availability-zone"

ROUTES = [
    Route("GET", "/os-availability-zone", f"{_RULE}:list", index, tolerant=True),
    Route("GET", "/os-availability-zone/detail", f"{_RULE}:detail", detail, tolerant=True),
]
