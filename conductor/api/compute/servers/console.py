"""A server's console log."""

import logging

from conductor.api.compute.servers.lookup import read_named_server
from conductor.api.framework import fields
from conductor.api.framework.faults import HttpError
from conductor.api.framework.limiter import Load
from conductor.api.framework.routes import Json, Request, Route
from hostler.rpc.bus import NoReply, RemoteFailure
from hostler.runtime.text import one_line

LOG = logging.getLogger(__name__)

_ACTION = "os-getConsoleOutput"
_ALL_LINES = -1


def show(request: Request) -> Json:
    server, length = read_named_server(request), (request.body[_ACTION] or {}).get("length")
    try:
        output = request.operations.servers.console_log(server)
    except (NoReply, RemoteFailure) as error:
        request_id = request.caller.request_id
        LOG.warning("%s could not read a console: %s", request_id, one_line(str(error)))
        cause = "did not answer" if isinstance(error, NoReply) else "could not read it"
        raise HttpError(
            503,
            f"Cannot read the console of server {server.id}: its host {cause}. "
            f"The log has more under {request_id}.",
        ) from None
    return {"output": _last_lines(output, _ALL_LINES if length is None else int(length))}


def _last_lines(output: str, count: int) -> str:
    if count == _ALL_LINES:
        return output
    return "\n".join(output.removesuffix("\n").split("\n")[-count:]) if count else ""


_ARGUMENTS = fields.record({"length": fields.nullable(fields.integer(_ALL_LINES))})
ROUTES = [
    Route(
        "POST",
        "/servers/{server_id}/action",
        "os_compute_api:os-console-output",
        show,
        action=_ACTION,
        load=Load.BATCHED,
        body=fields.wrapped(_ACTION, fields.nullable(_ARGUMENTS)),
    )
]
