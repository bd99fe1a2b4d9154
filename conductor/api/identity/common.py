"""What Keystone's resources share: the one domain, some fields, and the form of their lists."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from conductor.api.framework import fields, paging
from conductor.api.framework.routes import Json, Request
from conductor.policy import family
from hostler.model.errors import unknown_marker

T = TypeVar("T")

DOMAIN = {"id": "default", "name": "Default"}
rule = family("identity")


DESCRIPTION = fields.nullable(fields.text(0, 1024))
ENABLED = {"type": "boolean", "description": "true or false"}
THE_DOMAIN = fields.nullable(fields.choice(DOMAIN["id"]))
NO_OPTIONS = fields.record({})


def self_link(request: Request, collection: str, item_id: str) -> Json:
    return {"self": f"{request.service_url}/v3/{collection}/{item_id}"}


def listing(request: Request, key: str, items: Sequence[object]) -> Json:
    url = request.base_url + request.environ["PATH_INFO"]
    return {key: items, "links": {"self": url, "previous": None, "next": None}}


def filtered(request: Request, key: str, items: list[Json]) -> Json:
    """For the short lists, of roles and domains."""
    for name in ("name", "domain_id", "enabled"):
        wanted = request.query.flag(name) if name == "enabled" else request.query.text(name)
        if wanted is not None:
            items = [item for item in items if item[name] == wanted]
    ids, marker = [item["id"] for item in items], request.query.text("marker")
    if marker is not None and marker not in ids:
        raise unknown_marker(marker)
    return paged(
        request, key, paging.by_id(items[0 if marker is None else ids.index(marker) + 1 :])
    )


def searched(
    request: Request,
    key: str,
    search: Callable[[Json, str | None], Iterable[T]],
    view: Callable[[Request, T], Json],
    by: Iterable[str] = ("name", "enabled"),
) -> Json:
    """`search` takes the values that the query wants of the fields `by`, and the marker."""
    query = request.query
    equal = {n: query.flag(n) if n == "enabled" else query.text(n) for n in by if n in query}
    found = search(equal, query.text("marker"))
    if query.text("domain_id") not in (None, DOMAIN["id"]):
        found = ()
    return paged(request, key, paging.by_id(view(request, each) for each in found))


def paged(request: Request, key: str, entries: Iterable[paging.Entry]) -> Json:
    """It is whole, unless a page is asked for or it is very long."""
    asked = any(name in request.query for name in paging.PARAMETERS)
    page, more = paging.fill_and_peek(entries, paging.page_size(request) if asked else None)
    body = listing(request, key, page.items)
    if more:
        body["links"]["next"] = paging.next_url(request, page.last)
        if page.too_large or "limit" not in request.query:  # the SDK follows only a link at the top
            body["next"] = body["links"]["next"]
    return body
