"""Users, and their passwords."""

import uuid
from functools import partial

from msgspec.structs import replace

from conductor.api.framework import fields
from conductor.api.framework.routes import ANY, Json, Request, Route
from conductor.api.identity import changes, views
from conductor.api.identity.listings import FILTERS, searched
from conductor.api.identity.lookup import named_user
from conductor.api.identity.passwords import ANY_PASSWORD, NEW_PASSWORD, user_with_password
from hostler.auth.passwords import hash_password
from hostler.ledger import identity
from hostler.ledger.session import Reader
from hostler.model.errors import Conflict, bad_field
from hostler.model.identity import User

_STORED = {
    "name": fields.NAME,
    "description": changes.DESCRIPTION,
    "email": fields.nullable(fields.text()),
    "enabled": changes.ENABLED,
    "default_project_id": fields.nullable(fields.text(1, 64)),
}
_FIELDS = _STORED | {
    "password": fields.nullable(NEW_PASSWORD),
    "project_id": _STORED["default_project_id"],  # its older name, which Tempest sends
    "domain_id": changes.THE_DOMAIN,
    "options": changes.NO_OPTIONS,
}


def index(request: Request) -> Json:
    """A manager gets its project's users, or the one of a given name, whom it may wish to add."""
    whole = request.may(request.rule, ANY)
    project_id = None if whole or "name" in request.query else request.caller.project_id

    def view(user: User) -> Json:
        return views.user(request, user if whole else _name_only(user))

    with request.ledger.read() as db:
        read = partial(identity.users_after, db, in_project=project_id)
        return searched(request, "users", read, view)


def _name_only(user: User) -> User:
    return User(id=user.id, name=user.name, enabled=user.enabled)


def show(request: Request) -> Json:
    with request.ledger.read() as db:
        user = named_user(request, db)
    whole = user.id == request.caller.user_id or request.may(request.rule, ANY, user.id)
    return {"user": views.user(request, user if whole else _name_only(user))}


def create(request: Request) -> Json:
    blank = User(id=uuid.uuid4().hex, name="", password_hash=_new_hash(request))
    with changes.changing(request) as tx:
        user = _as_asked(request, tx, blank)
        identity.add_user(tx, user)
    return {"user": views.user(request, user)}


def update(request: Request) -> Json:
    password_hash = _new_hash(request)
    with changes.changing(request) as tx:
        user = _as_asked(request, tx, named_user(request, tx))
        identity.save_user(tx, user)
        if "password" in request.body["user"]:
            identity.set_password_hash(tx, user.id, password_hash)
    return {"user": views.user(request, user)}


def change_password(request: Request) -> None:
    user_id = request.path["user_id"]
    request.require(request.rule, user_id=user_id)
    checked = user_with_password(
        request, {"id": user_id}, request.body["user"]["original_password"]
    )
    password_hash = _new_hash(request)
    with changes.changing(request) as tx:
        if named_user(request, tx).password_hash != checked.password_hash:
            raise Conflict("The password was changed by another request meanwhile.")
        identity.set_password_hash(tx, user_id, password_hash)


def delete(request: Request) -> None:
    with changes.changing(request) as tx:
        user = named_user(request, tx)
        identity.delete_user(tx, user.id)


def _new_hash(request: Request) -> str | None:
    """It is slow, so call it before the transaction."""
    password = request.body["user"].get("password")
    return None if password is None else hash_password(password)


def _as_asked(request: Request, db: Reader, old: User) -> User:
    body = request.body["user"]
    if "project_id" in body:
        if "default_project_id" in body:
            raise bad_field("user.project_id", "left out if default_project_id is given")
        body = body | {"default_project_id": body["project_id"]}
    new = replace(old, **{name: body[name] for name in _STORED if name in body})
    if new.name != old.name and identity.find_users(db, name=new.name):
        raise Conflict(f"There is already a user named {new.name}.")
    if new.default_project_id and not identity.find_projects(db, id=new.default_project_id):
        raise bad_field("user.default_project_id", "the ID of a project")
    return new


_ALL, _ONE = "/v3/users", "/v3/users/{user_id}"
_CREATE = fields.wrapped("user", fields.record(_FIELDS, required=["name"]))
_UPDATE = fields.wrapped("user", fields.record(_FIELDS))
_PASSWORDS = {"original_password": ANY_PASSWORD, "password": NEW_PASSWORD}
_CHANGE = fields.wrapped("user", fields.record(_PASSWORDS, required=_PASSWORDS))

ROUTES = [
    Route("GET", _ALL, "identity:list_users", index, query=FILTERS),
    Route("POST", _ALL, "identity:create_user", create, status=201, body=_CREATE),
    Route("GET", _ONE, "identity:get_user", show),
    Route("PATCH", _ONE, "identity:update_user", update, body=_UPDATE),
    Route("DELETE", _ONE, "identity:delete_user", delete, status=204),
    Route(
        "POST",
        f"{_ONE}/password",
        "identity:change_password",
        change_password,
        status=204,
        body=_CHANGE,
    ),
]
