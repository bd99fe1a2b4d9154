"""Requests that move a server along its lifecycle."""

from functools import partial

from conductor.api.compute.servers.lookup import read_named_server
from conductor.api.framework import fields
from conductor.api.framework.limiter import Load
from conductor.api.framework.routes import Handler, Request, Route
from hostler.model.guests import Operation

_NOTHING = fields.nullable(fields.record({}))
_REBOOT = fields.wrapped("type", fields.choice("HARD", "Hard", "hard", "SOFT", "Soft", "soft"))


def act(verb: Operation, call: Request) -> None:
    call.operations.servers.act(call.caller, read_named_server(call).id, verb, call.is_admin)


def reboot(call: Request) -> None:
    act(
        Operation.HARD_REBOOT
        if call.body["reboot"]["type"].upper() == "HARD"
        else Operation.REBOOT,
        call,
    )


def _action(name: str, rule: str, handler: Handler, arguments: fields.Schema = _NOTHING) -> Route:
    body = fields.wrapped(name, arguments)
    path = "/servers/{server_id}/action"
    return Route(
        "POST",
        path,
        f"os_compute_api:{rule}",
        handler,
        status=202,
        action=name,
        body=body,
        load=Load.BATCHED,
    )


_delete = partial(act, Operation.DESTROY)
ROUTES = [
    Route(
        "DELETE",
        "/servers/{server_id}",
        "os_compute_api:servers:delete",
        _delete,
        status=204,
        load=Load.BATCHED,
    ),
    _action("forceDelete", "os-deferred-delete:force", _delete),
    _action("os-start", "servers:start", partial(act, Operation.START)),
    _action("os-stop", "servers:stop", partial(act, Operation.STOP)),
    _action("reboot", "servers:reboot", reboot, _REBOOT),
]
