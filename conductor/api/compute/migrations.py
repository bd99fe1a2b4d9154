"""The list of all moves, and each server's live migration that is under way."""

from enum import StrEnum
from typing import TypeVar

from msgspec.structs import replace

from conductor.api.compute.servers.filters import period
from conductor.api.compute.servers.lookup import named_server
from conductor.api.framework import faults, fields, paging, wire
from conductor.api.framework.routes import Json, Request, Route
from hostler.ledger import moves
from hostler.ledger.moves import search as move_search
from hostler.ledger.session import Reader
from hostler.model.errors import Conflict, Invalid, NotFound, bad_parameter, unknown_marker
from hostler.model.moves import MoveKind, MoveStatus
from hostler.model.searches import MoveSearch
from hostler.model.servers import Move, Server

E = TypeVar("E", bound=StrEnum)

_LIST_RULE = "os_compute_api:os-migrations:index"
_RULE = "os_compute_api:servers:migrations"
_UNDER_WAY = (MoveStatus.ACCEPTED, MoveStatus.PREPARING, MoveStatus.RUNNING)
# Agents do not report how far a migration has come.
_PROGRESS = dict.fromkeys(
    f"{what}_{part}_bytes"
    for what in ("memory", "disk")
    for part in ("total", "processed", "remaining")
)


def index(request: Request) -> Json:
    query = request.query
    if "host" in query or "source_compute" in query:
        request.require(f"{_LIST_RULE}:host")
    status = query.text("status")
    with request.ledger.read() as db:
        search = _search(request, db)
        # No move is hidden, and Nova has statuses that none here has.
        if query.flag("hidden") or status not in (None, *MoveStatus):
            return {"migrations": []}

        def read(after: Move | None, most: int) -> list[Move]:
            older_than = after.id if after else search.older_than
            return move_search.find(db, replace(search, older_than=older_than, limit=most))

        entries = ((move.uuid, _listed(request, move)) for move in paging.walk(read))
        return paging.listing(request, "migrations", entries, paged=request.version >= 59)


def _search(request: Request, db: Reader) -> MoveSearch:
    query, only = request.query, _only_project(request)
    since, before = period(query)
    kind = _member(MoveKind, query.text("migration_type"))
    if kind is None and "migration_type" in query:
        raise bad_parameter("migration_type", f"one of: {', '.join(MoveKind)}")
    older_than = None
    if (marker := query.text("marker")) is not None:
        marked = moves.get_many(db, [marker]).get(marker)
        if marked is None or only not in (None, marked.project_id):
            raise unknown_marker(marker)
        older_than = marked.id
    server_id = query.text("instance_uuid")
    return MoveSearch(
        server_id=server_id and server_id.lower(),
        project_id=query.text("project_id"),
        server_project_id=only,
        user_id=query.text("user_id"),
        kind=kind,
        status=_member(MoveStatus, query.text("status")),
        source=query.text("source_compute"),
        host=query.text("host"),
        changed_since=since,
        changed_before=before,
        older_than=older_than,
        limit=paging.page_size(request),
    )


def _member(kind: type[E], text: str | None) -> E | None:
    return next((member for member in kind if member == text), None)


def _only_project(request: Request) -> str | None:
    """That of the servers counts, since an admin of any project moves those of all."""
    asked, own = request.query.text("project_id"), request.caller.project_id
    if asked not in (None, own):
        request.require(f"{_LIST_RULE}:all_projects")
    return None if request.may(f"{_LIST_RULE}:all_projects") else own


def of_server(request: Request) -> Json:
    with request.ledger.read() as db:
        server = named_server(request, db)
        found = moves.get_many(db, [server.move.uuid] if server.move else []).values()
    return {"migrations": [_shown(request, server, move) for move in found if _is_live_now(move)]}


def show(request: Request) -> Json:
    server, move = _named_move(request)
    if not _is_live_now(move):
        raise NotFound(f"Migration {move.id} is not a live migration that is under way.")
    return {"migration": _shown(request, server, move)}


