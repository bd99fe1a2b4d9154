"""Reading a whole listing, and finding in it what the user named. An id wins over a name."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from hostler.cli.client import Client
from hostler.conf.ini import suggestion
from hostler.model.errors import Conflict, NotFound

UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_MOST_IDS_SHOWN = 5

Item = dict[str, Any]


def list_all(ask: Callable[..., Any], path: str, key: str, **query: Any) -> list[Item]:
    found: list[Item] = []
    while page := ask("GET", path, marker=found[-1]["id"] if found else None, **query)[key]:
        found += page
    return found


def usable_images(client: Client) -> list[Item]:
    """The public ones and the project's own. An admin's listing has other projects' too."""
    listed = list_all(client.image, "/v2/images", "images")
    return [i for i in listed if i["visibility"] == "public" or i["owner"] == client.project_id]


def choose(kind: str, given: str, items: Sequence[Item]) -> str:
    own_id = given.lower() if UUID.fullmatch(given) else given
    ids: list[str] = [item["id"] for item in items if item["id"] in (given, own_id)]
    ids = ids or [item["id"] for item in items if item["name"] == given]
    if not ids:
        known = [item["name"] for item in items if item["name"]]
        raise NotFound(f"no {kind} has the name or id {given}{suggestion(given, known)}")
    if len(ids) > 1:
        shown = ", ".join(ids[:_MOST_IDS_SHOWN]) + (", ..." if len(ids) > _MOST_IDS_SHOWN else "")
        raise Conflict(f"{len(ids)} {kind}s are named {given}; give one's id: {shown}")
    return ids[0]
