"""Projects, users and roles, with their logins, revoked tokens and owned resources."""

import secrets
from collections.abc import Collection
from typing import Any, NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from hostler.ledger import quotas, schema
from hostler.ledger.assignments import EFFECTIVE, OF_ONE_USER
from hostler.ledger.records import Records, among, rows_for
from hostler.ledger.schema import (
    login_attempts,
    projects,
    revoked_tokens,
    role_assignments,
    roles,
    user_group_members,
    user_groups,
    users,
)
from hostler.ledger.session import Reader, Transaction
from hostler.model.identity import Assignment, Attempts, Grant, Project, Role, User

_PROJECTS = Records(projects, Project)
_USERS = Records(users, User)
_ROLES = Records(roles, Role)
_GRANTS = Records(role_assignments, Grant)
_ATTEMPTS = Records(login_attempts, Attempts)

add_project, add_user, add_role = _PROJECTS.add, _USERS.add, _ROLES.add
remove_grants = _GRANTS.delete

_REVOKED = sa.select(revoked_tokens.c.audit_id).where(among(revoked_tokens.c.audit_id))
_USER_NAMES = sa.select(users.c.id, users.c.name).where(among(users.c.id))
_GROUP_NAMES = sa.select(user_groups.c.id, user_groups.c.name).where(among(user_groups.c.id))
_PROJECT_NAMES = sa.select(projects.c.id, projects.c.name).where(among(projects.c.id))
_granted, _held = role_assignments.c, EFFECTIVE.c
_theirs = OF_ONE_USER.subquery("theirs")
_ACCOUNT_STATUS = (
    sa.select(users.c.epoch, projects.c.epoch, _theirs)
    .select_from(users)
    .outerjoin(projects, (projects.c.id == sa.bindparam("project")) & projects.c.enabled)
    .outerjoin(_theirs, _theirs.c.project_id == projects.c.id)
    .where(users.c.id == sa.bindparam("user"), users.c.enabled)
)
_AN_ADMIN = (
    sa.select(_held.role)
    .join(users, users.c.id == _held.holder_id)
    .join(projects, projects.c.id == _held.project_id)
    .where(_held.role == "admin", projects.c.enabled, users.c.enabled)
    .where(users.c.password_hash.is_not(None))
    .limit(1)
)


class AccountStatus(NamedTuple):
    user_epoch: int
    project_epoch: int | None  # None if the project is disabled or gone
    held: list[Assignment]


def save_project(tx: Transaction, project: Project) -> None:
    """Disabling it ends its tokens for good."""
    _PROJECTS.save(tx, replace(project, epoch=project.epoch + (not project.enabled)))
    tx.touch_blocker(project.id)


def delete_project(tx: Transaction, project_id: str) -> None:
    """Call it only if it has no `owned_resources`."""
    _delete_marked(tx, schema.Mark.GOES_WITH_PROJECT, project_id)
    tx.update(users, users.c.default_project_id == project_id, default_project_id=None)
    tx.delete(projects, id=project_id)
    # A create may already be past its token's check. It must find no quota.
    quotas.set_limits(tx, project_id, {"instances": 0, "server_groups": 0})


def find_projects(
    db: Reader,
    after: str | None = None,
    most: int | None = None,
    /,
    *,
    of_user: str | None = None,
    **equal: Any,
) -> list[Project]:
    """Those whose fields have the given values, by name, from the one after that name."""
    joined = sa.select(_held.project_id).where(_held.holder_id == of_user)
    theirs = [] if of_user is None else [projects.c.id.in_(joined)]
    return _PROJECTS.page(db, *theirs, by="name", after=after, most=most, **equal)


def save_user(tx: Transaction, user: User) -> None:
    """Disabling a user ends the user's tokens and application credentials for good."""
    _USERS.save(tx, replace(user, epoch=user.epoch + (not user.enabled)))
    if not user.enabled:
        tx.delete(schema.application_credentials, user_id=user.id)


def set_password_hash(tx: Transaction, user_id: str, password_hash: str | None) -> None:
    """It ends the user's tokens."""
    tx.update(users, users.c.id == user_id, password_hash=password_hash, epoch=users.c.epoch + 1)


def delete_user(tx: Transaction, user_id: str) -> None:
    """Servers, groups and images are the project's, and stay."""
    _delete_marked(tx, schema.Mark.GOES_WITH_USER, user_id)
    tx.delete(users, id=user_id)


