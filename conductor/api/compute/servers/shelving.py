"""The actions that shelve a server, offload it and unshelve it."""

from conductor.api.framework import fields
from conductor.api.framework.fields import Schema
from conductor.api.framework.limiter import only_waits
from conductor.api.framework.routes import Request, action
from conductor.lifecycle.actions import OFFLOAD, SHELVE, UNSHELVE
from conductor.policy import ADMIN, MEMBER, family
from conductor.servers import queries
from conductor.servers.shelving import Destination, Pin
from conductor.tasks.placement import PLACEMENT_SECONDS, refusal

_rule = family("os_compute_api")
_ONE = "/servers/{server_id}"
_TO_HOST_RULE = _rule("os-shelve:unshelve_to_host", ADMIN)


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
    action(_ONE, SHELVE.name, _rule(SHELVE.rule, MEMBER), shelve, status=202),
    action(_ONE, OFFLOAD.name, _rule(OFFLOAD.rule, ADMIN), offload, status=202),
    action(_ONE, UNSHELVE.name, _rule(UNSHELVE.rule, MEMBER), unshelve, _arguments, status=202),
]
