"""Accounts that are made from outside the API."""

import uuid

from msgspec.structs import replace

from hostler.auth.passwords import hash_password, verify_password
from hostler.ledger import identity
from hostler.ledger.ledger import Ledger
from hostler.ledger.session import Transaction
from hostler.model.errors import Invalid
from hostler.model.identity import ROLES, Project, User


def ensure_account(ledger: Ledger, user: str, password: str, project: str, role: str) -> None:
    """See that this user can log in with this password, and has this role in this project."""
    if role not in ROLES:
        raise Invalid(f"There is no role {role}; the roles are {', '.join(ROLES)}.")
    # A hash is slow on purpose, so none is made under the write lock.
    password_hash = _hash_if_it_matches(ledger, user, password) or hash_password(password)
    with ledger.transaction() as tx:
        project_id = _ensure_project(tx, project)
        identity.grant(tx, _ensure_user(tx, user, password_hash), project_id, role)


def has_password(ledger: Ledger, user: str, password: str) -> bool:
    return _hash_if_it_matches(ledger, user, password) is not None


def _hash_if_it_matches(ledger: Ledger, name: str, password: str) -> str | None:
    with ledger.read() as db:
        stored = [user.password_hash for user in identity.find_users(db, name=name)]
    return next((each for each in stored if verify_password(password, each)), None)


def _ensure_project(tx: Transaction, name: str) -> str:
    if found := identity.find_projects(tx, name=name):
        identity.save_project(tx, replace(found[0], enabled=True))
        return found[0].id
    project = Project(id=uuid.uuid4().hex, name=name)
    identity.add_project(tx, project)
    return project.id


def _ensure_user(tx: Transaction, name: str, password_hash: str) -> str:
    if found := identity.find_users(tx, name=name):
        identity.save_user(tx, replace(found[0], enabled=True))
        if found[0].password_hash != password_hash:
            identity.set_password_hash(tx, found[0].id, password_hash)
        return found[0].id
    user = User(id=uuid.uuid4().hex, name=name, password_hash=password_hash)
    identity.add_user(tx, user)
    return user.id
