"""Flavors."""

import uuid
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from conductor.api.framework import fields, paging, wire
from conductor.api.framework.routes import Json, Request, Route
from hostler.ledger import flavors
from hostler.ledger.session import Reader
from hostler.model.errors import Conflict, NotFound, bad_field, bad_parameter, unknown_marker
from hostler.model.flavors import Flavor
from hostler.model.searches import FlavorSearch

_EPHEMERAL = "OS-FLV-EXT-DATA:ephemeral"
_IS_PUBLIC = "os-flavor-access:is_public"
_MOST_RXTX_FACTOR = 3.40282e38
_UNREACHABLE_IDS = ("detail", ".", "..")  # as a path, each means something else
_SORT_FIELDS = {
    "flavorid": "id",
    "id": "id",
    "name": "name",
    "vcpus": "vcpus",
    "memory_mb": "memory_mb",
    "root_gb": "root_gb",
    "ephemeral_gb": "ephemeral_gb",
    "swap": "swap_mb",
    "rxtx_factor": "rxtx_factor",
    "is_public": "public",
}
_QUERY = (*paging.PARAMETERS, "is_public", "minRam", "minDisk", "sort_key", "sort_dir")

_DESCRIPTION = fields.nullable(fields.text(0, 65535))
_ID = fields.matching(
    r"(?! )[a-zA-Z0-9. _-]+(?<! )",
    "1 to 255 letters, digits, dots, dashes, underscores and inner spaces",
) | {"type": ["string", "integer", "null"]}
_RXTX_FACTOR = fields.matching(r"[0-9]+(\.[0-9]+)?", "a number above 0") | {
    "type": ["number", "string"],
}


def _create_body(version: int) -> fields.Schema:
    properties = {
        "name": fields.NAME,
        "id": _ID,
        "ram": fields.integer(1),
        "vcpus": fields.integer(1),
        "disk": fields.integer(),
        _EPHEMERAL: fields.integer(),
        "swap": fields.integer(),
        "rxtx_factor": _RXTX_FACTOR,
        _IS_PUBLIC: fields.BOOLEAN,
    }
    if version >= 55:
        properties["description"] = _DESCRIPTION
    return fields.wrapped("flavor", fields.record(properties, ["name", "ram", "vcpus", "disk"]))


_UPDATE_BODY = fields.wrapped(
    "flavor", fields.record({"description": _DESCRIPTION}, ["description"])
)


def find(request: Request, db: Reader) -> Flavor:
    """The flavor that the path names."""
    flavor_id = request.path["flavor_id"]
    flavor = _visible(request, db, flavor_id)
    if flavor is None:
        raise NotFound(f"Flavor {flavor_id} could not be found.")
    return flavor


def index(request: Request) -> Json:
    return _listing(request, _summary)


def detail(request: Request) -> Json:
    return _listing(request, _detail)


def show(request: Request) -> Json:
    with request.ledger.read() as db:
        return {"flavor": _detail(request, find(request, db))}


def create(request: Request) -> Json:
    flavor = _parse(request.body["flavor"])
    with request.ledger.transaction() as tx:
        if flavors.name_taken(tx, flavor.name):
            raise Conflict(f"Flavor with name {flavor.name} already exists.")
        if flavors.get_many(tx, [flavor.id]):
            raise Conflict(f"Flavor with ID {flavor.id} already exists.")
        flavors.add(tx, flavor)
    return {"flavor": _detail(request, flavor)}


def update(request: Request) -> Json:
    with request.ledger.transaction() as tx:
        flavor = replace(find(request, tx), description=request.body["flavor"]["description"])
        flavors.save(tx, flavor)
    return {"flavor": _detail(request, flavor)}


def delete(request: Request) -> None:
    with request.ledger.transaction() as tx:
        flavors.delete(tx, find(request, tx).id)


