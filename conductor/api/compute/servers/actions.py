"""The routes of the actions that have a row in `conductor.lifecycle.actions`."""

from collections.abc import Callable
from functools import partial

from conductor.api.compute.servers.lookup import read_named_server
from conductor.api.framework import fields
from conductor.api.framework.fields import Schema
from conductor.api.framework.limiter import Load
from conductor.api.framework.routes import Handler, Request, Route
from conductor.lifecycle.actions import ACTIONS, ActionRow
from hostler.model.guests import Operation

_NOTHING = fields.nullable(fields.record({}))
_REBOOT = fields.wrapped("type", fields.choice("HARD", "Hard", "hard", "SOFT", "Soft", "soft"))
_WITH_ARGUMENTS = (Operation.REBOOT, Operation.HARD_REBOOT, Operation.REBUILD)


def act(operation: Operation, request: Request) -> None:
    server = read_named_server(request)
    request.operations.servers.act(request.caller, server.id, operation, request.is_admin)


def reboot(request: Request) -> None:
    hard = request.body["reboot"]["type"].upper() == "HARD"
    act(Operation.HARD_REBOOT if hard else Operation.REBOOT, request)


def route(
    row: ActionRow,
    handler: Handler,
    arguments: Schema | Callable[[int], Schema] = _NOTHING,
    status: int = 202,
    load: Load | None = None,
) -> Route:
    def body(version: int) -> Schema:
        return fields.wrapped(row.name, arguments(version) if callable(arguments) else arguments)

    path, rule = "/servers/{server_id}/action", f"os_compute_api:{row.rule}"
    return Route("POST", path, rule, handler, status=status, action=row.name, body=body, load=load)


ROUTES = [
    Route(
        "DELETE",
        "/servers/{server_id}",
        "os_compute_api:servers:delete",
        partial(act, Operation.DESTROY),
        status=204,
        load=Load.BATCHED,
    ),
    route(ACTIONS[Operation.REBOOT], reboot, _REBOOT, load=Load.BATCHED),
    *(
        route(row, partial(act, operation), load=Load.BATCHED)
        for operation, row in ACTIONS.items()
        if operation not in _WITH_ARGUMENTS
    ),
]
