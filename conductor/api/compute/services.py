"""Services: a `nova-compute` for each host, and each scheduler and conductor. And their zones."""

from functools import partial

from conductor.api.framework import fields, wire
from conductor.api.framework.routes import Handler, Json, Request, Route
from conductor.hosts import operations as hosts
from conductor.policy import ADMIN, ANY_READER, family
from hostler.model.errors import Invalid, NotFound, bad_field
from hostler.model.hosts import Role, Service
from hostler.model.ids import is_uuid
from hostler.runtime import timeslice

INTERNAL_ZONE = "internal"
BINARIES = {
    Role.AGENT: "nova-compute",  # clients find hosts by this name
    Role.CONDUCTOR: "hostler-conductor",
    Role.SCHEDULER: "hostler-scheduler",
}


def zone_of(request: Request, service: Service) -> str:
    if service.role is not Role.AGENT:
        return INTERNAL_ZONE
    return service.availability_zone or request.conf.default_availability_zone


def public_id(request: Request, role: Role, row_id: int, uuid: str) -> int | str:
    if request.version >= 53:
        return uuid
    # Hosts and processes are numbered apart, so hosts take the even numbers.
    return 2 * row_id if role is Role.AGENT else 2 * row_id - 1


def health(up: bool, disabled: bool) -> Json:
    return {"state": "up" if up else "down", "status": "disabled" if disabled else "enabled"}


def index(request: Request) -> Json:
    binary = request.query.text("binary")
    found = hosts.find_services(request, name=request.query.text("host") or None)
    wanted = [service for service in found if not binary or BINARIES[service.role] == binary]
    return {"services": [_view(request, service) for service in timeslice.paced(wanted)]}


def update(request: Request, service_id: str) -> Json:
    body, status = request.body, request.body.get("status")
    if "disabled_reason" in body and status != "disabled":
        raise bad_field("disabled_reason", "given only with the status disabled")
    if not body:
        raise bad_field("body", "an object with status or forced_down")
    name = _host_of(_by_id(request, service_id))
    if status:
        reason = body.get("disabled_reason")
        hosts.set_disabled(request, name, status == "disabled", reason, keep_reason=not reason)
    if "forced_down" in body:
        request.manager.hosts.set_forced_down(name, fields.is_true(body["forced_down"]))
    return {"service": _view(request, _by_id(request, service_id))}


def set_status(status: str, request: Request) -> Json:
    reason = request.body.get("disabled_reason")
    hosts.set_disabled(request, _host_in_body(request), status == "disabled", reason)
    return {"service": request.body | {"status": status}}


def force_down(request: Request) -> Json:
    forced = fields.is_true(request.body["forced_down"])
    request.manager.hosts.set_forced_down(_host_in_body(request), forced)
    return {"service": request.body | {"forced_down": forced}}


def delete(request: Request, service_id: str) -> None:
    hosts.delete_service(request, _by_id(request, service_id))


def list_zones(request: Request) -> Json:
    return {"availabilityZoneInfo": [_zone(*each) for each in sorted(hosts.zones(request).items())]}


def list_zones_in_detail(request: Request) -> Json:
    """A zone exists while a service is in it, and lists those that are enabled."""
    zones: dict[str, Json] = {}
    for service in timeslice.paced(hosts.find_services(request)):
        enabled = zones.setdefault(zone_of(request, service), {})
        if not service.disabled:
            enabled.setdefault(service.name, {})[BINARIES[service.role]] = {
                "available": service.up,
                "active": True,
                "updated_at": wire.precise_time(service.last_seen),
            }
    views = [_zone(name, bool(zones[name]), zones[name] or None) for name in sorted(zones)]
    return {"availabilityZoneInfo": views}


def _zone(name: str, available: bool, enabled: Json | None = None) -> Json:
    return {"zoneName": name, "zoneState": {"available": available}, "hosts": enabled}


def _by_id(request: Request, service_id: str) -> Service:
    if request.version >= 53:
        if not is_uuid(service_id):
            raise Invalid(f"The service ID {service_id} is not a UUID.")
        found = hosts.find_services(request, uuid=service_id.lower())
    elif service_id.isascii() and service_id.isdigit():
        found = [
            s
            for s in hosts.find_services(request)
            if str(public_id(request, s.role, s.id, s.uuid)) == service_id
        ]
    else:
        raise Invalid(f"The service ID {service_id} is not an integer.")
    if not found:
        raise NotFound(f"Service {service_id} could not be found.")
    return found[0]


def _host_in_body(request: Request) -> str:
    name, binary = request.body["host"], request.body["binary"]
    for service in hosts.find_services(request, name=name):
        if BINARIES[service.role] == binary:
            return _host_of(service)
    raise NotFound(f"Service {binary} on host {name} could not be found.")


def _host_of(service: Service) -> str:
    if service.role is not Role.AGENT:
        raise Invalid(
            f"Only {BINARIES[Role.AGENT]} services can be updated, "
            f"and this is a {BINARIES[service.role]}."
        )
    return service.name


def _view(request: Request, service: Service) -> Json:
    view: Json = {
        "id": public_id(request, service.role, service.id, service.uuid),
        "binary": BINARIES[service.role],
        "host": service.name,
        "zone": zone_of(request, service),
        **health(service.up, service.disabled),
        "disabled_reason": service.disabled_reason,
        "updated_at": wire.precise_time(service.last_seen),
    }
    if request.version >= 11:
        view["forced_down"] = service.forced_down
    return view


_REASON = fields.text(1)
_UPDATE_BODY = fields.record(
    {
        "status": fields.choice("enabled", "disabled"),
        "disabled_reason": _REASON,
        "forced_down": fields.BOOLEAN,
    }
)
_rule = family("os_compute_api:os-services")
_zone_rule = family("os_compute_api:os-availability-zone")
_UPDATE_RULE = _rule("update", ADMIN)
_ALL, _ONE, _ZONES = "/os-services", "/os-services/{service_id}", "/os-availability-zone"


def _old_update(name: str, handler: Handler, since: int = 1, **more: fields.Schema) -> Route:
    properties = {"host": fields.text(1), "binary": fields.text(1), **more}
    body = fields.record(properties, required=properties)
    return Route("PUT", f"{_ALL}/{name}", _UPDATE_RULE, handler, since=since, until=52, body=body)


ROUTES = [
    Route("GET", _ALL, _rule("list", ADMIN), index, query=("host", "binary"), tolerant=True),
    Route("PUT", _ONE, _UPDATE_RULE, update, since=53, body=_UPDATE_BODY),
    Route("DELETE", _ONE, _rule("delete", ADMIN), delete, status=204),
    _old_update("enable", partial(set_status, "enabled")),
    _old_update("disable", partial(set_status, "disabled")),
    _old_update("disable-log-reason", partial(set_status, "disabled"), disabled_reason=_REASON),
    _old_update("force-down", force_down, since=11, forced_down=fields.BOOLEAN),
    Route("GET", _ZONES, _zone_rule("list", ANY_READER), list_zones, tolerant=True),
    Route(
        "GET", f"{_ZONES}/detail", _zone_rule("detail", ADMIN), list_zones_in_detail, tolerant=True
    ),
]
