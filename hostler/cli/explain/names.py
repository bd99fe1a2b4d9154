"""The id of what the user named, in any project. An id wins over a name."""

import re
from typing import Any

from hostler.cli.client import Client, Refused
from hostler.cli.lookup import UUID, Item, choose, list_all, usable_images

_LONGEST_NAME = 255


def server(client: Client, given: str) -> str:
    """A name stands for a deleted server only if no other has it."""
    if UUID.fullmatch(given) and _is_server_id(client, given):
        return given
    found: list[Item] = []
    if given.isprintable() and len(given) <= _LONGEST_NAME:
        pattern = "^" + re.sub(r"[\\.^$*+?()\[\]{}|]", r"\\\g<0>", given) + "$"
        for deleted in (False, True):
            found = _servers(client, name=pattern, deleted=deleted)
            if any(each["name"] == given for each in found):
                break
    return choose("server", given, found)


def flavor(client: Client, given: str) -> str:
    return choose(
        "flavor", given, list_all(client.compute, "/flavors", "flavors", is_public="none")
    )


def group(client: Client, given: str) -> str:
    found = list_all(client.compute, "/os-server-groups", "server_groups", all_projects=True)
    return choose("server group", given, found)


def image(client: Client, given: str) -> str:
    """A name never stands for another project's private image."""
    if UUID.fullmatch(given):
        return choose("image", given, list_all(client.image, "/v2/images", "images"))
    return choose("image", given, usable_images(client))


def _servers(client: Client, **query: Any) -> list[Item]:
    """Of the user's own project, if they may list no others."""
    try:
        return list_all(client.compute, "/servers", "servers", all_tenants=True, **query)
    except Refused as refusal:
        if refusal.status != 403:
            raise
        if query["deleted"]:  # nor may they list those
            return []
        return list_all(client.compute, "/servers", "servers", **query)


def _is_server_id(client: Client, given: str) -> bool:
    try:
        client.compute("GET", f"/hostler/explain/{given}")  # it knows deleted servers too
    except Refused as refusal:
        if refusal.status != 404:
            raise
        return False
    return True
