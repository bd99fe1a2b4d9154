"""Locking and unlocking a server."""

from conductor.api.compute.servers.lookup import named_server
from conductor.api.framework import fields
from conductor.api.framework.routes import Request, Route
from hostler.ledger import servers as server_labels
from hostler.ledger.servers import events
from hostler.ledger.session import Transaction
from hostler.model.servers import Action, ActionEvent, Locker, Server

_RULE = "os_compute_api:os-lock-server"


def lock(request: Request) -> None:
    by = Locker.ADMIN if request.is_admin else Locker.OWNER
    with request.ledger.transaction() as tx:
        server = named_server(request, tx, even_locked=True)
        if by is Locker.ADMIN or server.locked_by is not Locker.ADMIN:
            _store(request, tx, server, by, (request.body["lock"] or {}).get("locked_reason"))


def unlock(request: Request) -> None:
    with request.ledger.transaction() as tx:
        server = named_server(request, tx, even_locked=True)
        if server.locked_by is Locker.ADMIN:
            request.require(f"{_RULE}:unlock:unlock_override", server.project_id, server.user_id)
        if server.locked_by is not None:
            _store(request, tx, server, None, None)


def _store(
    request: Request, tx: Transaction, server: Server, by: Locker | None, reason: str | None
) -> None:
    server_labels.set_lock(tx, server.id, by, reason)
    accepted = ActionEvent(
        server_id=server.id,
        request_id=request.caller.request_id,
        started_at=tx.now,
        action=Action.LOCK if by else Action.UNLOCK,
        user_id=request.caller.user_id,
        project_id=request.caller.project_id,
    )
    events.add(tx, [accepted])


def _lock_schema(version: int) -> fields.Schema:
    arguments = fields.record(
        {"locked_reason": fields.text(1)} if version >= 73 else {},
        absent={"locked_reason": "this field before microversion 2.73"},
    )
    return fields.wrapped("lock", fields.nullable(arguments))


_PATH = "/servers/{server_id}/action"
_UNLOCK = fields.wrapped("unlock", fields.nullable(fields.record({})))
ROUTES = [
    Route("POST", _PATH, f"{_RULE}:lock", lock, status=202, action="lock", body=_lock_schema),
    Route("POST", _PATH, f"{_RULE}:unlock", unlock, status=202, action="unlock", body=_UNLOCK),
]
