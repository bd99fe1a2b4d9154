"""The quota class `default`: the quotas of every project that has none of its own."""

from conductor.api.compute.quota_figures import GROUPS, limits_of, names, schemas, view
from conductor.api.framework import fields
from conductor.api.framework.routes import Json, Request, Route
from hostler.ledger import quotas
from hostler.ledger.session import Reader
from hostler.model.errors import NotFound

_CLASS = "default"
_NETWORK_UNTIL = 49


def _update_body(version: int) -> fields.Schema:
    properties = schemas(names(version, _NETWORK_UNTIL))
    return fields.wrapped("quota_class_set", fields.record(properties))


def show(request: Request) -> Json:
    _check_class(request)
    with request.ledger.read() as db:
        return {"quota_class_set": {"id": _CLASS, **_view(request, db)}}


def update(request: Request) -> Json:
    _check_class(request)
    new = {name: int(limit) for name, limit in request.body["quota_class_set"].items()}
    with request.ledger.transaction() as tx:
        quotas.set_limits(tx, quotas.ALL_PROJECTS, new)
        return {"quota_class_set": _view(request, tx)}


def _check_class(request: Request) -> None:
    name = request.path["class_name"]
    if name != _CLASS:
        raise NotFound(f"Quota class {name} could not be found. The only class is {_CLASS}.")


def _view(request: Request, db: Reader) -> Json:
    # Before 2.50 the group quotas can be set here, but are not shown.
    hidden = GROUPS if request.version < 50 else ()
    shown = [name for name in names(request.version, _NETWORK_UNTIL) if name not in hidden]
    return view(limits_of(request, db, quotas.ALL_PROJECTS), shown)


_RULE = "os_compute_api:os-quota-class-sets"
_ONE = "/os-quota-class-sets/{class_name}"

ROUTES = [
    Route("GET", _ONE, f"{_RULE}:show", show, tolerant=True),
    Route("PUT", _ONE, f"{_RULE}:update", update, body=_update_body),
]
