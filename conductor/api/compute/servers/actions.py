"""A server's actions. Most follow from a row in `conductor.lifecycle.actions`."""

from collections.abc import Callable
from functools import partial

from conductor.api.compute.servers import labels, views
from conductor.api.compute.servers.diagnostics import reading_from_host
from conductor.api.framework import fields
from conductor.api.framework.fields import Schema
from conductor.api.framework.limiter import Load, only_waits
from conductor.api.framework.routes import Handler, Json, Reply, Request, Route, action
from conductor.lifecycle.actions import ACTIONS, CONFIRM, MOVES, REVERT, ActionRow
from conductor.moves import operations as moves
from conductor.policy import ADMIN, MANAGER, MEMBER, bound_by, define, family
from conductor.servers import operations as servers
from conductor.servers import queries
from hostler.model.errors import Conflict, bad_field
from hostler.model.guests import Operation
from hostler.model.moves import MoveKind, MoveRequest
from hostler.model.servers import Server

_ALL_LINES = -1
_REBOOT = fields.wrapped("type", fields.choice("HARD", "Hard", "hard", "SOFT", "Soft", "soft"))
_RESCUE = fields.nullable(
    fields.record({"adminPass": labels.ADMIN_PASS, "rescue_image_ref": fields.UUID})
)
_RESET = fields.wrapped("state", fields.choice("active", "error"))
_WITH_ARGUMENTS = (Operation.REBOOT, Operation.HARD_REBOOT, Operation.REBUILD, Operation.RESCUE)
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
    password, sealed = labels.admin_pass(request, given)
    rebuilt = servers.rebuild(request, server_id, image_id, edit, config_drive, sealed)
    body = views.shown(request, rebuilt, extended=request.version >= 75)
    body["server"]["adminPass"] = password
    if request.version >= 54:
        body["server"]["key_name"] = rebuilt.server.key_name
    if request.version >= 57:
        body["server"]["user_data"] = views.encoded(rebuilt.user_data)
        body["server"].pop(views.USER_DATA, None)
    return Reply(body, {"Location": body["server"]["links"][0]["href"]})


def restore(request: Request, server_id: str) -> None:
    server = queries.get(request, server_id)
    raise Conflict(f"Cannot restore server {server.id}: it is not deleted, and a delete is final.")


def rescue(request: Request, server_id: str) -> Json:
    given = request.body["rescue"] or {}
    password, sealed = labels.admin_pass(request, given)
    servers.rescue(request, server_id, given.get("rescue_image_ref", "").lower(), sealed)
    return {"adminPass": password}


def reset_state(request: Request, server_id: str) -> None:
    server, state = queries.get(request, server_id), request.body["os-resetState"]["state"]
    request.manager.servers.reset_state(request.caller, server.id, to_error=state == "error")


def lock(request: Request, server_id: str) -> None:
    servers.lock(request, server_id, (request.body["lock"] or {}).get("locked_reason"))


def show_console(request: Request, server_id: str) -> Json:
    server = queries.get(request, server_id)
    length = (request.body["os-getConsoleOutput"] or {}).get("length")
    with reading_from_host(request, server, "console"):
        output = request.manager.servers.console_log(server)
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
        "adminPass": labels.ADMIN_PASS,
        "preserve_ephemeral": fields.only_false("a rebuild replaces every disk"),
        "key_name": fields.since(54, fields.nullable(fields.NAME)),
        "user_data": fields.since(57, fields.nullable(labels.USER_DATA)),
        "trusted_image_certificates": fields.since(
            63, {"type": "null", "description": no_signatures}
        ),
    }
    return fields.record(given, ["imageRef"], labels.UNSUPPORTED)


def migrate(request: Request, server_id: str) -> None:
    server = queries.get(request, server_id)
    host = _host(request, server, request.body["migrate"])
    _move(request, server, MoveRequest(kind=MoveKind.COLD, host=host))


def resize(request: Request, server_id: str) -> None:
    given, server = request.body["resize"], queries.get(request, server_id)
    flavor_id = str(given["flavorRef"]).rpartition("/")[2]
    auto = given["OS-DCF:diskConfig"] == "AUTO" if "OS-DCF:diskConfig" in given else None
    asked = MoveRequest(kind=MoveKind.RESIZE, flavor_id=flavor_id, auto_disk_config=auto)
    _move(request, server, asked)


def migrate_live(request: Request, server_id: str) -> None:
    given, server = request.body["os-migrateLive"], queries.get(request, server_id)
    may_copy = given["block_migration"] == "auto" or fields.is_true(given["block_migration"])
    host = _host(request, server, given)
    _move(request, server, MoveRequest(kind=MoveKind.LIVE, host=host, shared_only=not may_copy))


