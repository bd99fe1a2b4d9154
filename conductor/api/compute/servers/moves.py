"""The actions that move a server, and those that settle a cold move."""

from conductor.api.compute.servers.actions import route
from conductor.api.framework import fields
from conductor.api.framework.fields import Schema
from conductor.api.framework.limiter import only_waits
from conductor.api.framework.routes import Json, Request
from conductor.lifecycle.actions import CONFIRM, MOVES, REVERT
from conductor.moves import operations as moves
from conductor.policy import ADMIN, define
from conductor.servers import queries
from hostler.model.errors import bad_field
from hostler.model.moves import MoveKind, MoveRequest
from hostler.model.servers import Server


def migrate(request: Request, server_id: str) -> None:
    server = queries.get(request, server_id)
    host = _host(request, server, request.body["migrate"])
    _move(request, server, MoveRequest(kind=MoveKind.COLD, host=host))


def resize(request: Request, server_id: str) -> None:
    given, server = request.body["resize"], queries.get(request, server_id)
    flavor_id = str(given["flavorRef"]).rpartition("/")[2]
    auto = given["OS-DCF:diskConfig"] == "AUTO" if "OS-DCF:diskConfig" in given else None
    wanted = MoveRequest(kind=MoveKind.RESIZE, flavor_id=flavor_id, auto_disk_config=auto)
    _move(request, server, wanted)


def migrate_live(request: Request, server_id: str) -> None:
    given, server = request.body["os-migrateLive"], queries.get(request, server_id)
    may_copy = given["block_migration"] == "auto" or fields.is_true(given["block_migration"])
    host = _host(request, server, given)
    _move(request, server, MoveRequest(kind=MoveKind.LIVE, host=host, shared_only=not may_copy))


def evacuate(request: Request, server_id: str) -> None:
    given = request.body["evacuate"]
    shared = fields.is_true(given.get("onSharedStorage", False))
    server = queries.get(request, server_id)
    # Taken at its word, a mistaken "false" would throw away disks that could be kept.
    if "onSharedStorage" in given and not shared and moves.is_on_shared_storage(request, server):
        raise bad_field("evacuate.onSharedStorage", "true, since other hosts see its disks")
    wanted = MoveRequest(
        kind=MoveKind.EVACUATION,
        host=given.get("host"),
        shared_only=shared,
        stay_off=request.version >= 95,
    )
    _move(request, server, wanted)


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


def _move(request: Request, server: Server, wanted: MoveRequest) -> None:
    moves.begin(request, server, wanted, on_begun=lambda: only_waits(request.permit))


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
    },
    required=["onSharedStorage"],
    unsupported={"adminPass": "guest passwords"},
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

ROUTES = [
    route(MOVES[MoveKind.COLD], migrate, _MIGRATE),
    route(MOVES[MoveKind.RESIZE], resize, _RESIZE),
    route(CONFIRM, confirm, status=204),
    route(REVERT, revert),
    route(MOVES[MoveKind.LIVE], migrate_live, _migrate_live),
    route(MOVES[MoveKind.EVACUATION], evacuate, _EVACUATE, status=200),
]
