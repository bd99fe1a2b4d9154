"""Small pieces that many replies share."""

from datetime import UTC, datetime
from functools import lru_cache
from urllib.parse import quote

from conductor.api.framework.routes import Json, Request
from hostler.model.text.times import iso_time


def optional_time(seconds: float | None) -> str | None:
    return None if seconds is None else iso_time(seconds)


def precise_time(seconds: float | None) -> str | None:
    """2030-01-31T12:00:00.000000, which is how Nova gives all but `created` and `updated`."""
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds")[:-6]


def links(request: Request, collection: str, item_id: str) -> list[Json]:
    """A Compute resource's `self` and `bookmark` links. The id must be fit for a URL."""
    return [
        {"rel": "self", "href": f"{request.service_url}/{collection}/{item_id}"},
        {"rel": "bookmark", "href": f"{request.base_url}/compute/{collection}/{item_id}"},
    ]


def bookmark(request: Request, collection: str, item_id: str) -> list[Json]:
    href = f"{request.base_url}/compute/{collection}/{in_url(item_id)}"
    return [{"rel": "bookmark", "href": href}]


@lru_cache(maxsize=1024)
def in_url(item_id: str) -> str:
    return quote(item_id, safe="")
