"""Host aggregates."""

import re

from conductor import aggregates
from conductor.api.framework import faults, fields, paging, wire
from conductor.api.framework.routes import Json, Request, Route, action
from conductor.policy import ADMIN, family
from hostler.model.aggregates import MOST_KEYS, ZONE, Aggregate
from hostler.model.errors import Invalid, NotFound, bad_field


def index(request: Request) -> Json:
    found = aggregates.search(request, request.query.integer("marker") or 0)
    entries = paging.by_id(_view(request, *each) for each in found)
    return paging.listing(request, "aggregates", entries, paged=False)


def show(request: Request, aggregate_id: str) -> Json:
    return {"aggregate": _view(request, *aggregates.get(request, _id(aggregate_id)))}


def create(request: Request) -> Json:
    given = request.body["aggregate"]
    created = aggregates.create(request, given["name"], given.get(ZONE))
    return {"aggregate": _summary(request, created)}


def update(request: Request, aggregate_id: str) -> Json:
    if "set_metadata" in request.body:
        name, changes = None, request.body["set_metadata"]["metadata"]
    elif given := request.body["aggregate"]:
        name, changes = given.get("name"), {ZONE: given[ZONE]} if ZONE in given else {}
    else:
        raise bad_field("aggregate", f"an object with name or {ZONE}")
    edited = aggregates.edit(request, _id(aggregate_id), name, changes)
    return {"aggregate": _view(request, *edited)}


def delete(request: Request, aggregate_id: str) -> None:
    aggregates.delete(request, _id(aggregate_id))


def change_hosts(request: Request, aggregate_id: str) -> Json:
    ((name, given),) = request.body.items()
    edited = aggregates.set_membership(
        request, _id(aggregate_id), given["host"], name == "add_host"
    )
    return {"aggregate": _view(request, *edited)}


def cache_images(request: Request, aggregate_id: str) -> None:
    raise faults.not_served("caching images on an aggregate's hosts")


def _id(text: str) -> int:
    if not re.fullmatch(r"-?[0-9]{1,19}", text):
        raise Invalid(f"The aggregate ID {text} is not an integer.")
    if abs(int(text)) > fields.MOST_INTEGER:
        raise NotFound(f"Aggregate {text} could not be found.")
    return int(text)


def _view(request: Request, aggregate: Aggregate, hosts: list[str]) -> Json:
    return _summary(request, aggregate) | {"hosts": hosts, "metadata": aggregate.metadata}


def _summary(request: Request, aggregate: Aggregate) -> Json:
    view: Json = {
        "id": aggregate.id,
        "name": aggregate.name,
        ZONE: aggregate.zone,
        "created_at": wire.precise_time(aggregate.created_at),
        "updated_at": wire.precise_time(aggregate.updated_at),
        "deleted": False,
        "deleted_at": None,
    }
    if request.version >= 41:
        view["uuid"] = aggregate.uuid
    return view


_FIELDS = {"name": fields.NAME, ZONE: fields.nullable(fields.NAME)}
_CREATE_BODY = fields.wrapped("aggregate", fields.record(_FIELDS, required=["name"]))
_UPDATE_BODY = fields.wrapped("aggregate", fields.record(_FIELDS))
_HOST = fields.wrapped("host", fields.text(1))
_KEY = fields.matching(r"[a-zA-Z0-9_:. -]+", "1 to 255 letters, digits, spaces and -_:.")
# Twice the limit, so that one request can remove every key and set as many.
_METADATA = fields.wrapped(
    "metadata", fields.mapping(_KEY, fields.nullable(fields.text()), 2 * MOST_KEYS)
)

_rule = family("os_compute_api:os-aggregates")
_ALL, _ONE = "/os-aggregates", "/os-aggregates/{aggregate_id}"

ROUTES = [
    Route("GET", _ALL, _rule("index", ADMIN), index, query=("marker",), tolerant=True),
    Route("POST", _ALL, _rule("create", ADMIN), create, body=_CREATE_BODY),
    Route("GET", _ONE, _rule("show", ADMIN), show),
    Route("PUT", _ONE, _rule("update", ADMIN), update, body=_UPDATE_BODY),
    Route("DELETE", _ONE, _rule("delete", ADMIN), delete),
    action(_ONE, "add_host", _rule("add_host", ADMIN), change_hosts, _HOST),
    action(_ONE, "remove_host", _rule("remove_host", ADMIN), change_hosts, _HOST),
    action(_ONE, "set_metadata", _rule("set_metadata", ADMIN), update, _METADATA),
    Route(
        "POST",
        f"{_ONE}/images",
        _rule("images", ADMIN),
        cache_images,
        since=81,
        body={"type": "object"},
    ),
]
