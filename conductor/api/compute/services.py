"""Services: a `nova-compute` for each host, and each scheduler and conductor."""

from conductor.api.framework import fields, wire
from conductor.api.framework.routes import Json, Request, Route
from conductor.hosts import ownership
from hostler.ledger import hosts
from hostler.ledger.hosts import processes, services
from hostler.model.errors import Conflict, Invalid, NotFound, bad_field
from hostler.model.hosts import Role, Service
from hostler.model.ids import is_uuid
from hostler.runtime import timeslice

INTERNAL_ZONE = "internal"
BINARIES = {
    Role.AGENT: "nova-compute",  # clients find hosts by this name
    Role.CONDUCTOR: "hostler-conductor",
    Role.SCHEDULER: "hostler-scheduler",
}


def find(request: Request, *, name: str | None = None, uuid: str | None = None) -> list[Service]:
    heard_since = request.ledger.clock() - request.conf.service_down_time
    with request.ledger.read() as db:
        return services.find(db, heard_since, name=name, uuid=uuid)


def zone_of(service: Service, default_zone: str) -> str:
    if service.role is not Role.AGENT:
        return INTERNAL_ZONE
    return service.availability_zone or default_zone


def public_id(request: Request, role: Role, row_id: int, uuid: str) -> int | str:
    if request.version >= 53:
        return uuid
    # Hosts and processes are numbered apart, so hosts take the even numbers.
    return 2 * row_id if role is Role.AGENT else 2 * row_id - 1


def health(up: bool, disabled: bool) -> Json:
    return {"state": "up" if up else "down", "status": "disabled" if disabled else "enabled"}


def index(request: Request) -> Json:
    binary, default_zone = request.query.text("binary"), request.conf.default_availability_zone
    found = find(request, name=request.query.text("host") or None)
    wanted = [service for service in found if not binary or BINARIES[service.role] == binary]
    return {
        "services": [_view(request, service, default_zone) for service in timeslice.paced(wanted)]
    }


def update(request: Request) -> Json:
    body, status = request.body, request.body.get("status")
    if "disabled_reason" in body and status != "disabled":
        raise bad_field("disabled_reason", "given only with the status disabled")
    if not body:
        raise bad_field("body", "an object with status or forced_down")
    service = _by_path(request)
    if status:
        reason = body.get("disabled_reason", service.disabled_reason)
        disabled = status == "disabled"
        _set_disabled(request, service, disabled, reason if disabled else None)
    if "forced_down" in body:
        request.operations.hosts.set_forced_down(service.name, fields.is_true(body["forced_down"]))
    return {"service": _view(request, _by_path(request), request.conf.default_availability_zone)}


def enable(request: Request) -> Json:
    _set_disabled(request, _by_body(request), False, None)
    return {"service": request.body | {"status": "enabled"}}


def disable(request: Request) -> Json:
    _set_disabled(request, _by_body(request), True, request.body.get("disabled_reason"))
    return {"service": request.body | {"status": "disabled"}}


def force_down(request: Request) -> Json:
    forced = fields.is_true(request.body["forced_down"])
    request.operations.hosts.set_forced_down(_by_body(request).name, forced)
    return {"service": request.body | {"forced_down": forced}}


def delete(request: Request) -> None:
    service = _named_by_path(request)
    if service.role is Role.AGENT:
        request.ledger.write(lambda tx: ownership.remove_host(tx, service.name))
    elif service.up:
        raise Conflict(f"The {BINARIES[service.role]} on {service.name} is up. Stop it first.")
    else:
        request.ledger.write(lambda tx: processes.delete(tx, service.role, service.name))


def _set_disabled(request: Request, service: Service, disabled: bool, reason: str | None) -> None:
    request.ledger.write(lambda tx: hosts.set_disabled(tx, service.name, disabled, reason))


def _named_by_path(request: Request) -> Service:
    service_id = request.path["service_id"]
    if request.version >= 53:
        if not is_uuid(service_id):
            raise Invalid(f"The service ID {service_id} is not a UUID.")
        found = find(request, uuid=service_id.lower())
    elif service_id.isascii() and service_id.isdigit():
        found = [
            s for s in find(request) if str(public_id(request, s.role, s.id, s.uuid)) == service_id
        ]
    else:
        raise Invalid(f"The service ID {service_id} is not an integer.")
    if not found:
        raise NotFound(f"Service {service_id} could not be found.")
    return found[0]


def _by_path(request: Request) -> Service:
    return _changeable([_named_by_path(request)], request.path["service_id"])


def _by_body(request: Request) -> Service:
    name, binary = request.body["host"], request.body["binary"]
    found = [service for service in find(request, name=name) if BINARIES[service.role] == binary]
    return _changeable(found, f"{binary} on host {name}")


def _changeable(found: list[Service], description: str) -> Service:
    if not found:
        raise NotFound(f"Service {description} could not be found.")
    if found[0].role is not Role.AGENT:
        raise Invalid(
            f"Only {BINARIES[Role.AGENT]} services can be updated, "
            f"and this is a {BINARIES[found[0].role]}."
        )
    return found[0]


def _view(request: Request, service: Service, default_zone: str) -> Json:
    view: Json = {
        "id": public_id(request, service.role, service.id, service.uuid),
        "binary": BINARIES[service.role],
        "host": service.name,
        "zone": zone_of(service, default_zone),
        **health(service.up, service.disabled),
        "disabled_reason": service.disabled_reason,
        "updated_at": wire.precise_time(service.last_seen),
    }
    if request.version >= 11:
        view["forced_down"] = service.forced_down
    return view


def _named_body(**more: fields.Schema) -> fields.Schema:
    properties = {"host": fields.text(1), "binary": fields.text(1), **more}
    return fields.record(properties, required=properties)


_REASON = fields.text(1)
_UPDATE_BODY = fields.record(
    {
        "status": fields.choice("enabled", "disabled"),
        "disabled_reason": _REASON,
        "forced_down": fields.BOOLEAN,
    }
)
_RULE = "os_compute_api:os-services"
_UPDATE = f"{_RULE}:update"
_ALL = "/os-services"
_ONE = _ALL + "/{service_id}"

ROUTES = [
    Route("GET", _ALL, f"{_RULE}:list", index, query=("host", "binary"), tolerant=True),
    Route("PUT", _ONE, _UPDATE, update, since=53, body=_UPDATE_BODY),
    Route("DELETE", _ONE, f"{_RULE}:delete", delete, status=204),
    Route("PUT", f"{_ALL}/enable", _UPDATE, enable, until=52, body=_named_body()),
    Route("PUT", f"{_ALL}/disable", _UPDATE, disable, until=52, body=_named_body()),
    Route(
        "PUT",
        f"{_ALL}/disable-log-reason",
        _UPDATE,
        disable,
        until=52,
        body=_named_body(disabled_reason=_REASON),
    ),
    Route(
        "PUT",
        f"{_ALL}/force-down",
        _UPDATE,
        force_down,
        since=11,
        until=52,
        body=_named_body(forced_down=fields.BOOLEAN),
    ),
]
