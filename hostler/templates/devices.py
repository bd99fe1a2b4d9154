"""DISK and NIC: which of the cloud's images and networks they name, or what stands in."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from hostler.model.errors import Invalid
from hostler.model.resources import MB_PER_GB
from hostler.model.syntax import quoted
from hostler.templates.reading import Section

Listed = Mapping[str, Any]  # an image or a network, as the API lists it

_NOT_ROOT = ("swap", "fs", "cdrom")
_GIB = 2**30


def root_disk(
    template: Section, images: Sequence[Listed], fallback: str | None, memory_mb: int
) -> tuple[str, int]:
    """The image's id, and the disk's size in GiB."""
    given = _find(images, "name", fallback) if fallback else None
    if fallback and not given:
        raise Invalid(f"--image: no image has the name or id {quoted(fallback)}.")
    disk = _first_disk(template) or Section(())
    wanted = disk.text("IMAGE_ID", "IMAGE", "SOURCE")
    image = _find(images, "name", wanted) if wanted else None
    if image is None:
        image = given or _default_image(images, memory_mb)
        instead = f"using {'' if given else 'the default image, '}{_title(image, 'name')}"
        if wanted:
            disk.warn(f"DISK names the unknown image {quoted(wanted)}; {instead}.")
        elif not given:
            template.warn(f"No DISK names an image; {instead}.")
    elif given and given is not image:
        disk.warn(f"--image is not applied: DISK names the image {_title(image, 'name')}.")
    least_gb = max(image.get("min_disk") or 0, math.ceil((image.get("virtual_size") or 0) / _GIB))
    size_gb = math.ceil((disk.whole("SIZE") or 0) / MB_PER_GB)
    if 0 < size_gb < least_gb:
        disk.warn(f"DISK/SIZE is not applied: the image needs {least_gb} GiB.", "SIZE")
    return image["id"], max(size_gb, least_gb, 1)


def network_ids(template: Section, networks: Sequence[Listed]) -> list[str]:
    default = min(networks, key=lambda one: one["label"], default=None)
    ids = []
    for nic in template.vectors("NIC"):
        if default is None:
            nic.drop("the cloud has no network")
            continue
        wanted = nic.text("NETWORK_ID", "NETWORK")
        network = _find(networks, "label", wanted) if wanted else None
        if network is None:
            named = f"the unknown network {quoted(wanted)}" if wanted else "no network"
            nic.warn(f"NIC names {named}; using the default network, {_title(default, 'label')}.")
        ids.append((network or default)["id"])
    return ids


def _first_disk(template: Section) -> Section | None:
    root = None
    for disk in template.vectors("DISK"):
        kind = disk.peek("TYPE").strip().lower()
        if root is None and kind not in _NOT_ROOT:
            root = disk
        else:
            disk.drop("a server has one disk, its root disk")
    return root


def _default_image(images: Sequence[Listed], memory_mb: int) -> Listed:
    usable = [
        image
        for image in images
        if image.get("status", "active") == "active"
        and not image.get("os_hidden")
        and (image.get("min_ram") or 0) <= memory_mb
    ]
    if not usable:
        raise Invalid(
            f"The template names no known image, and no active image runs in {memory_mb} MiB "
            "of memory. Upload one, or give --image."
        )
    # One with no data runs on simulated hosts only.
    return min(usable, key=lambda one: (not one.get("size"), one["name"] or "", one["id"]))


def _find(listed: Sequence[Listed], title: str, wanted: str) -> Listed | None:
    """By id, by exact name, and then by name in any letter case."""
    wanted = wanted.strip()
    for found in (
        [one for one in listed if one["id"].lower() == wanted.lower()],
        [one for one in listed if one[title] == wanted],
        [one for one in listed if (one[title] or "").casefold() == wanted.casefold()],
    ):
        if len(found) > 1:
            ids = ", ".join(sorted(one["id"] for one in found)[:3])
            raise Invalid(f"The name {quoted(wanted)} is not unique; give an id, such as {ids}.")
        if found:
            return found[0]
    return None


def _title(one: Listed, key: str) -> str:
    return quoted(one[key] or one["id"])
