"""Groups of users, and their members."""

from functools import partial

from conductor.api.framework import fields, paging
from conductor.api.framework.routes import Json, Request, Route
from conductor.api.identity import common
from conductor.api.identity.accounts import user_view
from conductor.api.identity.common import DOMAIN, rule, self_link
from conductor.identity import user_groups
from conductor.policy import ADMIN, MANAGER, SELF
from hostler.model.identity import UserGroup

_FIELDS = {"name": fields.NAME, "description": common.DESCRIPTION, "domain_id": common.THE_DOMAIN}


def index(request: Request) -> Json:
    return common.searched(request, "groups", partial(user_groups.search, request), _view)


def list_groups_of(request: Request, user_id: str) -> Json:
    search = partial(user_groups.groups_of, request, user_id)
    return common.searched(request, "groups", search, _view)


def show(request: Request, user_group_id: str) -> Json:
    return {"group": _view(request, user_groups.get(request, user_group_id))}


def save(request: Request, user_group_id: str | None = None) -> Json:
    body = request.body["group"]
    changes = {name: body[name] or "" for name in ("name", "description") if name in body}
    return {"group": _view(request, user_groups.save(request, user_group_id, changes))}


def list_members(request: Request, user_group_id: str) -> Json:
    search = partial(user_groups.members, request, user_group_id)
    return common.searched(request, "users", search, user_view)


def _view(request: Request, shown: UserGroup) -> Json:
    return {
        "id": shown.id,
        "name": shown.name,
        "description": shown.description,
        "domain_id": DOMAIN["id"],
        "links": self_link(request, "groups", shown.id),
    }


_ALL, _ONE = "/v3/groups", "/v3/groups/{user_group_id}"
_MEMBERS, _MEMBER = f"{_ONE}/users", _ONE + "/users/{user_id}"
_CREATE = fields.wrapped("group", fields.record(_FIELDS, required=["name"]))
_EDIT = fields.wrapped("group", fields.record(_FIELDS))
_QUERY = ("name", "domain_id", *paging.PARAMETERS)
_THEIRS_RULE = rule("list_groups_for_user", f"{ADMIN} or {SELF}")
_MEMBERS_RULE = rule("list_users_in_group", ADMIN)
_no_content = partial(Route, status=204)

ROUTES = [
    Route("GET", _ALL, rule("list_groups", MANAGER), index, query=_QUERY),
    Route("POST", _ALL, rule("create_group", ADMIN), save, status=201, body=_CREATE),
    Route("GET", _ONE, rule("get_group", MANAGER), show),
    Route("PATCH", _ONE, rule("update_group", ADMIN), save, body=_EDIT),
    _no_content("DELETE", _ONE, rule("delete_group", ADMIN), user_groups.delete),
    Route("GET", "/v3/users/{user_id}/groups", _THEIRS_RULE, list_groups_of, query=_QUERY),
    Route("GET", _MEMBERS, _MEMBERS_RULE, list_members, query=(*_QUERY, "enabled")),
    _no_content("GET", _MEMBER, rule("check_user_in_group", ADMIN), user_groups.check_member),
    _no_content("HEAD", _MEMBER, rule("check_user_in_group", ADMIN), user_groups.check_member),
    _no_content("PUT", _MEMBER, rule("add_user_to_group", ADMIN), user_groups.add_member),
    _no_content(
        "DELETE", _MEMBER, rule("remove_user_from_group", ADMIN), user_groups.remove_member
    ),
]
