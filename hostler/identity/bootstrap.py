"""Accounts that are made from outside the API."""

import uuid

from msgspec.structs import replace

from hostler.identity.passwords import hash_password, verify_password
from hostler.ledger import accounts
from hostler.ledger.session import Transaction
from hostler.model.accounts import ROLES, Project, User
from hostler.model.errors import Invalid


def ensure_account(tx: Transaction, user: str, password: str, project: str, role: str) -> None:
    """See that this user can log in with this password, and has this role in this project."""
    if role not in ROLES:
        raise Invalid(f"There is no role {role}; the roles are {', '.join(ROLES)}.")
    project_id = _ensure_project(tx, project)
    accounts.grant(tx, _ensure_user(tx, user, password), project_id, role)


def _ensure_project(tx: Transaction, name: str) -> str:
    if found := accounts.find_projects(tx, name=name):
        accounts.save_project(tx, replace(found[0], enabled=True))
        return found[0].id
    project = Project(id=uuid.uuid4().hex, name=name)
    accounts.add_project(tx, project)
    return project.id


def _ensure_user(tx: Transaction, name: str, password: str) -> str:
    if found := accounts.find_users(tx, name=name):
        accounts.save_user(tx, replace(found[0], enabled=True))
        if not verify_password(password, found[0].password_hash):
            accounts.set_password_hash(tx, found[0].id, hash_password(password))
        return found[0].id
    user = User(id=uuid.uuid4().hex, name=name, password_hash=hash_password(password))
    accounts.add_user(tx, user)
    return user.id
