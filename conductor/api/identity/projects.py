"""Projects."""

import uuid
from functools import partial
from typing import Any

from msgspec.structs import replace

from conductor.api.framework import fields
from conductor.api.framework.routes import ANY, Json, Request, Route
from conductor.api.identity import changes, views
from conductor.api.identity.listings import FILTERS, searched
from conductor.api.identity.lookup import named_project, named_user
from hostler.ledger import identity
from hostler.ledger.session import Reader
from hostler.model.errors import Conflict
from hostler.model.identity import Project

_FIELDS = {
    "name": fields.NAME,
    "description": changes.DESCRIPTION,
    "enabled": changes.ENABLED,
    "domain_id": changes.THE_DOMAIN,
    "parent_id": changes.THE_DOMAIN | {"description": "default: projects are not nested"},
    "is_domain": {"enum": [False, None], "description": "false: there is one domain"},
    "tags": fields.array({}, most=0) | {"description": "empty: projects have no tags"},
    "options": changes.NO_OPTIONS,
}


def index(request: Request) -> Json:
    """A manager gets its own, since clients find a project's id by listing."""
    only = {} if request.may(request.rule, ANY) else {"id": request.caller.project_id}
    with request.ledger.read() as db:

        def read(after: str, most: int, **equal: Any) -> list[Project]:
            found = identity.projects_after(db, after, most, **only | equal)
            return [project for project in found if only.get("id") in (None, project.id)]

        return searched(request, "projects", read, partial(views.project, request))


def index_of_user(request: Request) -> Json:
    with request.ledger.read() as db:
        read = partial(identity.projects_after, db, of_user=named_user(request, db).id)
        return searched(request, "projects", read, partial(views.project, request))


def show(request: Request) -> Json:
    with request.ledger.read() as db:
        return {"project": views.project(request, named_project(request, db))}


def create(request: Request) -> Json:
    with changes.changing(request) as tx:
        project = _as_asked(request, tx, Project(id=uuid.uuid4().hex, name=""))
        identity.add_project(tx, project)
    return {"project": views.project(request, project)}


def update(request: Request) -> Json:
    with changes.changing(request) as tx:
        project = _as_asked(request, tx, named_project(request, tx))
        identity.save_project(tx, project)
    if not project.enabled:
        request.operations.servers.call_off_builds(project.id)
    return {"project": views.project(request, project)}


def delete(request: Request) -> None:
    with changes.changing(request) as tx:
        project = named_project(request, tx)
        if held := identity.owned_resources(tx, project.id):
            things = " and ".join(f"{n} {kind}{'s' * (n != 1)}" for kind, n in held.items())
            raise Conflict(
                f"Project {project.name} still has {things}. Delete what it has first, "
                "or disable the project instead."
            )
        identity.delete_project(tx, project.id)


def _as_asked(request: Request, db: Reader, old: Project) -> Project:
    body = request.body["project"]
    name = body.get("name", old.name)
    if name != old.name and identity.find_projects(db, name=name):
        raise Conflict(f"There is already a project named {name}.")
    description = body.get("description", old.description) or ""
    return replace(
        old, name=name, description=description, enabled=body.get("enabled", old.enabled)
    )


_ALL, _ONE = "/v3/projects", "/v3/projects/{project_id}"
_OF_USER = "/v3/users/{user_id}/projects"
_CREATE = fields.wrapped("project", fields.record(_FIELDS, required=["name"]))
_UPDATE = fields.wrapped("project", fields.record(_FIELDS))

ROUTES = [
    Route("GET", _ALL, "identity:list_projects", index, query=FILTERS),
    Route("POST", _ALL, "identity:create_project", create, status=201, body=_CREATE),
    Route("GET", _ONE, "identity:get_project", show),
    Route("PATCH", _ONE, "identity:update_project", update, body=_UPDATE),
    Route("DELETE", _ONE, "identity:delete_project", delete, status=204),
    Route(
        "GET", "/v3/auth/projects", "identity:get_auth_projects", index_of_user, query=("marker",)
    ),
    Route("GET", _OF_USER, "identity:list_user_projects", index_of_user, query=FILTERS),
]
