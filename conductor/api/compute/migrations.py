"""The list of all moves, and each server's live migration that is under way."""

from conductor.api.framework import paging, wire
from conductor.api.framework.query import check_choice
from conductor.api.framework.routes import Json, Request, Route, action
from conductor.moves import operations as moves
from conductor.policy import ADMIN, MANAGER, define, family
from hostler.model.errors import NotFound
from hostler.model.moves import MoveKind, MoveStatus
from hostler.model.searches import MoveSearch
from hostler.model.servers import Move, Server

_rule = family("os_compute_api:servers:migrations")
_LIST_RULE = define("os_compute_api:os-migrations:index", MANAGER)
_ALL_PROJECTS_RULE = define(f"{_LIST_RULE}:all_projects", ADMIN)
_LIST_HOST_RULE = define(f"{_LIST_RULE}:host", ADMIN)
_HOST_RULE = _rule("index:host", ADMIN)
# Agents do not report how far a migration has come.
_PROGRESS = dict.fromkeys(
    f"{what}_{part}_bytes"
    for what in ("memory", "disk")
    for part in ("total", "processed", "remaining")
)


def index(request: Request) -> Json:
    query = request.query
    if "host" in query or "source_compute" in query:
        request.require(_LIST_HOST_RULE)
    found = moves.search(request, _search(request), query.text("marker"))
    # No move is hidden, and Nova has statuses that none here has.
    if query.flag("hidden") or query.text("status") not in (None, *MoveStatus):
        return {"migrations": []}
    entries = ((move.uuid, _listed(request, move)) for move in found)
    return paging.listing(request, "migrations", entries, paged=request.version >= 59)


def _search(request: Request) -> MoveSearch:
    query, only = request.query, _only_project(request)
    since, before = query.period()
    kind, status = query.text("migration_type"), query.text("status") or ""
    check_choice("migration_type", kind, tuple(MoveKind))
    server_id = query.text("instance_uuid")
    return MoveSearch(
        server_id=server_id and server_id.lower(),
        project_id=query.text("project_id"),
        server_project_id=only,
        user_id=query.text("user_id"),
        kind=MoveKind(kind) if kind else None,
        status=MoveStatus(status) if status in tuple(MoveStatus) else None,
        source=query.text("source_compute"),
        host=query.text("host"),
        changed_since=since,
        changed_before=before,
        limit=paging.page_size(request),
    )


def _only_project(request: Request) -> str | None:
    """That of the servers counts, since an admin of any project moves those of all."""
    asked, own = request.query.text("project_id"), request.caller.project_id
    if asked not in (None, own):
        request.require(_ALL_PROJECTS_RULE)
    return None if request.may(_ALL_PROJECTS_RULE) else own


def of_server(request: Request, server_id: str) -> Json:
    server, found = moves.live_migrations(request, server_id)
    return {"migrations": [_shown(request, server, move) for move in found]}


def show(request: Request, server_id: str, migration_id: str) -> Json:
    server, move = moves.get(request, server_id, migration_id)
    if not moves.is_live_now(move):
        raise NotFound(f"Migration {move.id} is not a live migration that is under way.")
    return {"migration": _shown(request, server, move)}


def _listed(request: Request, move: Move) -> Json:
    body = _core(request, move, request.may(_LIST_HOST_RULE)) | {
        "instance_uuid": move.server_id,
        # These are the numbers of Nova's rows, which no route takes.
        "old_instance_type_id": None,
        "new_instance_type_id": None,
    }
    if request.version >= 23:
        body["migration_type"] = move.request.kind
        if moves.is_live_now(move):
            links = wire.links(request, f"servers/{move.server_id}/migrations", str(move.id))
            body["links"] = links
    return body


def _shown(request: Request, server: Server, move: Move) -> Json:
    with_hosts = request.may(_HOST_RULE, server.project_id, server.user_id)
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


_FILTERS = ("hidden", "host", "instance_uuid", "source_compute", "status", "migration_type")
_QUERY = {
    **dict.fromkeys(_FILTERS, 1),
    "marker": 1,  # even before 2.59, a very long list links to its next part
    "limit": 59,
    "changes-since": 59,
    "changes-before": 66,
    "user_id": 80,
    "project_id": 80,
}
_PATH = "/servers/{server_id}/migrations"
_ONE = _PATH + "/{migration_id}"
_NULL = {"type": "null"}
_FORCE_RULE = _rule("force_complete", MANAGER)

ROUTES = [
    Route("GET", "/os-migrations", _LIST_RULE, index, query=_QUERY),
    Route("GET", _PATH, _rule("index", MANAGER), of_server, since=23),
    Route("GET", _ONE, _rule("show", ADMIN), show, since=23),
    Route("DELETE", _ONE, _rule("delete", MANAGER), moves.abort, status=202, since=24),
    action(_ONE, "force_complete", _FORCE_RULE, moves.force_complete, _NULL, status=202, since=22),
]
