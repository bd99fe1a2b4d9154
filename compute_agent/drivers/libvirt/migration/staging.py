"""The folder into which a move's source copies a guest's files.

The destination opens it as a storage pool that is named for the move. So the source is told no
path, and can write to no daemon but one that expects the guest. Each call blocks.
"""

import errno
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from xml.etree.ElementTree import fromstring

import libvirt
import msgspec
from libvirt import virConnect, virStoragePool

from compute_agent.drivers import DriverError
from compute_agent.drivers.libvirt.disks import storage_pool
from compute_agent.drivers.libvirt.disks.storage_pool import BLOCK
from compute_agent.drivers.libvirt.domains import ignoring
from compute_agent.drivers.libvirt.xml.metadata import checked_id, checked_move

# Each file's size and checksum. It is written last, and renamed once the files agree with it.
MANIFEST, CHECKED = "manifest.sent", "manifest.checked"
_ZEROS = bytes(BLOCK)


class FileContent(msgspec.Struct, frozen=True):
    """What one file is to hold: a copy of another, these bytes, or so many zeros."""

    content: Path | bytes | int
    mode: int = 0o600

    @property
    def size(self) -> int:
        if isinstance(self.content, Path):
            return self.content.stat().st_size
        return self.content if isinstance(self.content, int) else len(self.content)


def open_for(connection: virConnect, server_id: str, move_id: str, folder: Path) -> None:
    storage_pool.open_pool(connection, _name(server_id, move_id), folder)


def close_all(connection: virConnect, server_id: str) -> None:
    with ignoring(libvirt.VIR_ERR_NO_SUPPORT):
        for pool in connection.listAllStoragePools():
            if pool.name().startswith(_prefix(server_id)):
                with ignoring(libvirt.VIR_ERR_NO_STORAGE_POOL):
                    pool.destroy()


def find(peer: virConnect, server_id: str, move_id: str) -> virStoragePool:
    with ignoring(libvirt.VIR_ERR_NO_STORAGE_POOL):
        return peer.storagePoolLookupByName(_name(server_id, move_id))
    raise DriverError(f"The libvirt at {peer.getURI()} does not expect the guest.")


def folder_of(pool: virStoragePool) -> Path:
    return Path(fromstring(pool.XMLDesc()).findtext("target/path", ""))


def fill(
    own: virConnect,
    pool: virStoragePool,
    contents: Mapping[str, FileContent],
    keeping: str | None,
    check: Callable[[], None],
) -> None:
    """Whatever an earlier try left is unlinked, and never written to: a base may be the cache's."""
    pool.refresh()
    for volume in sorted(pool.listAllVolumes(), key=lambda each: each.name() != MANIFEST):
        if volume.name() != keeping:
            volume.delete()
    # All are opened first. After an upload libvirt reads each file's header, which a guest may
    # have written, and closes the pool if it dislikes one.
    with ExitStack() as opened:
        streams = {
            name: opened.enter_context(storage_pool.new_file(pool, name, each.mode))
            for name, each in {**contents, MANIFEST: FileContent(0)}.items()
        }
        manifest = {}
        for name, each in contents.items():
            size, checksum = each.size, _Checksum(check)
            storage_pool.upload(streams[name], checksum.over(_blocks(own, each.content)), size)
            manifest[name] = (size, checksum.value)
        text = msgspec.json.encode(manifest)
        storage_pool.upload(streams[MANIFEST], [(0, text)], len(text))


def add_file(pool: virStoragePool, name: str, data: bytes) -> None:
    with ignoring(libvirt.VIR_ERR_NO_STORAGE_VOL):
        pool.storageVolLookupByName(name).delete()
    with storage_pool.new_file(pool, name, 0o600) as stream:
        storage_pool.upload(stream, _split(data), len(data))


def was_filled(folder: Path) -> bool:
    return (folder / MANIFEST).exists() or (folder / CHECKED).exists()


def verify(folder: Path, at_each_block: Callable[[], None]) -> None:
    """The source's copy may be removed on the strength of this one."""
    try:
        manifest = msgspec.json.decode(
            (folder / MANIFEST).read_bytes(), type=dict[str, tuple[int, int]]
        )
    except (FileNotFoundError, msgspec.DecodeError, UnicodeDecodeError):
        raise DriverError("The guest's disks have not come.") from None
    present = {path.name: path for path in folder.iterdir()}
    for name, expected in manifest.items():
        if name not in present or _measure(present[name], at_each_block) != expected:
            raise DriverError(f"The guest's file {name[:80]!r} is not as it was sent.")


class _Checksum:
    """Of the blocks that are not all zeros, so that it does not matter where the holes are."""

    def __init__(self, check: Callable[[], None]) -> None:
        self.value, self._check = 0, check

    def over(self, blocks: Iterator[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
        for offset, data in blocks:
            self._check()
            if not _ZEROS.startswith(data):
                self.value = zlib.crc32(data, zlib.crc32(offset.to_bytes(8), self.value))
                yield offset, data


def _measure(path: Path, at_each_block: Callable[[], None]) -> tuple[int, int]:
    checksum = _Checksum(at_each_block)
    for _ in checksum.over(_read(path)):
        pass
    return path.stat().st_size, checksum.value


def _blocks(own: virConnect, content: Path | bytes | int) -> Iterator[tuple[int, bytes]]:
    if isinstance(content, bytes):
        yield from _split(content)
    elif isinstance(content, Path):
        if os.access(content, os.R_OK):
            yield from _read(content)
        else:
            yield from storage_pool.download_blocks(own, content)


def _split(data: bytes) -> Iterator[tuple[int, bytes]]:
    return ((offset, data[offset : offset + BLOCK]) for offset in range(0, len(data), BLOCK))


def _read(path: Path) -> Iterator[tuple[int, bytes]]:
    with path.open("rb") as file:
        offset = 0
        while True:
            try:
                offset = os.lseek(file.fileno(), offset, os.SEEK_DATA) // BLOCK * BLOCK
            except OSError as error:
                if error.errno == errno.ENXIO:  # only a hole is left
                    return
                raise
            yield offset, os.pread(file.fileno(), BLOCK, offset)
            offset += BLOCK


def _prefix(server_id: str) -> str:
    return f"hostler-inbox-{checked_id(server_id)}-"


def _name(server_id: str, move_id: str) -> str:
    return _prefix(server_id) + checked_move(move_id)