def _parse(body: Json) -> Flavor:
    flavor_id = str(uuid.uuid4() if body.get("id") is None else body["id"])
    if flavor_id in _UNREACHABLE_IDS:
        raise bad_field("flavor.id", f"something other than {flavor_id!r}")
    rxtx_factor = float(str(body.get("rxtx_factor", 1)))  # as text, a huge number is infinite
    if not 0 < rxtx_factor <= _MOST_RXTX_FACTOR:
        raise bad_field("flavor.rxtx_factor", f"a number above 0 and up to {_MOST_RXTX_FACTOR}")
    return Flavor(
        id=flavor_id,
        name=body["name"],
        vcpus=int(body["vcpus"]),
        memory_mb=int(body["ram"]),
        root_gb=int(body["disk"]),
        ephemeral_gb=int(body.get(_EPHEMERAL, 0)),
        swap_mb=int(body.get("swap", 0)),
        rxtx_factor=rxtx_factor,
        public=fields.is_true(body.get(_IS_PUBLIC, True)),
        description=body.get("description"),
    )


def _visible(request: Request, db: Reader, flavor_id: str) -> Flavor | None:
    flavor = flavors.get_many(db, [flavor_id]).get(flavor_id)
    if flavor is None or flavor.public or request.is_admin:
        return flavor
    granted = (flavor_id, request.caller.project_id) in flavors.grants(db, [flavor_id])
    return flavor if granted else None


def _listing(request: Request, view: Callable[[Request, Flavor], Json]) -> Json:
    search, marker = _search(request), request.query.text("marker")
    with request.ledger.read() as db:
        after = None if marker is None else _visible(request, db, marker)
        if marker is not None and after is None:
            raise unknown_marker(marker)
        found = paging.walk(partial(flavors.page, db, search), after)
        return paging.listing(
            request, "flavors", ((each.id, view(request, each)) for each in found)
        )


def _search(request: Request) -> FlavorSearch:
    query = request.query
    sort_key, sort_dir = query.text("sort_key") or "flavorid", query.text("sort_dir") or "asc"
    if sort_key not in _SORT_FIELDS:
        raise bad_parameter("sort_key", f"one of: {', '.join(_SORT_FIELDS)}")
    if sort_dir not in ("asc", "desc"):
        raise bad_parameter("sort_dir", "asc or desc")
    # As in Nova, a flavor that is granted to the project is listed with the public ones.
    either = (query.text("is_public") or "").lower() == "none"
    private = not either and query.flag("is_public") is False
    whole_cloud = request.is_admin and (either or private)
    return FlavorSearch(
        public=False if private else None,
        usable_by=None if whole_cloud else request.caller.project_id,
        min_memory_mb=query.integer("minRam") or 0,
        min_root_gb=query.integer("minDisk") or 0,
        order_by=_SORT_FIELDS[sort_key],
        descending=sort_dir == "desc",
    )


def _summary(request: Request, flavor: Flavor) -> Json:
    view: Json = {
        "id": flavor.id,
        "name": flavor.name,
        "links": wire.links(request, "flavors", flavor.id),
    }
    if request.version >= 55:
        view["description"] = flavor.description
    return view


def _detail(request: Request, flavor: Flavor) -> Json:
    view = _summary(request, flavor) | {
        "vcpus": flavor.vcpus,
        "ram": flavor.memory_mb,
        "disk": flavor.root_gb,
        _EPHEMERAL: flavor.ephemeral_gb,
        "swap": flavor.swap_mb if flavor.swap_mb or request.version >= 75 else "",
        "rxtx_factor": flavor.rxtx_factor,
        _IS_PUBLIC: flavor.public,
        "OS-FLV-DISABLED:disabled": False,
    }
    if request.version >= 61 and request.may("os_compute_api:os-flavor-extra-specs:index"):
        view["extra_specs"] = flavor.extra_specs
    return view


_READ = "os_compute_api:flavors"
_MANAGE = "os_compute_api:os-flavor-manage"
_ONE = "/flavors/{flavor_id}"

ROUTES = [
    Route("GET", "/flavors", f"{_READ}:index", index, query=_QUERY, tolerant=True),
    Route("GET", "/flavors/detail", f"{_READ}:index", detail, query=_QUERY, tolerant=True),
    Route("GET", _ONE, f"{_READ}:show", show, tolerant=True),
    Route("POST", "/flavors", f"{_MANAGE}:create", create, body=_create_body),
    Route("PUT", _ONE, f"{_MANAGE}:update", update, since=55, body=_UPDATE_BODY),
    Route("DELETE", _ONE, f"{_MANAGE}:delete", delete, status=202),
]
