"""Projects, users, and the roles that join them."""

import sqlalchemy as sa

from hostler.ledger.rows import Records
from hostler.ledger.schema import projects, role_assignments, users
from hostler.ledger.session import Reader, Transaction
from hostler.model.accounts import Project, User

_PROJECTS = Records(projects, Project)
_USERS = Records(users, User)


def add_project(tx: Transaction, project: Project) -> None:
    _PROJECTS.insert(tx, [project])


def add_user(tx: Transaction, user: User) -> None:
    _USERS.insert(tx, [user])


def set_password_hash(tx: Transaction, user_id: str, password_hash: str) -> None:
    tx.execute(users.update().where(users.c.id == user_id).values(password_hash=password_hash))


def grant(tx: Transaction, user_id: str, project_id: str, role: str) -> None:
    if role not in roles_of(tx, user_id).get(project_id, ()):
        row = {"user_id": user_id, "project_id": project_id, "role": role}
        tx.execute(role_assignments.insert(), row)


def find_projects(db: Reader, **equal: str | bool) -> list[Project]:
    """Those whose fields have the given values, by name."""
    return _PROJECTS.find(db, _PROJECTS.select.filter_by(**equal).order_by(projects.c.name))


def find_users(db: Reader, **equal: str | bool) -> list[User]:
    """Those whose fields have the given values, by name."""
    return _USERS.find(db, _USERS.select.filter_by(**equal).order_by(users.c.name))


def roles_of(db: Reader, user_id: str) -> dict[str, set[str]]:
    """The roles granted to a user, by project."""
    granted: dict[str, set[str]] = {}
    for row in db.execute(sa.select(role_assignments).filter_by(user_id=user_id)).all():
        granted.setdefault(row.project_id, set()).add(row.role)
    return granted
