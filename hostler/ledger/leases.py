"""Leases: their rows, and their servers."""

from collections.abc import Collection

import sqlalchemy as sa

from hostler.ledger import bulk
from hostler.ledger import servers as server_rows
from hostler.ledger.rows import Records, among, rows_for
from hostler.ledger.schema import leases, servers
from hostler.ledger.session import Reader, Transaction
from hostler.model.leases import Lease
from hostler.model.servers import Server, State

RECORDS = Records(leases, Lease)

_PROGRESS = ("id", "count", *Lease.__struct_fields__[Lease.__struct_fields__.index("state") :])
_SERVERS = server_rows.RECORDS.select.where(among(servers.c.reservation_id))
_CURRENT = RECORDS.select.where(
    sa.or_(leases.c.closed_at.is_(None), leases.c.closed_at >= sa.bindparam("since"))
)


def add(tx: Transaction, new: Collection[Lease]) -> None:
    RECORDS.insert(tx, new)
    tx.touch_leases(lease.id for lease in new)


def get_many(db: Reader, ids: Collection[str]) -> dict[str, Lease]:
    return RECORDS.by_id(db, ids)


def current(db: Reader, closed_since: float) -> list[Lease]:
    """Those that are open, or closed so lately that their guests may still be going."""
    return RECORDS.find(db, _CURRENT, since=closed_since)


def save_progress(tx: Transaction, changed: Collection[Lease]) -> None:
    rows = [{name: getattr(lease, name) for name in _PROGRESS} for lease in changed]
    bulk.update(tx, leases, "id", rows)
    tx.touch_leases(lease.id for lease in changed)


def servers_of(db: Reader, some: Collection[Lease]) -> dict[str, list[Server]]:
    """By lease, those that are not deleted, in the order of their launch."""
    found: dict[str, list[Server]] = {lease.id: [] for lease in some}
    rows = rows_for(db, _SERVERS, [lease.reservation_id for lease in some])
    for server in sorted(server_rows.RECORDS.values(rows), key=lambda s: s.launch_index):
        if server.state is not State.DELETED and server.lease_id in found:
            found[server.lease_id].append(server)
    return found
