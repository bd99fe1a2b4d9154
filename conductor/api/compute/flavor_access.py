"""The projects that may use a private flavor."""

from conductor.api.compute.flavors import find
from conductor.api.compute.projects import is_project
from conductor.api.framework import fields
from conductor.api.framework.routes import Json, Request, Route
from hostler.ledger import flavors
from hostler.ledger.session import Reader
from hostler.model.errors import Conflict, NotFound, bad_field

_ADD, _REMOVE = "addTenantAccess", "removeTenantAccess"
_TENANT = fields.record({"tenant": fields.text(1)}, ["tenant"])


def index(request: Request) -> Json:
    with request.ledger.read() as db:
        flavor = find(request, db)
        if flavor.public:
            raise NotFound(f"Flavor {flavor.id} is public, and so has no access list.")
        return _view(db, flavor.id)


def add(request: Request) -> Json:
    project_id = request.body[_ADD]["tenant"]
    with request.ledger.transaction() as tx:
        flavor = find(request, tx)
        if not is_project(request, tx, project_id):
            raise bad_field(f"{_ADD}.tenant", "the ID of a project")
        if flavor.public and request.version >= 7:
            raise Conflict(f"Flavor {flavor.id} is public, so every project has access already.")
        if (flavor.id, project_id) in flavors.grants(tx, [flavor.id]):
            raise Conflict(f"Project {project_id} already has access to flavor {flavor.id}.")
        flavors.grant(tx, flavor.id, project_id)
        return _view(tx, flavor.id)


def remove(request: Request) -> Json:
    project_id = request.body[_REMOVE]["tenant"]
    with request.ledger.transaction() as tx:
        flavor = find(request, tx)
        if (flavor.id, project_id) not in flavors.grants(tx, [flavor.id]):
            raise NotFound(f"Project {project_id} is not on the access list of flavor {flavor.id}.")
        flavors.revoke(tx, flavor.id, project_id)
        return _view(tx, flavor.id)


def _view(db: Reader, flavor_id: str) -> Json:
    grants = sorted(flavors.grants(db, [flavor_id]))
    return {"flavor_access": [{"flavor_id": id_, "tenant_id": project} for id_, project in grants]}


_RULE = "os_compute_api:os-flavor-access"
_ACTION = "/flavors/{flavor_id}/action"

ROUTES = [
    Route("GET", "/flavors/{flavor_id}/os-flavor-access", _RULE, index, tolerant=True),
    Route(
        "POST",
        _ACTION,
        f"{_RULE}:add_tenant_access",
        add,
        action=_ADD,
        body=fields.wrapped(_ADD, _TENANT),
    ),
    Route(
        "POST",
        _ACTION,
        f"{_RULE}:remove_tenant_access",
        remove,
        action=_REMOVE,
        body=fields.wrapped(_REMOVE, _TENANT),
    ),
]
