"""The sealed passwords of servers that are not yet built. `states` drops each once it is spent."""

from collections.abc import Iterable

import sqlalchemy as sa

from hostler.ledger.schema import servers
from hostler.ledger.session import Reader, Transaction
from hostler.model.servers import State

_OF_UNBUILT = sa.select(servers.c.id, servers.c.admin_pass).where(
    servers.c.state == State.BUILDING, servers.c.admin_pass.is_not(None)
)
_EXCHANGE = servers.update().where(
    servers.c.id == sa.bindparam("server_id"), servers.c.admin_pass == sa.bindparam("old")
)


def of_unbuilt(db: Reader) -> list[tuple[str, str]]:
    return [(server_id, sealed) for server_id, sealed in db.execute(_OF_UNBUILT)]


def exchange(tx: Transaction, changes: Iterable[tuple[str, str, str | None]]) -> None:
    """Takes a server's id, its old text and its new. One that was dropped meanwhile stays so."""
    rows = [{"server_id": id_, "old": old, "admin_pass": new} for id_, old, new in changes]
    tx.execute_many(_EXCHANGE, rows)
