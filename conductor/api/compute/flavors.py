"""Flavors, their extra specs, and their access lists."""

import uuid
from collections.abc import Callable, Mapping
from functools import partial

from conductor import flavors
from conductor.api.framework import fields, paging, wire
from conductor.api.framework.query import check_choice
from conductor.api.framework.routes import Json, Request, Route, action
from conductor.policy import ADMIN, ANY_READER, READER, family
from hostler.model.errors import bad_field, bad_parameter
from hostler.model.flavors import Flavor
from hostler.model.searches import FlavorSearch
from hostler.model.specs import check_spec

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
_TENANT = fields.wrapped("tenant", fields.text(1))

_MOST_CHARACTERS = 255
SPECS = fields.mapping(
    fields.matching(
        r"[a-zA-Z0-9_:. -]+",
        "names of 1 to 255 letters, digits, spaces, dots, dashes, underscores and colons",
    ),
    fields.text(0, _MOST_CHARACTERS) | {"type": ["string", "number"]},
    flavors.MOST_SPECS,
)
_FIELDS = {
    "name": fields.NAME,
    "id": _ID,
    "ram": fields.integer(1),
    "vcpus": fields.integer(1),
    "disk": fields.integer(),
    _EPHEMERAL: fields.integer(),
    "swap": fields.integer(),
    "rxtx_factor": _RXTX_FACTOR,
    _IS_PUBLIC: fields.BOOLEAN,
    "description": fields.since(55, _DESCRIPTION),
}
_CREATE_BODY = fields.wrapped("flavor", fields.record(_FIELDS, ["name", "ram", "vcpus", "disk"]))
_SPECS_BODY = fields.wrapped("extra_specs", SPECS)
_UPDATE_BODY = fields.wrapped("flavor", fields.wrapped("description", _DESCRIPTION))


def index(view: Callable[[Request, Flavor], Json], request: Request) -> Json:
    found = flavors.search(request, _search(request), request.query.text("marker"))
    return paging.listing(request, "flavors", ((each.id, view(request, each)) for each in found))


def show(request: Request, flavor_id: str) -> Json:
    return {"flavor": _detail(request, flavors.get(request, flavor_id))}


def create(request: Request) -> Json:
    flavors.create(request, flavor := _parse(request.body["flavor"]))
    return {"flavor": _detail(request, flavor)}


def update(request: Request, flavor_id: str) -> Json:
    flavor = flavors.set_description(request, flavor_id, request.body["flavor"]["description"])
    return {"flavor": _detail(request, flavor)}


def show_specs(request: Request, flavor_id: str, key: str | None = None) -> Json:
    flavor = flavors.get(request, flavor_id)
    if key is None:
        return {"extra_specs": flavor.extra_specs}
    return {key: flavors.extra_spec(flavor, key)}


def set_specs(request: Request, flavor_id: str, key: str | None = None) -> Json:
    body: Json = request.body
    if key is not None and list(body) != [key]:
        raise bad_field("body", f"an object whose one key is {key}, as in the path")
    specs = checked_specs(body["extra_specs"] if key is None else body, request.version >= 86)
    flavors.set_extra_specs(request, flavor_id, specs)
    return body


def show_access(request: Request, flavor_id: str) -> Json:
    return _access(flavor_id, flavors.access_list(request, flavor_id))


def add_access(request: Request, flavor_id: str) -> Json:
    project_id = request.body["addTenantAccess"]["tenant"]
    return _access(flavor_id, flavors.grant(request, flavor_id, project_id, request.version < 7))


def remove_access(request: Request, flavor_id: str) -> Json:
    project_id = request.body["removeTenantAccess"]["tenant"]
    return _access(flavor_id, flavors.revoke(request, flavor_id, project_id))


def checked_specs(given: Mapping[str, str | float], strictly: bool) -> dict[str, str]:
    specs = {key: str(value) for key, value in given.items()}
    for key, value in specs.items():
        if len(value) > _MOST_CHARACTERS:
            raise bad_field(key, f"at most {_MOST_CHARACTERS} characters")
        if strictly:
            check_spec(key, value)
    return specs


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


def _search(request: Request) -> FlavorSearch:
    query = request.query
    sort_key, sort_dir = query.text("sort_key") or "flavorid", query.text("sort_dir") or "asc"
    check_choice("sort_key", sort_key, _SORT_FIELDS)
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
        "links": wire.links(request, "flavors", wire.in_url(flavor.id)),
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
    if request.version >= 61 and request.may(SPECS_RULE):
        view["extra_specs"] = flavor.extra_specs
    return view


def _access(flavor_id: str, project_ids: list[str]) -> Json:
    return {"flavor_access": [{"flavor_id": flavor_id, "tenant_id": each} for each in project_ids]}


_rule = family("os_compute_api")
_manage = family("os_compute_api:os-flavor-manage")
_specs = family("os_compute_api:os-flavor-extra-specs")
SPECS_RULE = _specs("index", READER)
_LIST_RULE = _rule("flavors:index", ANY_READER)
_ACCESS_RULE = _rule("os-flavor-access", ADMIN)
_grant = family(_ACCESS_RULE)
_read = partial(Route, "GET", tolerant=True)
_ONE = "/flavors/{flavor_id}"
_SPECS, _SPEC = f"{_ONE}/os-extra_specs", _ONE + "/os-extra_specs/{key}"

ROUTES = [
    _read("/flavors", _LIST_RULE, partial(index, _summary), query=_QUERY),
    _read("/flavors/detail", _LIST_RULE, partial(index, _detail), query=_QUERY),
    _read(_ONE, _rule("flavors:show", ANY_READER), show),
    Route("POST", "/flavors", _manage("create", ADMIN), create, body=_CREATE_BODY),
    Route("PUT", _ONE, _manage("update", ADMIN), update, since=55, body=_UPDATE_BODY),
    Route("DELETE", _ONE, _manage("delete", ADMIN), flavors.delete, status=202),
    _read(_SPECS, SPECS_RULE, show_specs),
    _read(_SPEC, _specs("show", READER), show_specs),
    Route("POST", _SPECS, _specs("create", ADMIN), set_specs, body=_SPECS_BODY),
    Route("PUT", _SPEC, _specs("update", ADMIN), set_specs, body=SPECS),
    Route("DELETE", _SPEC, _specs("delete", ADMIN), flavors.delete_extra_spec),
    _read(f"{_ONE}/os-flavor-access", _ACCESS_RULE, show_access),
    action(_ONE, "addTenantAccess", _grant("add_tenant_access", ADMIN), add_access, _TENANT),
    action(
        _ONE, "removeTenantAccess", _grant("remove_tenant_access", ADMIN), remove_access, _TENANT
    ),
]
