"""A guest's serial output: console.log, and what came before it in console.log.0."""

import os
from contextlib import suppress
from pathlib import Path

import libvirt

from compute_agent.drivers.libvirt.connection import Connection
from compute_agent.drivers.libvirt.disks import MIB, storage_pool

# virtlogd rotates a log at 2 MiB. These bound one that QEMU writes by itself.
MOST_BYTES, KEPT_BYTES = 4 * MIB, 2 * MIB


def read(connection: Connection, log: Path, most_bytes: int) -> bytes:
    output = b""
    for path in (log, earlier(log)):
        if (wanted := most_bytes - len(output)) > 0:
            try:
                output = _tail(path, wanted) + output
            except PermissionError:
                # After its first rotation, virtlogd makes files that only root can read.
                output = connection.call(_download_tail, path, wanted) + output
    return output


def trim(log: Path) -> None:
    """QEMU appends, so it goes on at the new end."""
    with suppress(OSError):
        if log.stat().st_size > MOST_BYTES:
            kept = _tail(log, KEPT_BYTES)
            os.truncate(log, 0)
            earlier(log).touch(0o600)
            earlier(log).write_bytes(kept)


def earlier(log: Path) -> Path:
    return log.with_name(log.name + ".0")


def _tail(path: Path, most_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - most_bytes))
            return file.read(most_bytes)
    except FileNotFoundError:
        return b""


def _download_tail(connection: libvirt.virConnect, path: Path, most_bytes: int) -> bytes:
    start = max(0, path.stat().st_size - most_bytes)
    return b"".join(storage_pool.download(connection, path, start, most_bytes))
