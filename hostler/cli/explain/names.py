"""The id of what the user named, in any project. An id wins over a name."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from hostler.cli.client import Client, Refused
from hostler.conf.ini import suggestion
from hostler.model.errors import Conflict, NotFound

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_LONGEST_NAME = 255
_MOST_IDS_SHOWN = 5

_Item = dict[str, Any]


def server(client: Client, given: str) -> str:
    """A name stands for a deleted server only if no other has it."""
    if _UUID.fullmatch(given) and _is_server_id(client, given):
        return given
    found: list[_Item] = []
    if given.isprintable() and len(given) <= _LONGEST_NAME:
        pattern = "^" + re.sub(r"[\\.^$]", r"\\\g<0>", given) + "$"
        for deleted in (False, True):
            found = _servers(client, name=pattern, deleted=deleted)
            if any(each["name"] == given for each in found):
                break
    return _choose("server", given, found)


def flavor(client: Client, given: str) -> str:
    return _choose("flavor", given, _list(client.compute, "/flavors", "flavors", is_public="none"))


def group(client: Client, given: str) -> str:
    found = _list(client.compute, "/os-server-groups", "server_groups", all_projects=True)
    return _choose("server group", given, found)


def image(client: Client, given: str) -> str:
    return _choose("image", given, _list(client.image, "/v2/images", "images"))


def _servers(client: Client, **query: Any) -> list[_Item]:
    """Of the user's own project, if they may list no others."""
    try:
        return _list(client.compute, "/servers", "servers", all_tenants=True, **query)
    except Refused as refusal:
        if refusal.status != 403:
            raise
        return _list(client.compute, "/servers", "servers", **query)


def _is_server_id(client: Client, given: str) -> bool:
    try:
        client.compute("GET", f"/hostler/explain/{given}")  # it knows deleted servers too
    except Refused as refusal:
        if refusal.status != 404:
            raise
        return False
    return True


def _list(ask: Callable[..., Any], path: str, key: str, **query: Any) -> list[_Item]:
    found: list[_Item] = []
    while page := ask("GET", path, marker=found[-1]["id"] if found else None, **query)[key]:
        found += page
    return found


def _choose(kind: str, given: str, items: Sequence[_Item]) -> str:
    own_id = given.lower() if _UUID.fullmatch(given) else given
    ids: list[str] = [item["id"] for item in items if item["id"] in (given, own_id)]
    ids = ids or [item["id"] for item in items if item["name"] == given]
    if not ids:
        known = [item["name"] for item in items if item["name"]]
        raise NotFound(f"no {kind} has the name or id {given}{suggestion(given, known)}")
    if len(ids) > 1:
        shown = ", ".join(ids[:_MOST_IDS_SHOWN]) + (", ..." if len(ids) > _MOST_IDS_SHOWN else "")
        raise Conflict(f"{len(ids)} {kind}s are named {given}; give one's id: {shown}")
    return ids[0]
