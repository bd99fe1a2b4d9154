"""Server groups."""

import secrets
from collections.abc import Iterator

from conductor.api.framework import fields, paging
from conductor.api.framework.routes import Json, Request, Route
from conductor.quotas import default_limits
from hostler.ledger import quotas, server_groups
from hostler.ledger.session import Reader
from hostler.model.errors import NotFound, bad_field
from hostler.model.ids import time_ordered_id
from hostler.model.quotas import UNLIMITED, allowance
from hostler.model.server_groups import Group, GroupPolicy, Scope

MOST_GROUPS = 10_000  # of a project that has no quota of them

_RULE = "os_compute_api:os-server-groups"
_PER_HOST = "max_server_per_host"


def _create_body(version: int) -> fields.Schema:
    policy = fields.choice(*(each.value for each in GroupPolicy if each.hard or version >= 15))
    if version >= 64:
        scope = fields.choice(*(each.value for each in Scope))
        rules = fields.record({_PER_HOST: fields.integer(1), "scope": scope})
        group = fields.record(
            {"name": fields.NAME, "policy": policy, "rules": rules}, ["name", "policy"]
        )
    else:
        policies = fields.array(policy, least=1, most=1)
        group = fields.record({"name": fields.NAME, "policies": policies}, ["name", "policies"])
    return fields.wrapped("server_group", group)


def index(request: Request) -> Json:
    project_id: str | None = request.caller.project_id
    if request.query.flag("all_projects"):
        request.require(f"{_RULE}:index:all_projects")
        project_id = None
    user_id = request.only_user(f"{_RULE}:show") if project_id else None
    # Nova pages this list by offset alone. The SDK goes on from a marker, offset and all.
    offset, marker = request.query.integer("offset") or 0, request.query.text("marker") or ""
    asked = paging.page_size(request)
    with request.ledger.read() as db:
        found = _walk(request, db, project_id, user_id, 0 if marker else offset, marker)
        page, more = paging.fill_and_peek(found, asked or request.conf.api.max_limit)
    # Nova gives no link here, so there is one only where the client would not expect an end.
    expected = len(page.items) == request.query.integer("limit", most=2**63 - 1)
    return paging.body_of(request, "server_groups", page, more and not expected)


def _walk(
    request: Request,
    db: Reader,
    project_id: str | None,
    user_id: str | None,
    skip: int,
    marker: str,
) -> Iterator[paging.Entry]:
    while some := server_groups.page(db, project_id, skip, paging.ROWS_AT_ONCE, marker, user_id):
        members = server_groups.members(db, [group.id for group in some])
        yield from ((group.id, _view(request, group, members[group.id])) for group in some)
        skip, marker = 0, some[-1].id


def show(request: Request) -> Json:
    with request.ledger.read() as db:
        group = _find(request, db)
        members = server_groups.members(db, [group.id])[group.id]
    return {"server_group": _view(request, group, members)}


def create(request: Request) -> Json:
    body, project_id = request.body["server_group"], request.caller.project_id
    policy = GroupPolicy(body["policy"] if request.version >= 64 else body["policies"][0])
    rules = body.get("rules", {})
    per_host = rules.get(_PER_HOST)
    if per_host is not None and policy is not GroupPolicy.ANTI_AFFINITY:
        raise bad_field(f"server_group.rules.{_PER_HOST}", "given only with anti-affinity")
    with request.ledger.transaction() as tx:
        _check_quota(request, tx)
        group = Group(
            id=time_ordered_id(tx.now, secrets.randbits(62)),
            name=body["name"],
            project_id=project_id,
            user_id=request.caller.user_id,
            policy=policy,
            max_server_per_host=None if per_host is None else int(per_host),
            scope=Scope(rules.get("scope", Scope.HOST)),
        )
        server_groups.add(tx, group)
    return {"server_group": _view(request, group, [])}


def _check_quota(request: Request, db: Reader) -> None:
    project_id, _ = owner = request.caller.project_id, request.caller.user_id
    of_project, of_user = quotas.project_and_user_limits(db, [owner], default_limits(request.conf))
    limits = of_project[project_id]
    if limits["server_groups"] == UNLIMITED:
        limits = {"server_groups": MOST_GROUPS}
    allowance(limits, "server_groups", server_groups.count(db, project_id), 1, 1, 1)
    allowance(
        of_user[owner], "server_groups", server_groups.count(db, *owner), 1, 1, 1, by_user=True
    )


def delete(request: Request) -> None:
    with request.ledger.transaction() as tx:
        server_groups.delete(tx, _find(request, tx).id)


def _find(request: Request, db: Reader) -> Group:
    group_id = request.path["group_id"]
    group = server_groups.get_many(db, [group_id]).get(group_id)
    if group is None or not request.may(f"{_RULE}:show", group.project_id, group.user_id):
        raise NotFound(f"Server group {group_id} could not be found.")
    request.require(request.rule, group.project_id, group.user_id)
    return group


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


_ALL = "/os-server-groups"
_ONE = _ALL + "/{group_id}"
_QUERY = (*paging.PARAMETERS, "offset", "all_projects")

ROUTES = [
    Route("GET", _ALL, f"{_RULE}:index", index, query=_QUERY, tolerant=True),
    Route("POST", _ALL, f"{_RULE}:create", create, body=_create_body),
    Route("GET", _ONE, f"{_RULE}:show", show, tolerant=True),
    Route("DELETE", _ONE, f"{_RULE}:delete", delete, status=204),
]
