"""The hosts resource, which services and hypervisors replaced at 2.43."""

from functools import partial

from conductor.api.compute import hypervisors, services
from conductor.api.framework import faults, fields
from conductor.api.framework.routes import Json, Request, Route
from conductor.hosts import operations as hosts
from conductor.policy import ADMIN, bound_by, family
from hostler.model.errors import bad_field
from hostler.model.hosts import Role

_TOPICS = {Role.AGENT: "compute", Role.CONDUCTOR: "conductor", Role.SCHEDULER: "scheduler"}
_SWITCH = fields.choice("enable", "Enable", "ENABLE", "disable", "Disable", "DISABLE")
_UPDATE_BODY = fields.record({"status": _SWITCH, "maintenance_mode": _SWITCH})


def index(request: Request) -> Json:
    """As in Nova, a disabled host is left out."""
    zone = request.query.text("zone")
    views = [
        {
            "host_name": service.name,
            "service": _TOPICS[service.role],
            "zone": services.zone_of(request, service),
        }
        for service in hosts.find_services(request)
        if not service.disabled
    ]
    return {"hosts": [view for view in views if not zone or view["zone"] == zone]}


def show(request: Request, host: str) -> Json:
    found, by_project = hosts.usage_by_project(request, host)
    rows = {
        "(total)": hypervisors.total(found),
        "(used_now)": hypervisors.used(found),
        "(used_max)": hypervisors.in_units(hypervisors.claimed(found)),
    } | {project: hypervisors.in_units(held) for project, held in by_project.items()}
    views = [{"host": host, "project": name, **units._asdict()} for name, units in rows.items()]
    return {"host": [{"resource": view} for view in views]}


def update(request: Request, host: str) -> Json:
    if not request.body:
        raise bad_field("status", "given")
    if "maintenance_mode" in request.body:
        _refuse("maintenance_mode; set the host's status instead", request, host)
    disabled = request.body["status"].lower() == "disable"
    hosts.set_disabled(request, host, disabled, keep_reason=True)
    return {"host": host, "status": "disabled" if disabled else "enabled"}


def _refuse(feature: str, request: Request, host: str) -> None:
    hosts.usage_by_project(request, host)  # an unknown host is a 404 first
    raise faults.not_served(feature)


_power = partial(_refuse, "powering hosts on or off")
_route = partial(Route, until=42, tolerant=True)
_rule = family("os_compute_api:os-hosts")
_UPDATE_RULE = _rule("update", bound_by(ADMIN, "os-services:update"))
_ONE = "/os-hosts/{host}"

ROUTES = [
    _route("GET", "/os-hosts", _rule("list", ADMIN), index, query=("zone",)),
    _route("GET", _ONE, _rule("show", ADMIN), show),
    _route("PUT", _ONE, _UPDATE_RULE, update, body=_UPDATE_BODY),
    _route("GET", f"{_ONE}/startup", _rule("start", ADMIN), _power),
    _route("GET", f"{_ONE}/shutdown", _rule("shutdown", ADMIN), _power),
    _route("GET", f"{_ONE}/reboot", _rule("reboot", ADMIN), _power),
]
