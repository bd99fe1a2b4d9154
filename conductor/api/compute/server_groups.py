"""Server groups."""

from conductor import server_groups
from conductor.api.framework import fields, paging
from conductor.api.framework.routes import Json, Request, Route
from conductor.policy import ADMIN, MEMBER, READER, bound_by, family
from hostler.model.errors import bad_field
from hostler.model.server_groups import Group, GroupPolicy, Scope

_PER_HOST = "max_server_per_host"


def _create_body(version: int) -> fields.Schema:
    policy = fields.choice(*(each.value for each in GroupPolicy if each.hard or version >= 15))
    scope = fields.choice(*(each.value for each in Scope))
    required = {
        "name": fields.NAME,
        "policies": fields.between(1, 63, fields.array(policy, least=1, most=1)),
        "policy": fields.since(64, policy),
    }
    rules = fields.since(64, fields.record({_PER_HOST: fields.integer(1), "scope": scope}))
    return fields.wrapped("server_group", fields.record(required | {"rules": rules}, required))


def index(request: Request) -> Json:
    # Nova pages this list by offset alone. The SDK goes on from a marker, offset and all.
    query = request.query
    all_projects = bool(query.flag("all_projects"))
    offset, marker = query.integer("offset") or 0, query.text("marker") or ""
    found = server_groups.search(request, all_projects, 0 if marker else offset, marker)
    entries = paging.by_id(_view(request, *each) for each in found)
    most = paging.page_size(request) or request.conf.api.max_limit
    page, more = paging.fill_and_peek(entries, most)
    # Nova gives no link here, so there is one only where the client would not expect an end.
    expected = len(page.items) == query.integer("limit", most=2**63 - 1)
    return paging.body_of(request, "server_groups", page, more and not expected)


def show(request: Request, group_id: str) -> Json:
    return {"server_group": _view(request, *server_groups.get(request, group_id))}


def create(request: Request) -> Json:
    body = request.body["server_group"]
    policy = GroupPolicy(body["policy"] if request.version >= 64 else body["policies"][0])
    rules = body.get("rules", {})
    per_host = int(rules[_PER_HOST]) if _PER_HOST in rules else None
    if per_host is not None and policy is not GroupPolicy.ANTI_AFFINITY:
        raise bad_field(f"server_group.rules.{_PER_HOST}", "given only with anti-affinity")
    scope = Scope(rules.get("scope", Scope.HOST))
    group = server_groups.create(request, body["name"], policy, scope, per_host)
    return {"server_group": _view(request, group, [])}


def _view(request: Request, group: Group, members: list[str]) -> Json:
    view: Json = {"id": group.id, "name": group.name, "members": sorted(members)}
    if request.version >= 13:
        view |= {"project_id": group.project_id, "user_id": group.user_id}
    if request.version < 64:
        return view | {"policies": [group.policy], "metadata": {}}
    rules: Json = {_PER_HOST: group.max_server_per_host} if group.max_server_per_host else {}
    if group.scope is not Scope.HOST:
        rules["scope"] = group.scope
    return view | {"policy": group.policy, "rules": rules}


_rule = family("os_compute_api:os-server-groups")
_rule("index:all_projects", ADMIN)
_ALL, _ONE = "/os-server-groups", "/os-server-groups/{group_id}"
_MEMBER, _EDITOR = f"{_ONE}/members/{{server_id}}", bound_by(MEMBER, "servers:update")
_QUERY = (*paging.PARAMETERS, "offset", "all_projects")

ROUTES = [
    Route("GET", _ALL, _rule("index", READER), index, query=_QUERY, tolerant=True),
    Route("POST", _ALL, _rule("create", MEMBER), create, body=_create_body),
    Route("GET", _ONE, server_groups.SHOW_RULE, show, tolerant=True),
    Route("DELETE", _ONE, _rule("delete", MEMBER), server_groups.delete, status=204),
    Route("PUT", _MEMBER, _rule("add_member", _EDITOR), server_groups.add_member, status=204),
    Route(
        "DELETE", _MEMBER, _rule("remove_member", _EDITOR), server_groups.remove_member, status=204
    ),
]
