"""Host aggregates."""

import re
from collections.abc import Iterator

from conductor import aggregates
from conductor.api.framework import faults, fields, paging, wire
from conductor.api.framework.routes import Json, Request, Route
from hostler.ledger import aggregates as stored
from hostler.ledger.session import Reader
from hostler.model.aggregates import MOST_KEYS, ZONE, Aggregate
from hostler.model.errors import Invalid, NotFound, bad_field


def index(request: Request) -> Json:
    after = request.query.integer("marker") or 0
    with request.ledger.snapshot() as db:
        return paging.listing(request, "aggregates", _walk(request, db, after), paged=False)


def _walk(request: Request, db: Reader, after: int) -> Iterator[paging.Entry]:
    while some := stored.page(db, after, paging.ROWS_AT_ONCE):
        hosts = stored.hosts_of(db, [aggregate.id for aggregate in some])
        yield from paging.by_id(_view(request, each, hosts[each.id]) for each in some)
        after = some[-1].id


def show(request: Request) -> Json:
    with request.ledger.snapshot() as db:
        return _reply(request, db, _find(request, db))


def create(request: Request) -> Json:
    given = request.body["aggregate"]
    created = request.ledger.write(lambda tx: aggregates.create(tx, given["name"], given.get(ZONE)))
    return {"aggregate": _summary(request, created)}


def update(request: Request) -> Json:
    given = request.body["aggregate"]
    if not given:
        raise bad_field("aggregate", f"an object with name or {ZONE}")
    return _update(request, given.get("name"), {ZONE: given[ZONE]} if ZONE in given else {})


def set_metadata(request: Request) -> Json:
    given, keystone = request.body["set_metadata"]["metadata"], bool(request.backend.keystone)
    with request.ledger.read() as db:
        changes = aggregates.with_project_ids(db, _find(request, db), given, keystone)
    return _update(request, None, changes)


def delete(request: Request) -> None:
    request.ledger.write(lambda tx: aggregates.delete(tx, _find(request, tx)))


def add_host(request: Request) -> Json:
    host = request.body["add_host"]["host"]
    with request.ledger.transaction() as tx:
        aggregate = _find(request, tx)
        aggregates.add_host(tx, aggregate, host, request.conf.default_availability_zone)
        return _reply(request, tx, aggregate)


def remove_host(request: Request) -> Json:
    host = request.body["remove_host"]["host"]
    with request.ledger.transaction() as tx:
        aggregate = _find(request, tx)
        aggregates.remove_host(tx, aggregate, host, request.conf.default_availability_zone)
        return _reply(request, tx, aggregate)


def cache_images(request: Request) -> None:
    raise faults.not_served("caching images on an aggregate's hosts")


def _update(request: Request, name: str | None, changes: aggregates.Changes) -> Json:
    default_zone = request.conf.default_availability_zone
    with request.ledger.transaction() as tx:
        found = _find(request, tx)
        try:
            updated = aggregates.update(tx, found, name or found.name, changes, default_zone)
        except aggregates.ZoneInUse as refusal:
            raise Invalid(str(refusal)) from None  # Nova's 409 is for adding or removing a host
        return _reply(request, tx, updated)


def _find(request: Request, db: Reader) -> Aggregate:
    text = request.path["aggregate_id"]
    if not re.fullmatch(r"-?[0-9]{1,19}", text):
        raise Invalid(f"The aggregate ID {text} is not an integer.")
    if abs(int(text)) > fields.MOST_INTEGER:
        raise NotFound(f"Aggregate {text} could not be found.")
    return aggregates.find(db, int(text))


def _reply(request: Request, db: Reader, aggregate: Aggregate) -> Json:
    return {"aggregate": _view(request, aggregate, aggregates.members(db, aggregate))}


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
_METADATA = fields.mapping(_KEY, fields.nullable(fields.text()), 2 * MOST_KEYS)

_RULE = "os_compute_api:os-aggregates"
_ALL = "/os-aggregates"
_ONE = _ALL + "/{aggregate_id}"

ROUTES = [
    Route("GET", _ALL, f"{_RULE}:index", index, query=("marker",), tolerant=True),
    Route("POST", _ALL, f"{_RULE}:create", create, body=_CREATE_BODY),
    Route("GET", _ONE, f"{_RULE}:show", show),
    Route("PUT", _ONE, f"{_RULE}:update", update, body=_UPDATE_BODY),
    Route("DELETE", _ONE, f"{_RULE}:delete", delete),
    *(
        Route(
            "POST",
            f"{_ONE}/action",
            f"{_RULE}:{action}",
            handler,
            action=action,
            body=fields.wrapped(action, arguments),
        )
        for action, handler, arguments in (
            ("add_host", add_host, _HOST),
            ("remove_host", remove_host, _HOST),
            ("set_metadata", set_metadata, fields.wrapped("metadata", _METADATA)),
        )
    ),
    Route(
        "POST", f"{_ONE}/images", f"{_RULE}:images", cache_images, since=81, body={"type": "object"}
    ),
]
