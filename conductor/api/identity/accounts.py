"""The one domain, projects and users."""

from collections.abc import Callable, Iterable
from functools import partial

from conductor.api.framework import fields, paging
from conductor.api.framework.middleware import client_address
from conductor.api.framework.routes import Json, Request, Route
from conductor.api.identity import common, project_tags
from conductor.api.identity.common import DOMAIN, rule, self_link
from conductor.identity import accounts
from conductor.policy import ADMIN, ANY_READER, MANAGER, READER, SELF
from hostler.model.errors import NotFound, bad_field
from hostler.model.identity import Project, User

ANY_PASSWORD = fields.text(0, 4096)
_NEW_PASSWORD = fields.text(1, 4096)

_PROJECT = {
    "name": fields.NAME,
    "description": common.DESCRIPTION,
    "enabled": common.ENABLED,
    "domain_id": common.THE_DOMAIN,
    "parent_id": common.THE_DOMAIN | {"description": "default: projects are not nested"},
    "is_domain": {"enum": [False, None], "description": "false: there is one domain"},
    "tags": project_tags.TAGS,
    "options": common.NO_OPTIONS,
}

_STORED = {
    "password": fields.nullable(_NEW_PASSWORD),
    "name": fields.NAME,
    "description": common.DESCRIPTION,
    "email": fields.nullable(fields.text()),
    "enabled": common.ENABLED,
    "default_project_id": fields.nullable(fields.text(1, 64)),
}
_USER = _STORED | {
    "project_id": _STORED["default_project_id"],  # its older name, which Tempest sends
    "domain_id": common.THE_DOMAIN,
    "options": common.NO_OPTIONS,
}


def list_domains(request: Request) -> Json:
    return common.filtered(request, "domains", [_domain(request)])


def show_domain(request: Request, domain_id: str) -> Json:
    if domain_id != DOMAIN["id"]:
        raise NotFound(f"Could not find domain: {domain_id}.")
    return {"domain": _domain(request)}


def list_projects(request: Request) -> Json:
    return _list_projects(request, partial(accounts.search_projects, request))


def list_projects_of(request: Request, user_id: str | None = None) -> Json:
    user_id = request.caller.user_id if user_id is None else user_id
    return _list_projects(request, partial(accounts.projects_of, request, user_id))


def show_project(request: Request, project_id: str) -> Json:
    return {"project": _project(request, accounts.get_project(request, project_id))}


def save_project(request: Request, project_id: str | None = None) -> Json:
    body = request.body["project"]
    changes = {name: body[name] for name in ("name", "enabled") if name in body}
    if "description" in body:
        changes["description"] = body["description"] or ""
    if "tags" in body:
        changes["tags"] = tuple(sorted(set(body["tags"])))
    return {"project": _project(request, accounts.save_project(request, project_id, changes))}


def list_users(request: Request) -> Json:
    return common.searched(request, "users", partial(accounts.search_users, request), user_view)


def show_user(request: Request, user_id: str) -> Json:
    return {"user": user_view(request, accounts.get_user(request, user_id))}


def save_user(request: Request, user_id: str | None = None) -> Json:
    body = request.body["user"]
    changes = {name: body[name] for name in _STORED if name in body}
    if body.get("id", user_id) != user_id:  # Tempest repeats it
        raise bad_field("user.id", "the ID in the path")
    if "project_id" in body:
        if "default_project_id" in body:
            raise bad_field("user.project_id", "left out if default_project_id is given")
        changes["default_project_id"] = body["project_id"]
    return {"user": user_view(request, accounts.save_user(request, user_id, changes))}


def change_password(request: Request, user_id: str) -> None:
    body, address = request.body["user"], client_address(request.conf, request.environ)
    accounts.change_password(request, user_id, body["original_password"], body["password"], address)


def _list_projects(
    request: Request, search: Callable[[Json, str | None], Iterable[Project]]
) -> Json:
    is_wanted = project_tags.filter_of(request)
    return common.searched(
        request, "projects", lambda *asked: filter(is_wanted, search(*asked)), _project
    )


