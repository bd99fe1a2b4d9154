"""The hosts resource, which services and hypervisors replaced at 2.43."""

from functools import partial

from conductor.api.compute import host_usage, services
from conductor.api.framework import faults, fields
from conductor.api.framework.routes import Json, Request, Route
from hostler.ledger import hosts
from hostler.ledger.session import Reader
from hostler.model.errors import NotFound, bad_field
from hostler.model.hosts import Host, Role

_TOPICS = {Role.AGENT: "compute", Role.CONDUCTOR: "conductor", Role.SCHEDULER: "scheduler"}
_SWITCH = fields.choice("enable", "Enable", "ENABLE", "disable", "Disable", "DISABLE")
_UPDATE_BODY = fields.record({"status": _SWITCH, "maintenance_mode": _SWITCH})


def index(request: Request) -> Json:
    """As in Nova, a disabled host is left out."""
    zone, default_zone = request.query.text("zone"), request.conf.default_availability_zone
    views = [
        {
            "host_name": service.name,
            "service": _TOPICS[service.role],
            "zone": services.zone_of(service, default_zone),
        }
        for service in services.find(request)
        if not service.disabled
    ]
    return {"hosts": [view for view in views if not zone or view["zone"] == zone]}


def show(request: Request) -> Json:
    with request.ledger.snapshot() as db:
        host = _find(request, db)
        by_project = hosts.used_by_project(db, host.name)
        fits = hosts.fits_by_project(db, host.name)
    rows = [
        ("(total)", host_usage.total(host)),
        ("(used_now)", host_usage.used(host)),
        ("(used_max)", host_usage.claimed(host)),
        *(
            (project, host_usage.of_claims(by_project[project], fits.get(project, ())))
            for project in sorted(by_project)
        ),
    ]
    return {
        "host": [
            {"resource": {"host": host.name, "project": project, **units._asdict()}}
            for project, units in rows
        ]
    }


def update(request: Request) -> Json:
    if not request.body:
        raise bad_field("status", "given")
    with request.ledger.transaction() as tx:
        host = _find(request, tx)
        if "maintenance_mode" in request.body:
            raise faults.not_served("maintenance_mode; set the host's status instead")
        disabled = request.body["status"].lower() == "disable"
        hosts.set_disabled(tx, host.name, disabled, host.disabled_reason if disabled else None)
    return {"host": host.name, "status": "disabled" if disabled else "enabled"}


def power(request: Request) -> None:
    with request.ledger.read() as db:
        _find(request, db)
    raise faults.not_served("powering hosts on or off")


def _find(request: Request, db: Reader) -> Host:
    name = request.path["host"]
    host = hosts.get_many(db, [name]).get(name)
    if host is None:
        raise NotFound(f"Compute host {name} could not be found.")
    return host


_route = partial(Route, until=42, tolerant=True)
_RULE = "os_compute_api:os-hosts"
_ONE = "/os-hosts/{host}"

ROUTES = [
    _route("GET", "/os-hosts", f"{_RULE}:list", index, query=("zone",)),
    _route("GET", _ONE, f"{_RULE}:show", show),
    _route("PUT", _ONE, f"{_RULE}:update", update, body=_UPDATE_BODY),
    _route("GET", f"{_ONE}/startup", f"{_RULE}:start", power),
    _route("GET", f"{_ONE}/shutdown", f"{_RULE}:shutdown", power),
    _route("GET", f"{_ONE}/reboot", f"{_RULE}:reboot", power),
]
