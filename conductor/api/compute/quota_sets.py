"""A project's quotas, and those of a user within it."""

from conductor.api.compute.projects import is_project
from conductor.api.compute.quota_figures import limits_of, names, schemas, usage_of, view
from conductor.api.framework import fields
from conductor.api.framework.routes import Json, Request, Route
from hostler.ledger import identity, quotas
from hostler.ledger.session import Reader
from hostler.model.errors import Invalid, bad_field, bad_parameter
from hostler.model.quotas import UNLIMITED, Limits

_MOST_ID_CHARACTERS = 64


def _update_body(version: int) -> fields.Schema:
    properties = schemas(names(version)) | {"force": fields.BOOLEAN}
    return fields.wrapped("quota_set", fields.record(properties))


def show(request: Request) -> Json:
    with request.ledger.read() as db:
        project_id = _project(request, db)
        limits = limits_of(request, db, project_id, _user(request))
    return {"quota_set": {"id": project_id, **view(limits, names(request.version))}}


def detail(request: Request) -> Json:
    with request.ledger.read() as db:
        owner = project_id, _ = _project(request, db), _user(request)
        limits, usage = limits_of(request, db, *owner), usage_of(db, *owner)
    figures = {
        name: {"limit": limits[name], "in_use": usage.get(name, 0), "reserved": 0}
        for name in names(request.version)
    }
    return {"quota_set": {"id": project_id, **figures}}


def defaults(request: Request) -> Json:
    with request.ledger.read() as db:
        limits = limits_of(request, db, quotas.ALL_PROJECTS)
    return {"quota_set": {"id": request.path["project_id"], **view(limits, names(request.version))}}


def update(request: Request) -> Json:
    body = request.body["quota_set"]
    new = {name: int(limit) for name, limit in body.items() if name != "force"}
    with request.ledger.transaction() as tx:
        project_id, user_id = _project(request, tx), _user(request)
        if user_id and _is_unknown_user(tx, project_id, user_id):
            raise Invalid(f"There is no user with the ID {user_id}.")
        if not fields.is_true(body.get("force", False)):
            _check_above_usage(new, usage_of(tx, project_id, user_id))
            if user_id:
                _check_within_project(new, limits_of(request, tx, project_id))
        quotas.set_limits(tx, project_id, new, user_id)
        return {
            "quota_set": view(limits_of(request, tx, project_id, user_id), names(request.version))
        }


def _check_above_usage(new: Limits, usage: Limits) -> None:
    for name, used in usage.items():
        if UNLIMITED < new.get(name, UNLIMITED) < used:
            wanted = f"at least the {used} in use, unless force is true"
            raise bad_field(f"quota_set.{name}", wanted)


def _check_within_project(new: Limits, of_project: Limits) -> None:
    for name, limit in new.items():
        if UNLIMITED < of_project[name] < limit:
            wanted = f"at most the project's {of_project[name]}, unless force is true"
            raise bad_field(f"quota_set.{name}", wanted)


def delete(request: Request) -> None:
    user = {"user_id": user_id} if (user_id := _user(request)) else {}
    with request.ledger.transaction() as tx:
        quotas.clear_limits(tx, project_id=_project(request, tx), **user)


def _project(request: Request, db: Reader) -> str:
    project_id = request.path["project_id"]
    request.require(request.rule, project_id)
    if project_id != request.caller.project_id and not is_project(request, db, project_id):
        raise Invalid(f"There is no project with the ID {project_id}.")
    return project_id


def _user(request: Request) -> str:
    user_id = request.query.text("user_id")
    if user_id is not None and not 0 < len(user_id) <= _MOST_ID_CHARACTERS:
        raise bad_parameter("user_id", f"1 to {_MOST_ID_CHARACTERS} characters")
    return user_id or quotas.ALL_USERS


def _is_unknown_user(db: Reader, project_id: str, user_id: str) -> bool:
    """The users of a project that Keystone keeps are not in the ledger."""
    is_ours = bool(identity.find_projects(db, id=project_id))
    return is_ours and not identity.find_users(db, id=user_id)


_RULE = "os_compute_api:os-quota-sets"
_ONE = "/os-quota-sets/{project_id}"
_QUERY = ("user_id",)

ROUTES = [
    Route("GET", _ONE, f"{_RULE}:show", show, query=_QUERY, tolerant=True),
    Route("GET", f"{_ONE}/detail", f"{_RULE}:detail", detail, query=_QUERY, tolerant=True),
    Route("GET", f"{_ONE}/defaults", f"{_RULE}:defaults", defaults, tolerant=True),
    Route("PUT", _ONE, f"{_RULE}:update", update, query=_QUERY, body=_update_body),
    Route("DELETE", _ONE, f"{_RULE}:delete", delete, status=202, query=_QUERY),
]
