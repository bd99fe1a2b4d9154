"""Nova's paging: `limit` and `marker` in, `*_links` out."""

from collections.abc import Callable, Sequence
from typing import TypeVar
from urllib.parse import quote, urlencode

from conductor.api.call import Call, Json
from hostler.model.errors import Invalid

T = TypeVar("T")

PARAMETERS = ("limit", "marker")


def page_size(call: Call) -> int:
    most: int = call.conf.api.max_limit
    asked = call.query.integer("limit", 0, 2**63 - 1)
    return most if asked is None else min(asked, most)


def unknown_marker(marker: str) -> Invalid:
    return Invalid(f"Invalid input for query parameter marker: {marker} was not found.")


def page_of(call: Call, items: Sequence[T], marker_of: Callable[[T], str]) -> Sequence[T]:
    """The page that the call asks for, out of a list that is small enough to hold whole."""
    start, marker = 0, call.query.text("marker")
    if marker is not None:
        start = next((n for n, item in enumerate(items, 1) if marker_of(item) == marker), 0)
        if not start:
            raise unknown_marker(marker)
    return items[start : start + page_size(call)]


def next_url(call: Call, marker: str) -> str:
    pairs = [pair for pair in call.query.pairs if pair[0] != "marker"]
    path = quote(call.environ["PATH_INFO"], encoding="latin-1")
    return f"{call.base_url}{path}?{urlencode([*pairs, ('marker', marker)])}"


def listing(
    call: Call, key: str, page: list[Json], marker_field: str = "id", links_key: str | None = None
) -> Json:
    """`{key: page}`, with a link to the next page if this one is full."""
    body: Json = {key: page}
    if page and len(page) >= page_size(call):
        url = next_url(call, str(page[-1][marker_field]))
        body[links_key or f"{key}_links"] = [{"rel": "next", "href": url}]
    return body
