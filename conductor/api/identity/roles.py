"""Roles and their assignments."""

from collections.abc import Mapping

from conductor.api.framework import fields, paging
from conductor.api.framework.routes import Json, Request, Route
from conductor.api.identity import common
from conductor.api.identity.common import DOMAIN, rule, self_link
from conductor.identity import roles
from conductor.policy import ADMIN, MANAGER
from hostler.model.errors import bad_parameter
from hostler.model.identity import Assignment, Role

_FIELDS = {
    "name": fields.matching(r"[A-Za-z0-9._-]+", "1 to 64 letters, digits, ., _ and -", most=64),
    "description": common.DESCRIPTION,
    "domain_id": {"type": "null", "description": "null: no role belongs to a domain"},
    "options": common.NO_OPTIONS,
}
_FILTERS = {"user.id": "user_id", "group.id": "group_id", "scope.project.id": "project_id"}


def index(request: Request) -> Json:
    return common.filtered(
        request, "roles", [_role(request, each) for each in roles.search(request)]
    )


def show(request: Request, role_id: str) -> Json:
    return {"role": _role(request, roles.get(request, role_id))}


def create(request: Request) -> Json:
    body = request.body["role"]
    return {"role": _role(request, roles.create(request, body["name"], body.get("description")))}


def list_granted(request: Request, project_id: str, **holder: str) -> Json:
    found = roles.granted(request, project_id, **holder)
    return common.listing(request, "roles", [_role(request, each) for each in found])


def list_assignments(request: Request) -> Json:
    query, role_id = request.query, request.query.text("role.id")
    wanted = {field: query.text(name) or "" for name, field in _FILTERS.items() if name in query}
    after = [*(query.text("marker") or "").split("/", 2), "", ""][:3]
    effective, with_names = bool(query.flag("effective")), bool(query.flag("include_names"))
    if "group_id" in wanted and (effective or "user_id" in wanted):
        raise bad_parameter("group.id", "left out if effective or user.id is given")
    entries = (
        (f"{held.project_id}/{held.holder_id}/{held.role}", _assignment(request, held, names))
        for held, names in roles.search_assignments(request, wanted, after, effective, with_names)
        if role_id in (None, roles.fixed_id(held.role))
    )
    return common.paged(request, "role_assignments", entries)


def _role(request: Request, shown: Role) -> Json:
    return {
        "id": shown.id,
        "name": shown.name,
        "description": shown.description,
        "domain_id": None,
        "options": {},
        "links": self_link(request, "roles", shown.id),
    }


def _assignment(request: Request, held: Assignment, names: Mapping[str, str]) -> Json:
    """`names` is by id, and empty unless names were asked for."""

    def part(item_id: str) -> Json:
        return {"id": item_id} | ({"name": names[item_id], "domain": DOMAIN} if names else {})

    role_id, root = roles.fixed_id(held.role), f"{request.service_url}/v3"
    given_to = f"groups/{held.group_id}" if held.group_id else f"users/{held.holder_id}"
    links = {"assignment": f"{root}/projects/{held.project_id}/{given_to}/roles/{role_id}"}
    is_group = held.holder_id == held.group_id
    if held.group_id and not is_group:
        links["membership"] = f"{root}/{given_to}/users/{held.holder_id}"
    return {
        "role": {"id": role_id} | ({"name": held.role} if names else {}),
        "group" if is_group else "user": part(held.holder_id),
        "scope": {"project": part(held.project_id)},
        "links": links,
    }


def _grant_routes(holder: str) -> list[Route]:
    grants = f"/v3/projects/{{project_id}}/{holder}/roles"
    one = grants + "/{role_id}"
    return [
        Route("GET", grants, rule("list_grants", MANAGER), list_granted),
        Route("GET", one, rule("check_grant", MANAGER), roles.check_grant, status=204),
        Route("HEAD", one, rule("check_grant", MANAGER), roles.check_grant, status=204),
        Route("PUT", one, rule("create_grant", MANAGER), roles.grant, status=204),
        Route("DELETE", one, rule("revoke_grant", MANAGER), roles.revoke, status=204),
    ]


_ALL, _ONE = "/v3/roles", "/v3/roles/{role_id}"
_CREATE = fields.wrapped("role", fields.record(_FIELDS, required=["name"]))
_ROLE_QUERY = ("name", "domain_id", *paging.PARAMETERS)
_QUERY = (*_FILTERS, "role.id", "effective", "include_names", "marker")
_ASSIGNMENTS_RULE = rule("list_role_assignments", MANAGER)
rule("create_grant:any_role", ADMIN)
rule("revoke_grant:any_role", ADMIN)

ROUTES = [
    Route("GET", _ALL, rule("list_roles", MANAGER), index, query=_ROLE_QUERY),
    Route("POST", _ALL, rule("create_role", ADMIN), create, status=201, body=_CREATE),
    Route("GET", _ONE, rule("get_role", MANAGER), show),
    Route("DELETE", _ONE, rule("delete_role", ADMIN), roles.delete, status=204),
    Route("GET", "/v3/role_assignments", _ASSIGNMENTS_RULE, list_assignments, query=_QUERY),
    *_grant_routes("users/{user_id}"),
    *_grant_routes("groups/{user_group_id}"),
]
