"""Availability zones. A zone exists while a host is in it."""

from conductor.api.compute import services
from conductor.api.framework import wire
from conductor.api.framework.routes import Json, Request, Route
from hostler.ledger import metrics
from hostler.model.hosts import Service
from hostler.runtime import timeslice


def index(request: Request) -> Json:
    """Anyone may ask, so the database sums the hosts up."""
    with request.ledger.read() as db:
        fleet = metrics.of_hosts(db)
    default_zone = request.conf.default_availability_zone
    names = {alike.zone or default_zone for alike in fleet}
    enabled = {alike.zone or default_zone for alike in fleet if not alike.disabled}
    return {"availabilityZoneInfo": [_view(name, name in enabled) for name in sorted(names)]}


def detail(request: Request) -> Json:
    zones = _enabled_by_zone(request, services.find(request))
    return {
        "availabilityZoneInfo": [
            _view(name, bool(zones[name])) | {"hosts": _hosts(zones[name]) or None}
            for name in sorted(zones)
        ]
    }


def _enabled_by_zone(request: Request, found: list[Service]) -> dict[str, list[Service]]:
    default_zone = request.conf.default_availability_zone
    zones: dict[str, list[Service]] = {}
    for service in found:
        enabled = zones.setdefault(services.zone_of(service, default_zone), [])
        if not service.disabled:
            enabled.append(service)
    return zones


def _view(name: str, available: bool) -> Json:
    return {"zoneName": name, "zoneState": {"available": available}, "hosts": None}


def _hosts(enabled: list[Service]) -> Json:
    view: Json = {}
    for service in timeslice.paced(enabled):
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
