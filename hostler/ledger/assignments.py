"""Who has which role in which project, whether it was given to the user or to a group."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from hostler.ledger import schema
from hostler.ledger.columns import Id
from hostler.ledger.session import Reader
from hostler.model.identity import ROLES, Assignment, with_implied

_own, _shared = schema.role_assignments.c, schema.user_group_assignments.c
_member = schema.user_group_members.c
_USER, _PROJECT = sa.bindparam("user", type_=Id), sa.bindparam("project", type_=Id)
_NO_MEMBERSHIP = sa.literal_column("0", sa.BigInteger).label("membership_id")
_OF_USERS = sa.select(
    _own.project_id,
    _own.user_id.label("holder_id"),
    _own.role,
    sa.literal_column("''", sa.String).label("group_id"),
    _own.id.label("grant_id"),
    _NO_MEMBERSHIP,
)
_OF_GROUPS = sa.select(
    *_shared["project_id", "group_id", "role"],
    _shared.group_id.label("given_to"),
    _shared.id,
    _NO_MEMBERSHIP,
)
_OF_MEMBERS = sa.select(
    _shared.project_id, _member.user_id, *_shared["role", "group_id", "id"], _member.id
).join_from(
    schema.user_group_assignments, schema.user_group_members, _member.group_id == _shared.group_id
)

GIVEN = sa.union_all(_OF_USERS, _OF_GROUPS).subquery("given")
EFFECTIVE = sa.union_all(_OF_USERS, _OF_MEMBERS).subquery("effective")  # its holders are users

OF_ONE_USER: "sa.CompoundSelect[*tuple[Any, ...]]" = sa.union_all(
    _OF_USERS.where(_own.user_id == _USER, _own.project_id == _PROJECT),
    _OF_MEMBERS.where(_member.user_id == _USER, _shared.project_id == _PROJECT),
)


def of_user(db: Reader, user_id: str, project_id: str) -> list[Assignment]:
    rows = db.execute(OF_ONE_USER, {"user": user_id, "project": project_id})
    return [Assignment(*row) for row in rows]


def has_role(
    user_id: sa.ColumnElement[str], project_id: sa.ColumnElement[str], role: str
) -> sa.ColumnElement[bool]:
    """A condition on another table's rows. A role that includes this one counts too."""
    enough = sorted(each for each in {role, *ROLES} if role in with_implied([each]))
    own = _OF_USERS.where(_own.user_id == user_id, _own.project_id == project_id)
    shared = _OF_MEMBERS.where(_member.user_id == user_id, _shared.project_id == project_id)
    return (
        own.where(_own.role.in_(enough)).exists() | shared.where(_shared.role.in_(enough)).exists()
    )


def find(db: Reader, source: sa.Subquery, **equal: str) -> list[Assignment]:
    """`source` is `GIVEN` or `EFFECTIVE`."""
    return [Assignment(*row) for row in db.execute(sa.select(source).filter_by(**equal))]


def page(
    db: Reader, source: sa.Subquery, after: tuple[str, str], most: int, **equal: str
) -> list[Assignment]:
    """All those of the next `most` pairs of a project and a holder."""
    key = source.c.project_id, source.c.holder_id
    beyond = sa.tuple_(*key) > after
    pairs = sa.select(*key).filter_by(**equal).where(beyond).distinct()
    if not (found := db.execute(pairs.order_by(*key).limit(most)).all()):
        return []
    query = sa.select(source).filter_by(**equal).where(beyond, sa.tuple_(*key) <= tuple(found[-1]))
    return [Assignment(*row) for row in db.execute(query.order_by(*key))]


def one_for_each_role(held: Collection[Assignment]) -> list[Assignment]:
    """Of one holder in one project, by role. What was given to the user comes before a group's."""
    last_is_best = sorted(held, key=lambda each: each.group_id, reverse=True)
    return sorted({each.role: each for each in last_is_best}.values())


def any_user_has_more_roles(db: Reader, most: int, **equal: str) -> bool:
    pair = EFFECTIVE.c.holder_id, EFFECTIVE.c.project_id
    query = sa.select(*pair).filter_by(**equal).group_by(*pair)
    crowded = query.having(sa.func.count(EFFECTIVE.c.role.distinct()) > most)
    return db.execute(crowded.limit(1)).first() is not None
