"""Projects, users, and the roles that join them."""

import secrets
from typing import NamedTuple

import sqlalchemy as sa
from msgspec.structs import asdict

from hostler.ledger.engine.rows import Records
from hostler.ledger.schema import projects, role_assignments, roles, users
from hostler.ledger.session import Reader, Transaction
from hostler.model.identity import Grant, Project, Role, User

_PROJECTS = Records(projects, Project)
_USERS = Records(users, User)
_ROLES = Records(roles, Role)
_GRANTS = Records(role_assignments, Grant)

_granted = role_assignments.c
_STANDING = (
    sa.select(users.c.epoch, projects.c.epoch, _granted.id)
    .select_from(users)
    .outerjoin(projects, (projects.c.id == sa.bindparam("project")) & projects.c.enabled)
    .outerjoin(
        role_assignments, (_granted.user_id == users.c.id) & (_granted.project_id == projects.c.id)
    )
    .where(users.c.id == sa.bindparam("user"), users.c.enabled)
)
_AN_ADMIN = (
    sa.select(_granted.id)
    .join(users, users.c.id == _granted.user_id)
    .join(projects, projects.c.id == _granted.project_id)
    .where(_granted.role == "admin", projects.c.enabled, users.c.enabled)
    .where(users.c.password_hash.is_not(None))
    .limit(1)
)


class AccountStatus(NamedTuple):
    user_epoch: int
    project_epoch: int | None  # None if the project is disabled or gone
    grant_ids: frozenset[int]


def add_project(tx: Transaction, project: Project) -> None:
    _PROJECTS.insert(tx, [project])


def save_project(tx: Transaction, project: Project) -> None:
    """Disabling it ends its tokens for good."""
    values = asdict(project) | {"epoch": project.epoch + (not project.enabled)}
    tx.execute(projects.update().filter_by(id=project.id).values(values))
    tx.touch_blocker(project.id)


def delete_project(tx: Transaction, project_id: str) -> None:
    remove_grants(tx, project_id=project_id)
    theirs = users.update().filter_by(default_project_id=project_id)
    tx.execute(theirs.values(default_project_id=None))
    tx.execute(projects.delete().filter_by(id=project_id))


def find_projects(db: Reader, **equal: str | bool) -> list[Project]:
    """Those whose fields have the given values, by name."""
    return _PROJECTS.find(db, _PROJECTS.select.filter_by(**equal).order_by(projects.c.name))


def add_user(tx: Transaction, user: User) -> None:
    _USERS.insert(tx, [user])


def save_user(tx: Transaction, user: User) -> None:
    """Disabling a user ends the user's tokens for good."""
    values = asdict(user) | {"epoch": user.epoch + (not user.enabled)}
    tx.execute(users.update().filter_by(id=user.id).values(values))


def set_password_hash(tx: Transaction, user_id: str, password_hash: str | None) -> None:
    """It ends the user's tokens."""
    theirs = users.update().filter_by(id=user_id)
    tx.execute(theirs.values(password_hash=password_hash, epoch=users.c.epoch + 1))


def delete_user(tx: Transaction, user_id: str) -> None:
    remove_grants(tx, user_id=user_id)
    tx.execute(users.delete().filter_by(id=user_id))


def find_users(db: Reader, **equal: str | bool) -> list[User]:
    """Those whose fields have the given values, by name."""
    return _USERS.find(db, _USERS.select.filter_by(**equal).order_by(users.c.name))


def add_role(tx: Transaction, role: Role) -> None:
    _ROLES.insert(tx, [role])


def delete_role(tx: Transaction, name: str) -> None:
    remove_grants(tx, role=name)
    tx.execute(roles.delete().filter_by(name=name))


def added_roles(db: Reader) -> list[Role]:
    return _ROLES.find(db, _ROLES.select.order_by(roles.c.name))


def grant(tx: Transaction, user_id: str, project_id: str, role: str) -> None:
    if not find_grants(tx, user_id=user_id, project_id=project_id, role=role):
        new = Grant(id=secrets.randbits(63), user_id=user_id, project_id=project_id, role=role)
        _GRANTS.insert(tx, [new])


def remove_grants(tx: Transaction, **equal: str) -> int:
    return tx.execute(role_assignments.delete().filter_by(**equal)).rowcount


def find_grants(db: Reader, **equal: str) -> list[Grant]:
    order = _granted["project_id", "user_id", "role"]
    return _GRANTS.find(db, _GRANTS.select.filter_by(**equal).order_by(*order))


def roles_of(db: Reader, user_id: str) -> dict[str, set[str]]:
    """The roles granted to a user, by project."""
    granted: dict[str, set[str]] = {}
    for each in find_grants(db, user_id=user_id):
        granted.setdefault(each.project_id, set()).add(each.role)
    return granted


def standing(db: Reader, user_id: str, project_id: str) -> AccountStatus | None:
    """What a token must agree with. None if the user is disabled or gone."""
    rows = db.execute(_STANDING, {"user": user_id, "project": project_id}).all()
    if not rows:
        return None
    return AccountStatus(rows[0][0], rows[0][1], frozenset(row[2] for row in rows) - {None})


def an_admin_can_log_in(db: Reader) -> bool:
    return db.execute(_AN_ADMIN).first() is not None