def evacuate(request: Request, server_id: str) -> Json | None:
    given = request.body["evacuate"]
    shared = fields.is_true(given.get("onSharedStorage", False))
    server = queries.get(request, server_id)
    # Taken at its word, a mistaken "false" would throw away disks that could be kept.
    if "onSharedStorage" in given and not shared and moves.is_on_shared_storage(request, server):
        raise bad_field("evacuate.onSharedStorage", "true, since other hosts see its disks")
    if "adminPass" in given and (shared or moves.is_on_shared_storage(request, server)):
        raise bad_field("evacuate.adminPass", "left out, since the server keeps its disks")
    # From 2.14 the reply has no body, so nobody would know a generated one.
    wanted = "adminPass" in given or (request.version < 14 and not shared)
    password, sealed = labels.admin_pass(request, given) if wanted else (None, None)
    asked = MoveRequest(
        kind=MoveKind.EVACUATION,
        host=given.get("host"),
        shared_only=shared,
        stay_off=request.version >= 95,
    )
    _move(request, server, asked, sealed)
    return {"adminPass": password} if request.version < 14 else None


def confirm(request: Request, server_id: str) -> None:
    server = queries.get(request, server_id)
    request.manager.moves.confirm(request.caller, server.id, request.is_admin)


def revert(request: Request, server_id: str) -> None:
    server = queries.get(request, server_id)
    request.manager.moves.revert(request.caller, server.id, request.is_admin)


def _host(request: Request, server: Server, given: Json | None) -> str | None:
    host: str | None = (given or {}).get("host")
    if host is not None:
        request.require(f"{request.rule}:host", server.project_id, server.user_id)
    return host


def _move(
    request: Request, server: Server, asked: MoveRequest, admin_pass: str | None = None
) -> None:
    moves.begin(request, server, asked, lambda: only_waits(request.permit), admin_pass)


_HOST = fields.nullable(fields.NAME)
_FORCE = fields.only_false("no move bypasses the placement rules")
_RESIZE = fields.record(
    {
        "flavorRef": fields.text(1, 1024) | {"type": ["string", "integer"]},
        "OS-DCF:diskConfig": fields.choice("AUTO", "MANUAL"),
    },
    ["flavorRef"],
)
_MIGRATE = fields.nullable(fields.record({"host": fields.since(56, _HOST)}))
_EVACUATE = fields.record(
    {
        "host": fields.NAME,
        "onSharedStorage": fields.between(1, 13, fields.BOOLEAN),
        "force": fields.between(29, 67, _FORCE),
        "adminPass": labels.ADMIN_PASS,
    },
    required=["onSharedStorage"],
)


def _migrate_live(version: int) -> Schema:
    or_auto = {"enum": [*fields.BOOLEAN["enum"], "auto"], "description": "true, false or auto"}
    overcommit = fields.only_false("disk_allocation_ratio alone overcommits disks")
    required = {
        "host": _HOST,
        "block_migration": fields.BOOLEAN | (or_auto if version >= 25 else {}),
        "disk_over_commit": fields.between(1, 24, overcommit),
    }
    return fields.record(required | {"force": fields.between(30, 67, _FORCE)}, required)


for _kind in (MoveKind.COLD, MoveKind.LIVE):
    define(f"os_compute_api:{MOVES[_kind].rule}:host", ADMIN)


def route_of(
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
_RESET_RULE = _rule("os-admin-actions:reset_state", ADMIN)
_CONSOLE_RULE = _rule("os-console-output", MEMBER)

ROUTES = [
    Route("DELETE", _ONE, _rule("servers:delete", MEMBER), _delete, status=204, load=Load.BATCHED),
    route_of(ACTIONS[Operation.REBOOT], reboot, _REBOOT, load=Load.BATCHED),
    route_of(ACTIONS[Operation.REBUILD], rebuild, _rebuild_schema),
    route_of(ACTIONS[Operation.RESCUE], rescue, _RESCUE, status=200),
    *(
        route_of(row, partial(act, operation), load=Load.BATCHED)
        for operation, row in ACTIONS.items()
        if operation not in _WITH_ARGUMENTS
    ),
    action(_ONE, "restore", _rule("os-deferred-delete:restore", MEMBER), restore),
    action(_ONE, "os-resetState", _RESET_RULE, reset_state, _RESET, status=202),
    action(_ONE, "lock", _rule("os-lock-server:lock", MEMBER), lock, _LOCK, status=202),
    action(_ONE, "unlock", _rule("os-lock-server:unlock", MEMBER), servers.unlock, status=202),
    action(_ONE, "os-getConsoleOutput", _CONSOLE_RULE, show_console, _CONSOLE, load=Load.BATCHED),
    route_of(MOVES[MoveKind.COLD], migrate, _MIGRATE),
    route_of(MOVES[MoveKind.RESIZE], resize, _RESIZE),
    route_of(CONFIRM, confirm, status=204),
    route_of(REVERT, revert),
    route_of(MOVES[MoveKind.LIVE], migrate_live, _migrate_live),
    route_of(MOVES[MoveKind.EVACUATION], evacuate, _EVACUATE, status=200),
]
