"""Judging an image file by its headers, before QEMU ever opens it."""

import logging
from contextlib import suppress
from pathlib import Path

from oslo_utils.imageutils import format_inspector

from hostler.model.errors import Invalid

# Every header that tells a format lies within this much of the start.
HEAD_BYTES = 1024 * 1024

_PLAIN_DISKS = {"raw", "gpt", "iso"}  # what a raw file may look like
_QCOW2_ENCRYPTION = slice(32, 36)
_QCOW2_CHECKS = {
    "backing_file": "names a backing file",
    "data_file": "names a data file",
    "unknown_features": "has a qcow2 version or feature that Hostler does not know",
}
_MOST_VIRTUAL_BYTES = 2**63 - 1

# It logs data that is not in a format as an error of its own, and any user can upload such data.
logging.getLogger("oslo_utils.imageutils.format_inspector").setLevel(logging.CRITICAL)


def virtual_size(head: bytes, size: int, disk_format: str) -> int:
    """Of a file of `size` bytes that begins with `head`. It raises `Invalid` for a bad one."""
    if not size:
        raise Invalid("The image's data is empty.")
    found = _formats_of(head)
    foreign = sorted(found.keys() - _PLAIN_DISKS)
    if foreign != ([] if disk_format == "raw" else [disk_format]):
        raise Invalid(
            f"The image's disk_format is {disk_format}, "
            f"but its data is {' and '.join(foreign) or 'raw'}."
        )
    return size if disk_format == "raw" else _qcow2_size(found["qcow2"], head)


def inspect_file(path: Path, disk_format: str) -> int:
    with path.open("rb") as file:
        return virtual_size(file.read(HEAD_BYTES), path.stat().st_size, disk_format)


def _formats_of(head: bytes) -> dict[str, format_inspector.FileInspector]:
    found = {}
    for name, kind in format_inspector.ALL_FORMATS.items():
        inspector = kind()
        with suppress(Exception):  # a damaged file of its format still matches, by its signature
            inspector.eat_chunk(head)
        inspector.finish()
        if inspector.format_match:
            found[name] = inspector
    return found


def _qcow2_size(inspector: format_inspector.FileInspector, head: bytes) -> int:
    try:
        inspector.safety_check()
    except format_inspector.SafetyCheckFailed as error:
        problems = [_QCOW2_CHECKS.get(name, f"fails the check {name}") for name in error.failures]
        raise Invalid(
            f"The image {' and '.join(problems)}. `qemu-img convert -O qcow2` makes a plain copy."
        ) from None
    if any(head[_QCOW2_ENCRYPTION]):
        raise Invalid("The image is encrypted, and Hostler does not support that.")
    if not 0 < inspector.virtual_size <= _MOST_VIRTUAL_BYTES:
        raise Invalid(f"The image gives its disk an impossible size: {inspector.virtual_size}.")
    return inspector.virtual_size
