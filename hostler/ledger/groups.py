"""Server groups and their members."""

from collections.abc import Collection

import sqlalchemy as sa

from hostler.ledger.rows import Records, among, rows_for
from hostler.ledger.schema import server_groups, servers
from hostler.ledger.session import Reader, Transaction
from hostler.model.groups import Group

_RECORDS = Records(server_groups, Group)
_MEMBERS = sa.select(servers.c.group_id, servers.c.id).where(among(servers.c.group_id))


def add(tx: Transaction, group: Group) -> None:
    _RECORDS.insert(tx, [group])


def get_many(db: Reader, ids: Collection[str]) -> dict[str, Group]:
    return _RECORDS.by_id(db, ids)


def members(db: Reader, ids: Collection[str]) -> dict[str, list[str]]:
    """Each group's servers. A server leaves its group when its deletion completes."""
    found: dict[str, list[str]] = {group_id: [] for group_id in ids}
    for group_id, server_id in rows_for(db, _MEMBERS, ids):
        found[group_id].append(server_id)
    return found
