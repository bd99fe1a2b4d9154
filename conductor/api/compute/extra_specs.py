"""A flavor's extra specs."""

from collections.abc import Mapping

from msgspec.structs import replace

from conductor.api.compute.flavors import find
from conductor.api.framework import fields
from conductor.api.framework.routes import Json, Request, Route
from hostler.ledger import flavors
from hostler.model.errors import Invalid, NotFound, bad_field
from hostler.model.flavors import Flavor
from hostler.model.specs import check_spec

MOST_SPECS = 1000

_MOST_CHARACTERS = 255
SPECS = fields.mapping(
    fields.matching(
        r"[a-zA-Z0-9_:. -]+",
        "names of 1 to 255 letters, digits, spaces, dots, dashes, underscores and colons",
    ),
    fields.text(0, _MOST_CHARACTERS) | {"type": ["string", "number"]},
    MOST_SPECS,
)


def index(request: Request) -> Json:
    with request.ledger.read() as db:
        return {"extra_specs": find(request, db).extra_specs}


def show(request: Request) -> Json:
    with request.ledger.read() as db:
        flavor = find(request, db)
    key = _existing_key(request, flavor)
    return {key: flavor.extra_specs[key]}


def create(request: Request) -> Json:
    _store(request, request.body["extra_specs"])
    return {"extra_specs": request.body["extra_specs"]}


def update(request: Request) -> Json:
    key = request.path["key"]
    if list(request.body) != [key]:
        raise bad_field("body", f"an object whose one key is {key}, as in the path")
    _store(request, request.body)
    return {key: request.body[key]}


def delete(request: Request) -> None:
    with request.ledger.transaction() as tx:
        flavor = find(request, tx)
        specs = dict(flavor.extra_specs)
        del specs[_existing_key(request, flavor)]
        flavors.save(tx, replace(flavor, extra_specs=specs))


def _existing_key(request: Request, flavor: Flavor) -> str:
    key = request.path["key"]
    if key not in flavor.extra_specs:
        raise NotFound(f"Flavor {flavor.id} has no extra spec {key}.")
    return key


def checked(given: Mapping[str, str | float], strictly: bool) -> dict[str, str]:
    specs = {key: str(value) for key, value in given.items()}
    for key, value in specs.items():
        if len(value) > _MOST_CHARACTERS:
            raise bad_field(key, f"at most {_MOST_CHARACTERS} characters")
        if strictly:
            check_spec(key, value)
    return specs


def _store(request: Request, given: Mapping[str, str | float]) -> None:
    specs = checked(given, strictly=request.version >= 86)
    with request.ledger.transaction() as tx:
        flavor = find(request, tx)
        merged = flavor.extra_specs | specs
        if len(merged) > MOST_SPECS:
            raise Invalid(f"A flavor may have {MOST_SPECS} extra specs at most.")
        flavors.save(tx, replace(flavor, extra_specs=merged))


_RULE = "os_compute_api:os-flavor-extra-specs"
_ALL = "/flavors/{flavor_id}/os-extra_specs"
_ONE = _ALL + "/{key}"

ROUTES = [
    Route("GET", _ALL, f"{_RULE}:index", index, tolerant=True),
    Route("POST", _ALL, f"{_RULE}:create", create, body=fields.wrapped("extra_specs", SPECS)),
    Route("GET", _ONE, f"{_RULE}:show", show, tolerant=True),
    Route("PUT", _ONE, f"{_RULE}:update", update, body=SPECS),
    Route("DELETE", _ONE, f"{_RULE}:delete", delete),
]
