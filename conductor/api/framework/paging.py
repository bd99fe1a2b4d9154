"""Nova's paging: `limit` and `marker` in, `*_links` out. A page is bounded in bytes as well."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote, urlencode

import msgspec

from conductor.api.framework.routes import Json, Request
from hostler.runtime import timeslice

PARAMETERS = ("limit", "marker")
MOST_PAGE_BYTES = 4 * 1024 * 1024


Entry = tuple[str, Json]  # an item, after the marker that stands for it


class Page(NamedTuple):
    items: list[msgspec.Raw]
    last: str  # the marker of the last item
    too_large: bool  # it ends early, and more items follow


def page_size(request: Request) -> int:
    most: int = request.conf.api.max_limit
    asked = request.query.integer("limit", 0, 2**63 - 1)
    return most if asked is None else min(asked, most)


def fill(entries: Iterable[Entry], most: int | None = None) -> Page:
    """It takes no entry beyond the `most`th. An item of any size fits on a page by itself."""
    items: list[msgspec.Raw] = []
    last, size = "", 0
    for marker, item in entries if most != 0 else ():
        encoded = msgspec.json.encode(item)
        size += len(encoded) + 1
        if size > MOST_PAGE_BYTES and items:
            return Page(items, last, too_large=True)
        items.append(msgspec.Raw(encoded))
        last = marker
        if len(items) == most:
            break
        timeslice.pause()
    return Page(items, last, too_large=False)


def fill_and_peek(entries: Iterable[Entry], most: int | None) -> tuple[Page, bool]:
    """The page, and whether anything follows it."""
    rest = iter(entries)
    page = fill(rest, most)
    return page, page.too_large or (bool(page.items) and next(rest, None) is not None)


def next_url(request: Request, marker: str) -> str:
    pairs = [pair for pair in request.query.pairs if pair[0] != "marker"]
    path = quote(request.environ["PATH_INFO"], encoding="latin-1")
    return f"{request.base_url}{path}?{urlencode([*pairs, ('marker', marker)])}"


def body_of(
    request: Request, key: str, page: Page, more: bool, links_key: str | None = None
) -> Json:
    body: Json = {key: page.items}
    if more:
        body[links_key or f"{key}_links"] = [{"rel": "next", "href": next_url(request, page.last)}]
    return body


def listing(
    request: Request,
    key: str,
    entries: Iterable[Entry],
    paged: bool = True,
    links_key: str | None = None,
) -> Json:
    """`{key: page}`, with a link to the next page if this one is full.

    A list that Nova gives whole is not `paged`: only its size in bytes ends a page of it.
    """
    most = page_size(request) if paged else None
    page = fill(entries, most)
    return body_of(request, key, page, page.too_large or 0 < len(page.items) == most, links_key)


def by_id(items: Iterable[Json]) -> Iterator[Entry]:
    return ((str(item["id"]), item) for item in items)
