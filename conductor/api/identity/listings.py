"""Keystone's lists: filtered, and whole unless a page is asked for or they are very long."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from conductor.api.framework import paging
from conductor.api.framework.routes import Json, Request
from conductor.api.identity import views
from hostler.model.errors import unknown_marker
from hostler.model.identity import Project, User

A = TypeVar("A", User, Project)

FILTERS = ("name", "domain_id", "enabled", *paging.PARAMETERS)


def searched(
    request: Request, key: str, read: Callable[..., Sequence[A]], view: Callable[[A], Json]
) -> Json:
    """`read` takes a name to go on from, the most to give, and the values that fields must have."""
    equal: dict[str, Any] = {
        "name": request.query.text("name"),
        "enabled": request.query.flag("enabled"),
    }
    equal = {field: value for field, value in equal.items() if value is not None}
    after = None
    if (marker := request.query.text("marker")) is not None:
        after = next(iter(read("", 1, **equal | {"id": marker})), None)
        if after is None:
            raise unknown_marker(marker)
    if request.query.text("domain_id") not in (None, views.DOMAIN["id"]):
        return paged(request, key, ())
    found = paging.walk(lambda last, most: read(last.name if last else "", most, **equal), after)
    return paged(request, key, paging.by_id(map(view, found)))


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


def paged(request: Request, key: str, entries: Iterable[paging.Entry]) -> Json:
    asked = any(name in request.query for name in paging.PARAMETERS)
    page, more = paging.fill_and_peek(entries, paging.page_size(request) if asked else None)
    body = views.listing(request, key, page.items)
    if more:
        body["links"]["next"] = paging.next_url(request, page.last)
        if page.too_large or "limit" not in request.query:  # the SDK follows only a link at the top
            body["next"] = body["links"]["next"]
    return body
