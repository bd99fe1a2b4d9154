"""The actions that shelve a server, offload it and unshelve it."""

from conductor.api.compute.servers.actions import route_of
from conductor.api.framework import fields
from conductor.api.framework.fields import Schema
from conductor.api.framework.limiter import only_waits
from conductor.api.framework.routes import Request
from conductor.lifecycle.actions import OFFLOAD, SHELVE, UNSHELVE
from conductor.policy import ADMIN, define
from conductor.servers import queries
from conductor.servers.shelving import Destination, Pin
from conductor.tasks.placement import PLACEMENT_SECONDS, refusal

_TO_HOST_RULE = define("os_compute_api:os-shelve:unshelve_to_host", ADMIN)


def shelve(request: Request, server_id: str) -> None:
    server = queries.get(request, server_id)
    request.manager.shelving.shelve(request.caller, server.id, request.is_admin)


def offload(request: Request, server_id: str) -> None:
    server = queries.get(request, server_id)
    request.manager.shelving.offload(request.caller, server.id, request.is_admin)


def unshelve(request: Request, server_id: str) -> None:
    given, server = request.body["unshelve"] or {}, queries.get(request, server_id)
    to = Destination(given.get("availability_zone", Pin.KEEP), given.get("host"))
    if to.host is not None:
        request.require(_TO_HOST_RULE, server.project_id, server.user_id)
    begun = request.manager.shelving.unshelve(request.caller, server.id, to, request.is_admin)
    only_waits(request.permit)
    if fault := request.manager.shelving.await_refusal(begun, PLACEMENT_SECONDS):
        raise refusal(fault.message, server.id, request.is_admin)


def _arguments(version: int) -> Schema:
    zone = fields.nullable(fields.NAME) if version >= 91 else fields.NAME
    given = {"availability_zone": fields.since(77, zone), "host": fields.since(91, fields.NAME)}
    return fields.nullable(fields.record(given))


ROUTES = [
    route_of(SHELVE, shelve),
    route_of(OFFLOAD, offload),
    route_of(UNSHELVE, unshelve, _arguments),
]
