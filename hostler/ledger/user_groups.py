"""Groups of users, their members, and the roles that were given to them."""

import secrets
from typing import Any

import sqlalchemy as sa

from hostler.ledger.records import Records
from hostler.ledger.schema import user_group_assignments, user_group_members, user_groups
from hostler.ledger.session import Reader, Transaction
from hostler.model.identity import UserGroup

_GROUPS = Records(user_groups, UserGroup)

add, save = _GROUPS.add, _GROUPS.save


def find(
    db: Reader,
    after: str | None = None,
    most: int | None = None,
    /,
    *,
    of_user: str | None = None,
    in_project: str | None = None,
    **equal: Any,
) -> list[UserGroup]:
    """Those whose fields have the given values, by name, from the one after that name."""
    links = (
        (user_group_members.c.user_id, of_user),
        (user_group_assignments.c.project_id, in_project),
    )
    linked = [
        user_groups.c.id.in_(sa.select(column.table.c.group_id).where(column == wanted))
        for column, wanted in links
        if wanted is not None
    ]
    return _GROUPS.page(db, *linked, by="name", after=after, most=most, **equal)


def delete(tx: Transaction, group_id: str) -> None:
    """Call it once its grants are removed."""
    tx.delete(user_group_members, group_id=group_id)
    tx.delete(user_groups, id=group_id)


def count_members(db: Reader, **equal: str) -> int:
    return db.count(user_group_members, **equal)


def add_member(tx: Transaction, group_id: str, user_id: str) -> None:
    _add_once(tx, user_group_members, group_id=group_id, user_id=user_id)


def remove_member(tx: Transaction, group_id: str, user_id: str) -> int:
    return tx.delete(user_group_members, group_id=group_id, user_id=user_id)


def grant(tx: Transaction, group_id: str, project_id: str, role: str) -> None:
    _add_once(tx, user_group_assignments, group_id=group_id, project_id=project_id, role=role)


def remove_grants(tx: Transaction, **equal: str) -> int:
    return tx.delete(user_group_assignments, **equal)


def remove_orphaned_grants(tx: Transaction, project_id: str) -> None:
    is_orphaned = user_group_assignments.c.group_id.not_in(sa.select(user_groups.c.id))
    tx.delete(user_group_assignments, is_orphaned, project_id=project_id)


def _add_once(tx: Transaction, table: sa.Table, **key: str) -> None:
    """The id is new each time, so that adding a row again revives no token."""
    if not tx.exists(table, **key):
        tx.execute(table.insert(), {**key, "id": secrets.randbits(63)})
