"""Server groups and their members."""

from collections.abc import Collection

import sqlalchemy as sa

from hostler.ledger import leases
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


def page(
    db: Reader,
    project_id: str | None,
    skip: int,
    most: int,
    after_id: str = "",
    user_id: str | None = None,
) -> list[Group]:
    """A project's groups, or with None all projects', oldest first."""
    query = _RECORDS.select.where(server_groups.c.id > after_id)
    query = query.order_by(server_groups.c.id).offset(skip).limit(most)
    if project_id is not None:
        query = query.where(server_groups.c.project_id == project_id)
    if user_id is not None:
        query = query.where(server_groups.c.user_id == user_id)
    return _RECORDS.find(db, query)


def count(db: Reader, project_id: str, user_id: str | None = None) -> int:
    query = sa.select(sa.func.count()).where(server_groups.c.project_id == project_id)
    if user_id:
        query = query.where(server_groups.c.user_id == user_id)
    total: int = db.execute(query).scalar_one()
    return total


def delete(tx: Transaction, group_id: str) -> None:
    """Its members live on, in no group."""
    tx.execute(servers.update().where(servers.c.group_id == group_id).values(group_id=None))
    leases.leave_group(tx, group_id)
    tx.execute(server_groups.delete().where(server_groups.c.id == group_id))
