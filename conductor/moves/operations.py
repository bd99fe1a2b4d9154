"""Finding moves for a caller, and beginning, aborting or forcing one."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from conductor.context import Context, find_marker, read, walk
from conductor.servers.queries import find
from conductor.tasks.placement import PLACEMENT_SECONDS, refusal
from hostler.ledger import hosts, moves
from hostler.ledger.session import Reader
from hostler.model.errors import Conflict, Invalid, NotFound
from hostler.model.moves import MoveKind, MoveRequest, MoveStatus
from hostler.model.searches import MoveSearch
from hostler.model.servers import Move, Server

_UNDER_WAY = (MoveStatus.ACCEPTED, MoveStatus.PREPARING, MoveStatus.RUNNING)


def begin(
    context: Context,
    server: Server,
    request: MoveRequest,
    on_begun: Callable[[], None],
    admin_pass: str | None = None,
) -> None:
    """A refused move leaves the server as it was, so a client that only polls would miss it."""
    service = context.manager.moves
    move = service.begin(context.caller, server.id, request, context.is_admin, admin_pass)
    on_begun()
    move = service.await_placement(server.id, move.uuid, PLACEMENT_SECONDS)
    if move.status is MoveStatus.ERROR and move.destination is None and move.fault:
        raise refusal(move.fault.message, server.id, context.is_admin)


def search(context: Context, wanted: MoveSearch, marker: str | None) -> Iterator[Move]:
    def visible(db: Reader, uuid: str) -> Move | None:
        move = moves.get_many(db, [uuid]).get(uuid)
        return move if move and wanted.server_project_id in (None, move.project_id) else None

    def read_page(db: Reader, last: Move | None, most: int) -> list[Move]:
        return moves.find(db, replace(wanted, older_than=last.id if last else None, limit=most))

    return walk(context, read_page, find_marker(context, marker, visible))


def live_migrations(context: Context, server_id: str) -> tuple[Server, list[Move]]:
    with read(context) as db:
        server = find(context, db, server_id)
        found = moves.get_many(db, [server.move.uuid] if server.move else []).values()
    return server, [move for move in found if is_live_now(move)]


def get(context: Context, server_id: str, name: str) -> tuple[Server, Move]:
    """By number or by UUID."""
    number = int(name) if name.isascii() and name.isdigit() and len(name) < 10 else None
    with read(context) as db:
        server = find(context, db, server_id)
        uuid = name.lower() if number is None else None
        found = moves.find(db, MoveSearch(server_id=server.id, id=number, uuid=uuid, limit=1))
    if not found:
        raise NotFound(f"Migration {name} of instance {server.id} could not be found.")
    return server, found[0]


def abort(context: Context, server_id: str, migration_id: str) -> None:
    server, move = get(context, server_id, migration_id)
    if move.kind is not MoveKind.LIVE:
        raise Invalid(f"Migration {move.id} is not a live migration, and cannot be aborted.")
    if not is_live_now(move):
        raise Conflict(f"Migration {move.id} cannot be aborted: its status is {move.status}.")
    context.require(context.rule, move.caller.project_id, server.user_id)  # it may be a drain's
    context.manager.moves.abort(context.caller, server.id, move.uuid)


def force_complete(context: Context, server_id: str, migration_id: str) -> None:
    server, move = get(context, server_id, migration_id)
    context.manager.moves.force(context.caller, server.id, move.uuid, context.is_admin)


def is_live_now(move: Move) -> bool:
    return move.kind is MoveKind.LIVE and move.status in _UNDER_WAY


def is_on_shared_storage(context: Context, server: Server) -> bool:
    with read(context) as db:
        storage = {host.name: host.inventory.storage for host in hosts.get_all(db)}
    own = storage.pop(server.host or "", None)
    return own is not None and own in storage.values()
