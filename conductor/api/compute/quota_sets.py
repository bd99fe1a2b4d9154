"""A project's quotas."""

from conductor.api import fields
from conductor.api.bodies import bad_field
from conductor.api.call import Call, Json
from conductor.api.compute.quota_figures import limits_of, names, schemas, usage_of, view
from conductor.api.query import bad_parameter
from conductor.api.routes import Route
from hostler.ledger import accounts, quotas
from hostler.ledger.session import Reader
from hostler.model.errors import Invalid
from hostler.model.quotas import UNLIMITED


def _update_body(version: int) -> fields.Schema:
    properties = schemas(names(version)) | {"force": fields.BOOLEAN}
    return fields.wrapped("quota_set", fields.record(properties))


def show(call: Call) -> Json:
    """A user's limits are the project's, so `user_id` gives the same answer."""
    with call.ledger.read() as db:
        project_id = _project(call, db)
        limits = limits_of(call, db, project_id)
    return {"quota_set": {"id": project_id, **view(limits, names(call.version))}}


def detail(call: Call) -> Json:
    _refuse_user(call)
    with call.ledger.read() as db:
        project_id = _project(call, db)
        limits, usage = limits_of(call, db, project_id), usage_of(db, project_id)
    figures = {
        name: {"limit": limits[name], "in_use": usage.get(name, 0), "reserved": 0}
        for name in names(call.version)
    }
    return {"quota_set": {"id": project_id, **figures}}


def defaults(call: Call) -> Json:
    with call.ledger.read() as db:
        limits = limits_of(call, db, quotas.ALL_PROJECTS)
    return {"quota_set": {"id": call.path["project_id"], **view(limits, names(call.version))}}


def update(call: Call) -> Json:
    _refuse_user(call)
    body = call.body["quota_set"]
    new = {name: int(limit) for name, limit in body.items() if name != "force"}
    with call.ledger.transaction() as tx:
        project_id = _project(call, tx)
        if not fields.is_true(body.get("force", False)):
            for name, used in usage_of(tx, project_id).items():
                if UNLIMITED < new.get(name, UNLIMITED) < used:
                    wanted = f"at least the {used} in use, unless force is true"
                    raise bad_field(f"quota_set.{name}", wanted)
        quotas.set_limits(tx, project_id, new)
        return {"quota_set": view(limits_of(call, tx, project_id), names(call.version))}


def delete(call: Call) -> None:
    _refuse_user(call)
    with call.ledger.transaction() as tx:
        quotas.clear_limits(tx, _project(call, tx))


def _project(call: Call, db: Reader) -> str:
    project_id = call.path["project_id"]
    call.require(call.rule, project_id)
    if project_id != call.caller.project_id and not accounts.find_projects(db, id=project_id):
        raise Invalid(f"There is no project with the ID {project_id}.")
    return project_id


def _refuse_user(call: Call) -> None:
    if "user_id" in call.query:
        raise bad_parameter("user_id", "left out: Hostler does not support per-user quotas")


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