def abort(request: Request) -> None:
    server, move = _named_move(request)
    if move.wish.kind is not MoveKind.LIVE:
        raise Invalid(f"Migration {move.id} is not a live migration, and cannot be aborted.")
    if not _is_live_now(move):
        raise Conflict(f"Migration {move.id} cannot be aborted: its status is {move.status}.")
    request.require(request.rule, move.caller.project_id, server.user_id)  # it may be a drain's
    request.operations.moves.abort(request.caller, server.id, move.id)


def force_complete(request: Request) -> None:
    _named_move(request)
    raise faults.not_served("force_complete: a live migration converges, or is aborted")


def _named_move(request: Request) -> tuple[Server, Move]:
    """By number or by UUID."""
    name = request.path["migration_id"]
    number = int(name) if name.isascii() and name.isdigit() and len(name) < 10 else None
    with request.ledger.read() as db:
        server = named_server(request, db)
        uuid = name.lower() if number is None else None
        found = move_search.find(db, MoveSearch(server_id=server.id, id=number, uuid=uuid, limit=1))
    if not found:
        raise NotFound(f"Migration {name} of instance {server.id} could not be found.")
    return server, found[0]


def _is_live_now(move: Move) -> bool:
    return move.wish.kind is MoveKind.LIVE and move.status in _UNDER_WAY


def _listed(request: Request, move: Move) -> Json:
    body = _core(request, move, request.may(f"{_LIST_RULE}:host")) | {
        "instance_uuid": move.server_id,
        # These are the numbers of Nova's rows, which no route takes.
        "old_instance_type_id": None,
        "new_instance_type_id": None,
    }
    if request.version >= 23:
        body["migration_type"] = move.wish.kind
        if _is_live_now(move):
            links = wire.links(request, f"servers/{move.server_id}/migrations", str(move.id))
            body["links"] = links
    return body


def _shown(request: Request, server: Server, move: Move) -> Json:
    with_hosts = request.may(f"{_RULE}:index:host", server.project_id, server.user_id)
    return _core(request, move, with_hosts) | {"server_uuid": move.server_id} | _PROGRESS


def _core(request: Request, move: Move, with_hosts: bool) -> Json:
    source, destination = (move.source, move.destination) if with_hosts else (None, None)
    body: Json = {
        "id": move.id,
        "status": move.status,
        **dict.fromkeys(("source_compute", "source_node"), source),
        **dict.fromkeys(("dest_compute", "dest_node", "dest_host"), destination),
        "created_at": wire.precise_time(move.created_at),
        "updated_at": wire.precise_time(move.updated_at),
    }
    if request.version >= 59:
        body["uuid"] = move.uuid
    if request.version >= 80:
        body |= {"user_id": move.caller.user_id, "project_id": move.caller.project_id}
    return body


def _parameters(version: int) -> list[str]:
    names = ["hidden", "host", "instance_uuid", "source_compute", "status", "migration_type"]
    names.append("marker")  # even before 2.59, a very long list links to its next part
    if version >= 59:
        names += ["limit", "changes-since"]
    if version >= 66:
        names.append("changes-before")
    if version >= 80:
        names += ["user_id", "project_id"]
    return names


_PATH = "/servers/{server_id}/migrations"
_ONE = _PATH + "/{migration_id}"
ROUTES = [
    Route("GET", "/os-migrations", _LIST_RULE, index, query=_parameters),
    Route("GET", _PATH, f"{_RULE}:index", of_server, since=23),
    Route("GET", _ONE, f"{_RULE}:show", show, since=23),
    Route("DELETE", _ONE, f"{_RULE}:delete", abort, status=202, since=24),
    Route(
        "POST",
        f"{_ONE}/action",
        f"{_RULE}:force_complete",
        force_complete,
        since=22,
        action="force_complete",
        body=fields.wrapped("force_complete", {"type": "null"}),
    ),
]
