"""Roles: the built-in four, and those that an operator adds for policy rules to name."""

from conductor.api.framework import fields, paging
from conductor.api.framework.routes import Json, Request, Route
from conductor.api.identity import changes, views
from conductor.api.identity.listings import filtered
from conductor.api.identity.lookup import all_roles, named_role
from hostler.ledger import identity
from hostler.model.errors import Conflict
from hostler.model.identity import ROLES, Role

_FIELDS = {
    "name": fields.matching(r"[A-Za-z0-9._-]+", "1 to 64 letters, digits, ., _ and -", most=64),
    "description": changes.DESCRIPTION,
    "domain_id": {"type": "null", "description": "null: no role belongs to a domain"},
    "options": changes.NO_OPTIONS,
}


def index(request: Request) -> Json:
    with request.ledger.read() as db:
        return filtered(request, "roles", [views.role(request, role) for role in all_roles(db)])


def show(request: Request) -> Json:
    with request.ledger.read() as db:
        return {"role": views.role(request, named_role(request, db))}


def create(request: Request) -> Json:
    name, description = request.body["role"]["name"], request.body["role"].get("description")
    role = Role(id=views.fixed_id(name), name=name, description=description)
    with changes.changing(request) as tx:
        for other in all_roles(tx):
            if other.name.lower() == name.lower():  # to a policy rule, Admin is admin
                raise Conflict(f"There is already a role named {other.name}.")
        identity.add_role(tx, role)
    return {"role": views.role(request, role)}


def delete(request: Request) -> None:
    with changes.changing(request) as tx:
        role = named_role(request, tx)
        if role.name in ROLES:
            raise Conflict(f"The role {role.name} is built in, and cannot be deleted.")
        identity.delete_role(tx, role.name)


_ALL, _ONE = "/v3/roles", "/v3/roles/{role_id}"
_CREATE = fields.wrapped("role", fields.record(_FIELDS, required=["name"]))

ROUTES = [
    Route(
        "GET", _ALL, "identity:list_roles", index, query=["name", "domain_id", *paging.PARAMETERS]
    ),
    Route("POST", _ALL, "identity:create_role", create, status=201, body=_CREATE),
    Route("GET", _ONE, "identity:get_role", show),
    Route("DELETE", _ONE, "identity:delete_role", delete, status=204),
]
