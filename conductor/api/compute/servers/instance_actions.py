"""os-instance-actions: the requests that a server has had, and the steps of each."""

import math
from functools import partial
from typing import NamedTuple

from conductor.api.compute.servers import filters, views
from conductor.api.compute.servers.lookup import named_server
from conductor.api.framework import paging, wire
from conductor.api.framework.routes import Json, Request, Route
from conductor.lifecycle.actions import TASKS
from hostler.ledger.servers import events
from hostler.ledger.session import Reader
from hostler.model.errors import NotFound, unknown_marker
from hostler.model.servers import ActionEvent, Server, Task

_RULE = "os_compute_api:os-instance-actions"
_ACTIONS_AT_ONCE = 500
_UNDOING = (Task.RESTORING, Task.DISCARDING)


class _Request(NamedTuple):
    accepted: ActionEvent
    steps: list[ActionEvent]  # oldest first
    place: int

    @property
    def updated_at(self) -> float:
        return max(line.finished_at or line.started_at for line in (self.accepted, *self.steps))

    @property
    def failed(self) -> bool:
        """A later attempt redeems a failure; clearing up after it does not."""
        tries = [
            step
            for step in self.steps
            if step.step is not Task.ABANDONING and (step.failure or step.step not in _UNDOING)
        ]
        return bool(tries) and tries[-1].failure is not None


def index(call: Request) -> Json:
    since, before = filters.period(call.query)
    earliest = -math.inf if since is None else since
    latest = math.inf if before is None else before
    with call.ledger.read() as db:
        server, after = _server(call, db), None
        if (marker := call.query.text("marker")) is not None:
            after = next(iter(_requests(db, server, None, 1, marker)), None)
            if after is None:
                raise unknown_marker(marker)
        entries = (
            (request.accepted.request_id, _action(call, request))
            for request in paging.walk(partial(_requests, db, server), after, _ACTIONS_AT_ONCE)
            if earliest <= request.updated_at <= latest
        )
        return paging.listing(call, "instanceActions", entries, call.version >= 58, "links")


def show(call: Request) -> Json:
    request_id = call.path["request_id"]
    with call.ledger.read() as db:
        server = _server(call, db)
        request = next(iter(_requests(db, server, None, 1, request_id)), None)
    if request is None:
        raise NotFound(f"Action {request_id} could not be found.")
    body = _action(call, request)
    if call.version >= 51 or call.may(f"{_RULE}:events", server.project_id):
        body["events"] = [_event(call, server, step) for step in reversed(request.steps)]
    return {"instanceAction": body}


def _server(call: Request, db: Reader) -> Server:
    return named_server(call, db, even_deleted=call.version >= 21)


def _requests(
    db: Reader, server: Server, after: _Request | None, most: int, request_id: str | None = None
) -> list[_Request]:
    """Newest first."""
    places = events.requests_of(db, server.id, after.place if after else None, most, request_id)
    lines = events.of_requests(db, server.id, places)
    requests = {
        line.request_id: _Request(line, [], places[line.request_id])
        for line in lines
        if line.action
    }
    for line in lines:
        if line.step and line.request_id in requests:
            requests[line.request_id].steps.append(line)
    return list(reversed(requests.values()))


def _action(call: Request, request: _Request) -> Json:
    accepted = request.accepted
    body = {
        "action": accepted.action,
        "instance_uuid": accepted.server_id,
        "request_id": accepted.request_id,
        "user_id": accepted.user_id,
        "project_id": accepted.project_id,
        "start_time": wire.precise_time(accepted.started_at),
        "message": "Error" if request.failed else accepted.failure,
    }
    if call.version >= 58:
        body["updated_at"] = wire.precise_time(request.updated_at)
    return body


def _event(call: Request, server: Server, step: ActionEvent) -> Json:
    body = {
        "event": step.step and TASKS[step.step].event,
        "start_time": wire.precise_time(step.started_at),
        "finish_time": wire.precise_time(step.finished_at),
        "result": "Success" if step.failure is None else "Error",
    }
    if call.may(f"{_RULE}:events", server.project_id):
        body["traceback"] = "\n".join(filter(None, (step.failure, step.detail))) or None
        if call.version >= 62:
            body["host"] = step.host or ""
    if call.version >= 62:
        body["hostId"] = views.host_id(server.project_id, step.host)
    if call.version >= 84 and call.may(f"{_RULE}:events:details", server.project_id):
        body["details"] = step.failure
    return body


def _parameters(version: int) -> list[str]:
    names = [*paging.PARAMETERS, "changes-since"] if version >= 58 else ["marker"]
    return [*names, "changes-before"] if version >= 66 else names


_PATH = "/servers/{server_id}/os-instance-actions"
ROUTES = [
    Route("GET", _PATH, f"{_RULE}:list", index, query=_parameters),
    Route("GET", _PATH + "/{request_id}", f"{_RULE}:show", show),
]