def _domain(request: Request) -> Json:
    links = self_link(request, "domains", DOMAIN["id"])
    return {**DOMAIN, "description": "The one domain", "enabled": True, "tags": [], "links": links}


def _project(request: Request, shown: Project) -> Json:
    return {
        "id": shown.id,
        "name": shown.name,
        "description": shown.description,
        "enabled": shown.enabled,
        "domain_id": DOMAIN["id"],
        "parent_id": DOMAIN["id"],
        "is_domain": False,
        "tags": shown.tags,
        "options": {},
        "links": self_link(request, "projects", shown.id),
    }


def user_view(request: Request, shown: User) -> Json:
    optional = {
        "default_project_id": shown.default_project_id,
        "description": shown.description,
        "email": shown.email,
    }
    return {
        "id": shown.id,
        "name": shown.name,
        "enabled": shown.enabled,
        "domain_id": DOMAIN["id"],
        "password_expires_at": None,
        "options": {},
        "links": self_link(request, "users", shown.id),
    } | {name: value for name, value in optional.items() if value is not None}


_BY_NAME = ("name", "enabled")
_FILTERS = (*_BY_NAME, "domain_id", *paging.PARAMETERS)
_PROJECT_FILTERS = (*_FILTERS, *project_tags.FILTERS)
_NEW_PROJECT = fields.wrapped("project", fields.record(_PROJECT, required=["name"]))
_NEW_USER = fields.wrapped("user", fields.record(_USER, required=["name"]))
_PROJECT_EDIT = fields.wrapped("project", fields.record(_PROJECT))
_USER_EDIT = fields.wrapped("user", fields.record(_USER | {"id": fields.text(1, 64)}))
_PASSWORDS = {"original_password": ANY_PASSWORD, "password": _NEW_PASSWORD}
_CHANGE = fields.wrapped("user", fields.record(_PASSWORDS, required=_PASSWORDS))
_PROJECTS, _ONE_PROJECT = "/v3/projects", "/v3/projects/{project_id}"
_USERS, _ONE_USER = "/v3/users", "/v3/users/{user_id}"
_OWN_RULE = rule("get_auth_projects", "@")
_THEIRS_RULE = rule("list_user_projects", f"{ADMIN} or {SELF}")
_PASSWORD_RULE = rule("change_password", SELF)

ROUTES = [
    Route("GET", "/v3/domains", rule("list_domains", ANY_READER), list_domains, query=_BY_NAME),
    Route("GET", "/v3/domains/{domain_id}", rule("get_domain", ANY_READER), show_domain),
    Route("GET", _PROJECTS, rule("list_projects", MANAGER), list_projects, query=_PROJECT_FILTERS),
    Route(
        "POST",
        _PROJECTS,
        rule("create_project", ADMIN),
        save_project,
        status=201,
        body=_NEW_PROJECT,
    ),
    Route("GET", _ONE_PROJECT, rule("get_project", READER), show_project),
    Route("PATCH", _ONE_PROJECT, rule("update_project", ADMIN), save_project, body=_PROJECT_EDIT),
    Route(
        "DELETE", _ONE_PROJECT, rule("delete_project", ADMIN), accounts.delete_project, status=204
    ),
    Route("GET", "/v3/auth/projects", _OWN_RULE, list_projects_of, query=("marker",)),
    Route("GET", f"{_ONE_USER}/projects", _THEIRS_RULE, list_projects_of, query=_PROJECT_FILTERS),
    Route("GET", _USERS, rule("list_users", MANAGER), list_users, query=_FILTERS),
    Route("POST", _USERS, rule("create_user", ADMIN), save_user, status=201, body=_NEW_USER),
    Route("GET", _ONE_USER, rule("get_user", f"{MANAGER} or {SELF}"), show_user),
    Route("PATCH", _ONE_USER, rule("update_user", ADMIN), save_user, body=_USER_EDIT),
    Route("DELETE", _ONE_USER, rule("delete_user", ADMIN), accounts.delete_user, status=204),
    Route(
        "POST", f"{_ONE_USER}/password", _PASSWORD_RULE, change_password, status=204, body=_CHANGE
    ),
]
