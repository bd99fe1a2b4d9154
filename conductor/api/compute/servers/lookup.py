"""Finding the server that a path names."""

from conductor.api.framework.routes import Request
from conductor.lifecycle.actions import check_unlocked
from hostler.ledger import servers
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import NotFound
from hostler.model.servers import Server, State

SHOW_RULE = "os_compute_api:servers:show"


def named_server(
    request: Request, db: Reader, even_deleted: bool = False, even_locked: bool = False
) -> Server:
    """A server that the caller may not see is as if it did not exist.

    Whoever looks in a transaction means to change the server, so its lock is enforced here.
    """
    server_id = request.path["server_id"].lower()
    server = servers.get_many(db, [server_id]).get(server_id)
    if (
        server is None
        or (server.state is State.DELETED and not even_deleted)
        or not request.may(SHOW_RULE, server.project_id, server.user_id)
    ):
        raise NotFound(f"Instance {request.path['server_id']} could not be found.")
    request.require(request.rule, server.project_id, server.user_id)
    if isinstance(db, Transaction) and not even_locked:
        check_unlocked(server, request.is_admin)
    return server


def read_named_server(request: Request) -> Server:
    with request.ledger.read() as db:
        return named_server(request, db)
