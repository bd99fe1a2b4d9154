"""DISK and NIC: which of the cloud's images and networks they name. Nothing is guessed.

A name must match. Another cloud's number or file path names nothing here, so a flag stands in
for it, or else the only image or network that there is.
"""

import difflib
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from hostler.model.allocations import MB_PER_GB
from hostler.model.errors import Invalid
from hostler.model.text.syntax import quoted
from hostler.templates.parsing import Section

Listed = Mapping[str, Any]  # an image or a network, as the API lists it

_NOT_ROOT = ("swap", "fs", "cdrom")
_GIB = 2**30
_NUMBER = re.compile(r"[0-9]+")
_PATH = re.compile(r"(\.{0,2}|~)/.*|[a-z]+://.*", re.DOTALL)
_MOST_NAMES_SHOWN = 5


class _Kind(NamedTuple):
    noun: str
    title: str  # the field that has its name

    def name_of(self, one: Listed) -> str:
        return quoted(one[self.title] or one["id"])


_IMAGE, _NETWORK = _Kind("image", "name"), _Kind("network", "label")


def root_disk(template: Section, images: Sequence[Listed], flag: str | None) -> tuple[str, int]:
    """The image's id, and the disk's size in GiB."""
    given = None if flag is None else _of_flag(_IMAGE, images, flag)
    disk = _first_disk(template) or Section(())
    image = _named(_IMAGE, images, disk, "SOURCE")
    if image is None:
        image = given or _only_image(images)
        if not given:
            words = f"No DISK names an image; using the only one, {_IMAGE.name_of(image)}."
            (disk if disk.line else template).warn(words)
    elif given and given is not image:
        disk.warn(f"--image is not applied: DISK names the image {_IMAGE.name_of(image)}.")
    least_gb = max(image.get("min_disk") or 0, math.ceil((image.get("virtual_size") or 0) / _GIB))
    size_gb = math.ceil((disk.whole("SIZE") or 0) / MB_PER_GB)
    if 0 < size_gb < least_gb:
        disk.warn(f"DISK/SIZE is not applied: the image needs {least_gb} GiB.", "SIZE")
    return image["id"], max(size_gb, least_gb, 1)


def network_ids(template: Section, networks: Sequence[Listed], flags: Sequence[str]) -> list[str]:
    """One flag stands in for every NIC that names no network. Several do so in turn."""
    given = [_of_flag(_NETWORK, networks, flag) for flag in flags]
    nics = [(nic, _named(_NETWORK, networks, nic)) for nic in template.vectors("NIC")]
    if not nics:
        return [network["id"] for network in given]
    unnamed = sum(network is None for _, network in nics)
    if given and not unnamed:
        template.warn("--network is not applied: each NIC names its network.")
    elif len(given) not in (0, 1, unnamed):
        raise Invalid(
            f"--network is given {len(given)} times. Give it once, or once for each NIC that "
            f"names no network: there {'is' if unnamed == 1 else 'are'} {unnamed}."
        )
    stand_ins = iter(given * unnamed)
    chosen = (named or next(stand_ins, None) or _only_network(nic, networks) for nic, named in nics)
    return [network["id"] for network in chosen if network]


def _first_disk(template: Section) -> Section | None:
    root = None
    for disk in template.vectors("DISK"):
        kind = disk.peek("TYPE").strip().lower()
        if root is None and kind not in _NOT_ROOT:
            root = disk
        else:
            disk.drop("a server has one disk, its root disk")
    return root


def _named(kind: _Kind, listed: Sequence[Listed], vector: Section, *aliases: str) -> Listed | None:
    def unless(foreign: re.Pattern[str], text: str) -> Listed | None:
        return None if foreign.fullmatch(text) else _require(kind, listed, text)

    key = kind.noun.upper()
    by_id = vector.read(partial(unless, _NUMBER), f"{key}_ID")
    return by_id or vector.read(partial(unless, _PATH), key, *aliases)


def _only_image(images: Sequence[Listed]) -> Listed:
    usable = [one for one in images if one.get("status") == "active" and not one.get("os_hidden")]
    if len(usable) == 1:
        return usable[0]
    if not usable:
        raise Invalid("No DISK names an image, and your project has no active one. Upload one.")
    raise Invalid(f"No DISK names an image of this cloud. Give --image: {_some(_IMAGE, usable)}.")


def _only_network(nic: Section, networks: Sequence[Listed]) -> Listed | None:
    if not networks:
        nic.drop("the cloud has no network")
        return None
    if len(networks) > 1:
        raise Invalid(
            f"line {nic.line}: NIC names no network of this cloud. "
            f"Give --network: {_some(_NETWORK, networks)}."
        )
    nic.warn(f"NIC names no network; using the only one, {_NETWORK.name_of(networks[0])}.")
    return networks[0]


def _of_flag(kind: _Kind, listed: Sequence[Listed], wanted: str) -> Listed:
    try:
        return _require(kind, listed, wanted)
    except Invalid as error:
        raise Invalid(f"--{kind.noun}: {error}") from None


def _require(kind: _Kind, listed: Sequence[Listed], wanted: str) -> Listed:
    if found := _find(kind, listed, wanted):
        return found
    missing = f"no {kind.noun} has the name or id {quoted(wanted)}"
    by_name = {one[kind.title].casefold(): one for one in listed if one[kind.title]}
    if near := difflib.get_close_matches(wanted.casefold()[:255], by_name):
        raise Invalid(f"{missing}; did you mean {_some(kind, map(by_name.__getitem__, near))}?")
    if listed:
        raise Invalid(f"{missing}. Your project can use {_some(kind, listed)}.")
    raise Invalid(f"{missing}. Your project can use none.")


def _find(kind: _Kind, listed: Sequence[Listed], wanted: str) -> Listed | None:
    """By id, by exact name, and then by name in any letter case."""
    wanted = wanted.strip()
    for found in (
        [one for one in listed if one["id"].lower() == wanted.lower()],
        [one for one in listed if one[kind.title] == wanted],
        [one for one in listed if (one[kind.title] or one["id"]).casefold() == wanted.casefold()],
    ):
        if len(found) > 1:
            ids = ", ".join(sorted(one["id"] for one in found)[:3])
            raise Invalid(f"the name {quoted(wanted)} is not unique; give an id, such as {ids}.")
        if found:
            return found[0]
    return None


def _some(kind: _Kind, listed: Iterable[Listed]) -> str:
    *names, last = map(kind.name_of, listed)
    if len(names) >= _MOST_NAMES_SHOWN:
        names, last = names[:_MOST_NAMES_SHOWN], f"{len(names) + 1 - _MOST_NAMES_SHOWN} more"
    return f"{', '.join(names)} or {last}" if names else last
