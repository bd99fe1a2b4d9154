"""What an owner may change on a server at any time. Of its lifecycle, only a resize writes here."""

from collections.abc import Collection, Iterable

import sqlalchemy as sa

from hostler.ledger.engine.rows import among, rows_for
from hostler.ledger.schema import server_tags, servers
from hostler.ledger.servers import add_tags
from hostler.ledger.session import Reader, Transaction
from hostler.model.servers import Locker, Server

_TAGS = sa.select(server_tags).where(among(server_tags.c.server_id))
_UPDATE = servers.update().where(servers.c.id == sa.bindparam("server_id"))


def save(tx: Transaction, server: Server) -> None:
    """Store the server's name, host name and labels."""
    row = {"name": server.name, "hostname": server.hostname, "labels": server.labels}
    tx.execute(_UPDATE, row | {"server_id": server.id, "updated_at": tx.now})


def set_lock(tx: Transaction, server_id: str, by: Locker | None, reason: str | None) -> None:
    row = {"locked_by": by, "locked_reason": reason}
    tx.execute(_UPDATE, row | {"server_id": server_id, "updated_at": tx.now})


def tags_of(db: Reader, server_ids: Collection[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {server_id: [] for server_id in server_ids}
    for server_id, tag in rows_for(db, _TAGS, server_ids):
        found[server_id].append(tag)
    return {server_id: sorted(tags) for server_id, tags in found.items()}


def set_tags(tx: Transaction, server_id: str, tags: Iterable[str]) -> None:
    tx.execute(server_tags.delete().where(server_tags.c.server_id == server_id))
    add_tags(tx, [(server_id, tag) for tag in set(tags)])
    tx.execute(_UPDATE, {"server_id": server_id, "updated_at": tx.now})
