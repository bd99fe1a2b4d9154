"""A server's actions, other than moves. Most follow from a row in `conductor.lifecycle.actions`."""

import logging
from collections.abc import Callable
from functools import partial

from conductor.api.compute.servers import labels, views
from conductor.api.framework import fields
from conductor.api.framework.faults import HttpError
from conductor.api.framework.fields import Schema
from conductor.api.framework.limiter import Load
from conductor.api.framework.routes import Handler, Json, Reply, Request, Route, action
from conductor.lifecycle.actions import ACTIONS, ActionRow
from conductor.policy import ADMIN, MANAGER, MEMBER, bound_by, family
from conductor.servers import operations as servers
from conductor.servers import queries
from hostler.model.guests import Operation
from hostler.rpc.bus import NoReply, RemoteFailure
from hostler.runtime.text import one_line

LOG = logging.getLogger(__name__)
_ALL_LINES = -1
_REBOOT = fields.wrapped("type", fields.choice("HARD", "Hard", "hard", "SOFT", "Soft", "soft"))
_WITH_ARGUMENTS = (Operation.REBOOT, Operation.HARD_REBOOT, Operation.REBUILD)
_CONSOLE = fields.nullable(fields.record({"length": fields.nullable(fields.integer(_ALL_LINES))}))
_LOCK = fields.nullable(fields.record({"locked_reason": fields.since(73, fields.text(1))}))


def act(operation: Operation, request: Request, server_id: str) -> None:
    server = queries.get(request, server_id)
    request.manager.servers.act(request.caller, server.id, operation, request.is_admin)


def reboot(request: Request, server_id: str) -> None:
    hard = request.body["reboot"]["type"].upper() == "HARD"
    act(Operation.HARD_REBOOT if hard else Operation.REBOOT, request, server_id)


def rebuild(request: Request, server_id: str) -> Reply:
    given = request.body["rebuild"]
    config_drive = {"key_name": given["key_name"]} if "key_name" in given else {}
    if "user_data" in given:
        config_drive["user_data"] = labels.decoded(given["user_data"], "rebuild.user_data")
    image_id, edit = given["imageRef"].lower(), labels.edit_of(given)
    rebuilt = servers.rebuild(request, server_id, image_id, edit, config_drive)
    body = views.shown(request, rebuilt, extended=request.version >= 75)
    if request.version >= 54:
        body["server"]["key_name"] = rebuilt.server.key_name
    if request.version >= 57:
        body["server"]["user_data"] = views.encoded(rebuilt.user_data)
        body["server"].pop(views.USER_DATA, None)
    return Reply(body, {"Location": body["server"]["links"][0]["href"]})


def lock(request: Request, server_id: str) -> None:
    servers.lock(request, server_id, (request.body["lock"] or {}).get("locked_reason"))


def show_console(request: Request, server_id: str) -> Json:
    server = queries.get(request, server_id)
    length = (request.body["os-getConsoleOutput"] or {}).get("length")
    try:
        output = request.manager.servers.console_log(server)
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


def _rebuild_schema(version: int) -> Schema:
    no_signatures = "null, since Hostler does not support image signatures"
    given = labels.editable_fields(version) | {
        "imageRef": fields.UUID,
        "metadata": labels.METADATA,
        "preserve_ephemeral": fields.only_false("a rebuild replaces every disk"),
        "key_name": fields.since(54, fields.nullable(fields.NAME)),
        "user_data": fields.since(57, fields.nullable(labels.USER_DATA)),
        "trusted_image_certificates": fields.since(
            63, {"type": "null", "description": no_signatures}
        ),
    }
    return fields.record(given, ["imageRef"], labels.UNSUPPORTED)


def route(
    row: ActionRow,
    handler: Handler,
    arguments: Schema | Callable[[int], Schema] = fields.NO_ARGUMENTS,
    status: int = 202,
    load: Load | None = None,
) -> Route:
    check = {"member": MEMBER, "manager": MANAGER, "admin": ADMIN}[row.role]
    rule = _rule(row.rule, bound_by(check, "servers:delete") if row.destroys_disks else check)
    return action(_ONE, row.name, rule, handler, arguments, status=status, load=load)


_rule = family("os_compute_api")
_ONE = "/servers/{server_id}"
_delete = partial(act, Operation.DESTROY)
_CONSOLE_RULE = _rule("os-console-output", MEMBER)

ROUTES = [
    Route("DELETE", _ONE, _rule("servers:delete", MEMBER), _delete, status=204, load=Load.BATCHED),
    route(ACTIONS[Operation.REBOOT], reboot, _REBOOT, load=Load.BATCHED),
    route(ACTIONS[Operation.REBUILD], rebuild, _rebuild_schema),
    *(
        route(row, partial(act, operation), load=Load.BATCHED)
        for operation, row in ACTIONS.items()
        if operation not in _WITH_ARGUMENTS
    ),
    action(_ONE, "lock", _rule("os-lock-server:lock", MEMBER), lock, _LOCK, status=202),
    action(_ONE, "unlock", _rule("os-lock-server:unlock", MEMBER), servers.unlock, status=202),
    action(_ONE, "os-getConsoleOutput", _CONSOLE_RULE, show_console, _CONSOLE, load=Load.BATCHED),
]
