"""os-instance-actions: the requests that a server has had, and the steps of each."""

import math

from conductor.api.compute.servers import views
from conductor.api.framework import paging, wire
from conductor.api.framework.routes import Json, Request, Route
from conductor.lifecycle.actions import TASKS
from conductor.policy import ADMIN, READER, family
from conductor.servers import queries
from conductor.servers.queries import InstanceAction
from hostler.model.servers import ActionEvent, Server

_rule = family("os_compute_api:os-instance-actions")
_EVENTS_RULE, _DETAILS_RULE = _rule("events", ADMIN), _rule("events:details", READER)


def index(request: Request, server_id: str) -> Json:
    since, before = request.query.period()
    earliest = -math.inf if since is None else since
    latest = math.inf if before is None else before
    server = queries.get(request, server_id, even_deleted=request.version >= 21)
    entries = (
        (each.accepted.request_id, _action(request, each))
        for each in queries.instance_actions(request, server, request.query.text("marker"))
        if earliest <= each.updated_at <= latest
    )
    return paging.listing(request, "instanceActions", entries, request.version >= 58, "links")


def show(request: Request, server_id: str, request_id: str) -> Json:
    server = queries.get(request, server_id, even_deleted=request.version >= 21)
    found = queries.instance_action(request, server, request_id)
    body = _action(request, found)
    if request.version >= 51 or request.may(_EVENTS_RULE, server.project_id):
        body["events"] = [_event(request, server, step) for step in reversed(found.steps)]
    return {"instanceAction": body}


def _action(request: Request, found: InstanceAction) -> Json:
    accepted = found.accepted
    body = {
        "action": accepted.action,
        "instance_uuid": accepted.server_id,
        "request_id": accepted.request_id,
        "user_id": accepted.user_id,
        "project_id": accepted.project_id,
        "start_time": wire.precise_time(accepted.started_at),
        "message": "Error" if found.failed else accepted.failure,
    }
    if request.version >= 58:
        body["updated_at"] = wire.precise_time(found.updated_at)
    return body


def _event(request: Request, server: Server, step: ActionEvent) -> Json:
    body = {
        "event": step.step and TASKS[step.step].event,
        "start_time": wire.precise_time(step.started_at),
        "finish_time": wire.precise_time(step.finished_at),
        "result": "Success" if step.failure is None else "Error",
    }
    if request.may(_EVENTS_RULE, server.project_id):
        body["traceback"] = "\n".join(filter(None, (step.failure, step.detail))) or None
        if request.version >= 62:
            body["host"] = step.host or ""
    if request.version >= 62:
        body["hostId"] = views.host_id(server.project_id, step.host)
    if request.version >= 84 and request.may(_DETAILS_RULE, server.project_id):
        body["details"] = step.failure
    return body


_QUERY = {"marker": 1, "limit": 58, "changes-since": 58, "changes-before": 66}
_PATH = "/servers/{server_id}/os-instance-actions"
ROUTES = [
    Route("GET", _PATH, _rule("list", READER), index, query=_QUERY),
    Route("GET", _PATH + "/{request_id}", _rule("show", READER), show),
]
