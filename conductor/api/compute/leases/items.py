"""Listing, showing and cancelling leases."""

import re
from itertools import islice

from msgspec.structs import replace

from conductor.api.compute.leases import views
from conductor.api.framework import fields, paging
from conductor.api.framework.routes import Json, Request, Route
from conductor.lifecycle.actions import check_unlocked
from hostler.ledger import leases
from hostler.ledger.session import Reader
from hostler.model.errors import NotFound, unknown_marker
from hostler.model.leases import Lease
from hostler.model.servers import Spec

_RULE = "os_compute_api:hostler:leases"


def index(request: Request) -> Json:
    project_id: str | None = request.caller.project_id
    if request.query.flag("all_projects"):
        request.require(f"{_RULE}:index:all_projects")
        project_id = None
    user_id = request.only_user(f"{_RULE}:show") if project_id else None
    marker, closed_too = request.query.text("marker"), bool(request.query.flag("all"))
    if marker is not None and not re.fullmatch(fields.UUID["pattern"], marker):
        raise unknown_marker(marker)
    with request.ledger.read() as db:

        def read(after: Lease | None, most: int) -> list[Lease]:
            start = after.id if after else marker and marker.lower()
            return leases.page(db, project_id, closed_too, start, most, user_id)

        page = list(map(_lightened, islice(paging.walk(read), paging.page_size(request))))
    return paging.listing(request, "leases", paging.by_id(views.listed(request, page)))


def _lightened(lease: Lease) -> Lease:
    """Without what can be large, and is not listed: a whole page is held for its estimates."""
    flavor = replace(lease.spec.flavor, extra_specs={}, description=None)
    image = replace(lease.spec.image, properties={}, tags=())
    return replace(lease, spec=Spec(flavor=flavor, image=image))


def show(request: Request) -> Json:
    with request.ledger.read() as db:
        lease = _find(request, db)
    return views.shown(request, lease)


def cancel(request: Request) -> None:
    with request.ledger.read() as db:
        lease = _find(request, db)
        for server in leases.servers_of(db, [lease])[lease.id]:
            check_unlocked(server, request.is_admin)
    request.operations.leases.cancel(request.caller, lease.id)


def _find(request: Request, db: Reader) -> Lease:
    lease_id = request.path["lease_id"].lower()
    lease = leases.get_many(db, [lease_id]).get(lease_id)
    if lease is None or not request.may(f"{_RULE}:show", lease.project_id, lease.user_id):
        raise NotFound(f"Lease {request.path['lease_id']} could not be found.")
    request.require(request.rule, lease.project_id, lease.user_id)
    return lease


_QUERY = (*paging.PARAMETERS, "all", "all_projects")

ROUTES = [
    Route("GET", "/leases", f"{_RULE}:index", index, query=_QUERY),
    Route("GET", "/leases/{lease_id}", f"{_RULE}:show", show),
    Route("DELETE", "/leases/{lease_id}", f"{_RULE}:delete", cancel, status=204),
]