def _delete_marked(tx: Transaction, mark: schema.Mark, owner_id: str) -> None:
    for column in schema.marked(mark):
        tx.delete(column.table, column == owner_id)


def find_users(
    db: Reader,
    after: str | None = None,
    most: int | None = None,
    /,
    *,
    in_project: str | None = None,
    in_group: str | None = None,
    **equal: Any,
) -> list[User]:
    """Those whose fields have the given values, by name, from the one after that name."""
    inside: list[sa.ColumnElement[bool]] = []
    if in_project is not None:
        inside += [users.c.id.in_(sa.select(_held.holder_id).filter_by(project_id=in_project))]
    if in_group is not None:
        # With IN, each page would read the whole group.
        is_member = user_group_members.c.user_id == users.c.id
        inside += [sa.exists().where(is_member, user_group_members.c.group_id == in_group)]
    return _USERS.page(db, *inside, by="name", after=after, most=most, **equal)


def user_and_project(
    db: Reader, user_id: str, project_id: str
) -> tuple[User | None, Project | None]:
    user = _USERS.get_many(db, [user_id]).get(user_id)
    return user, _PROJECTS.get_many(db, [project_id]).get(project_id)


def delete_role(tx: Transaction, name: str) -> None:
    remove_grants(tx, role=name)
    tx.delete(schema.user_group_assignments, role=name)
    tx.delete(roles, name=name)


def added_roles(db: Reader) -> list[Role]:
    return _ROLES.page(db, by="name")


def grant(tx: Transaction, user_id: str, project_id: str, role: str) -> None:
    if not find_grants(tx, user_id=user_id, project_id=project_id, role=role):
        new = Grant(id=secrets.randbits(63), user_id=user_id, project_id=project_id, role=role)
        _GRANTS.add(tx, new)


def find_grants(db: Reader, **equal: str) -> list[Grant]:
    order = _granted["project_id", "user_id", "role"]
    return _GRANTS.find(db, _GRANTS.select.filter_by(**equal).order_by(*order))


def account_status(db: Reader, user_id: str, project_id: str) -> AccountStatus | None:
    """What a token must agree with. None if the user is disabled or gone."""
    rows = db.execute(_ACCOUNT_STATUS, {"user": user_id, "project": project_id}).all()
    if not rows:
        return None
    return AccountStatus(rows[0][0], rows[0][1], [Assignment(*row[2:]) for row in rows if row.role])


def an_admin_can_log_in(db: Reader) -> bool:
    return db.execute(_AN_ADMIN).first() is not None


def get_attempts(db: Reader, ids: Collection[str]) -> dict[str, Attempts]:
    found = _ATTEMPTS.get_many(db, ids)
    return {id_: found.get(id_) or Attempts(id=id_) for id_ in ids}


def save_attempts(tx: Transaction, changed: Collection[Attempts]) -> None:
    tx.delete(login_attempts, login_attempts.c.id.in_([attempts.id for attempts in changed]))
    _ATTEMPTS.insert(tx, changed)


def revoke_token(tx: Transaction, audit_id: str, expires_at: float) -> None:
    tx.execute(revoked_tokens.insert(), {"audit_id": audit_id, "expires_at": expires_at})


def any_revoked(db: Reader, audit_ids: Collection[str]) -> bool:
    return bool(rows_for(db, _REVOKED, audit_ids))


def owned_resources(db: Reader, project_id: str) -> dict[str, int]:
    """By kind, the things that hold data, and so are never deleted by the way."""
    counts = {
        kind: db.count(table, exists, project_id=project_id)
        for kind, (table, exists) in schema.HOLD_DATA.items()
    }
    return {kind: count for kind, count in counts.items() if count}


def names_in(db: Reader, held: Collection[Assignment]) -> dict[str, str]:
    """Of their users, groups and projects, by id."""
    names = dict(rows_for(db, _USER_NAMES, {each.holder_id for each in held}))
    names |= dict(rows_for(db, _GROUP_NAMES, {each.group_id for each in held} - {""}))
    return names | project_names(db, {each.project_id for each in held})


def project_names(db: Reader, project_ids: Collection[str]) -> dict[str, str]:
    return dict(rows_for(db, _PROJECT_NAMES, project_ids))
