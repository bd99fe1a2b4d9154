"""Listing users, projects and grants, a few rows at a time."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from hostler.ledger.engine.rows import Records, among, rows_for
from hostler.ledger.schema import projects, role_assignments, users
from hostler.ledger.session import Reader
from hostler.model.identity import Grant, Project, User

from hostler.ledger.identity import _USERS, _PROJECTS, _GRANTS, _granted


def users_after(
    db: Reader, after: str, most: int, *, in_project: str | None = None, **equal: Any
) -> list[User]:
    """By name, from the one after that name."""
    query = _USERS.select.filter_by(**equal).where(users.c.name > after)
    if in_project is not None:
        members = sa.select(_granted.user_id).where(_granted.project_id == in_project)
        query = query.where(users.c.id.in_(members))
    return _USERS.find(db, query.order_by(users.c.name).limit(most))


def projects_after(
    db: Reader, after: str, most: int, *, of_user: str | None = None, **equal: Any
) -> list[Project]:
    """By name, from the one after that name."""
    query = _PROJECTS.select.filter_by(**equal).where(projects.c.name > after)
    if of_user is not None:
        joined = sa.select(_granted.project_id).where(_granted.user_id == of_user)
        query = query.where(projects.c.id.in_(joined))
    return _PROJECTS.find(db, query.order_by(projects.c.name).limit(most))


def grants_after(db: Reader, after: tuple[str, str], most: int, **equal: str) -> list[Grant]:
    """All the grants of the next `most` pairs of a project and a user."""
    key = _granted.project_id, _granted.user_id
    beyond = sa.tuple_(*key) > after
    pairs = sa.select(*key).filter_by(**equal).where(beyond).distinct()
    if not (found := db.execute(pairs.order_by(*key).limit(most)).all()):
        return []
    query = _GRANTS.select.filter_by(**equal).where(beyond, sa.tuple_(*key) <= tuple(found[-1]))
    return _GRANTS.find(db, query.order_by(*key, _granted.role))


def names_in(db: Reader, grants: Collection[Grant]) -> dict[str, str]:
    """Of their users and projects, by id."""
    names: dict[str, str] = {}
    for table, ids in (
        (users, {grant.user_id for grant in grants}),
        (projects, {grant.project_id for grant in grants}),
    ):
        query = sa.select(table.c.id, table.c.name).where(among(table.c.id))
        names |= {row.id: row.name for row in rows_for(db, query, ids)}
    return names
