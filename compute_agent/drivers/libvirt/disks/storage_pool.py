"""Files as libvirt's volumes, which it reads and writes for us on any host. Each call blocks."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from xml.etree.ElementTree import Element, fromstring, tostring

import libvirt
from libvirt import virConnect, virStoragePool, virStream

from compute_agent.drivers.libvirt.xml import add
from hostler.runtime.green import native_lock

BLOCK = 2**18

_OPENING = native_lock()  # a folder can be in only one pool


def open_pool(connection: virConnect, name: str, folder: Path) -> virStoragePool:
    """One that lasts until it is destroyed, which leaves its files alone."""
    definition = Element("pool", type="dir")
    add(definition, "name", name)
    add(add(definition, "target"), "path", folder)
    with suppress(libvirt.libvirtError):
        connection.storagePoolLookupByName(name).destroy()  # left by an agent that died
    return connection.storagePoolCreateXML(tostring(definition, encoding="unicode"))


def download(connection: virConnect, path: Path, start: int, length: int) -> Iterator[bytes]:
    """For a file that only root or QEMU may read."""
    stream = _open_download(connection, path, start, length, 0)
    while more := stream.recv(BLOCK):
        yield more
    stream.finish()


def download_blocks(connection: virConnect, path: Path) -> Iterator[tuple[int, bytes]]:
    """All of such a file, in blocks with their offsets. Those that lie in a hole are left out."""
    sparse = libvirt.VIR_STORAGE_VOL_DOWNLOAD_SPARSE_STREAM
    stream = _open_download(connection, path, 0, 0, sparse)
    offset, pending = 0, b""
    while more := stream.recvFlags(BLOCK - len(pending), libvirt.VIR_STREAM_RECV_STOP_AT_HOLE):
        if isinstance(more, bytes):
            pending += more
            end = offset + len(pending)
        else:
            end = offset + len(pending) + stream.recvHole()
        if end >= offset + BLOCK:
            if pending:
                yield offset, pending.ljust(BLOCK, b"\0")
            offset, pending = end - end % BLOCK, b""
        pending = pending.ljust(end - offset, b"\0")
    stream.finish()
    if pending:
        yield offset, pending


def _open_download(
    connection: virConnect, path: Path, start: int, length: int, flags: int
) -> virStream:
    name = f"hostler-reading-{uuid.uuid5(uuid.NAMESPACE_URL, str(path.parent))}"
    with _OPENING:
        pool = open_pool(connection, name, path.parent)
        try:
            stream = connection.newStream()
            pool.storageVolLookupByName(path.name).download(stream, start, length, flags)
        finally:
            pool.destroy()
    return stream


@contextmanager
def new_file(pool: virStoragePool, name: str, mode: int) -> Iterator[virStream]:
    """A stream for `upload`. The file belongs to its folder's owner."""
    definition = Element("volume")
    add(definition, "name", name)
    add(definition, "capacity", 0)
    target = add(definition, "target")
    add(target, "format", type="raw")
    permissions = add(target, "permissions")
    add(permissions, "mode", f"{mode:04o}")
    folder = fromstring(pool.XMLDesc())
    for who in ("owner", "group"):
        add(permissions, who, folder.findtext(f"target/permissions/{who}"))
    volume = pool.createXML(tostring(definition, encoding="unicode"))
    stream = pool.connect().newStream()
    volume.upload(stream, 0, 0, libvirt.VIR_STORAGE_VOL_UPLOAD_SPARSE_STREAM)
    try:
        yield stream
    except BaseException:
        # Or the daemon would keep the file open, and its room, after it is removed.
        with suppress(libvirt.libvirtError):
            stream.abort()
        raise


def upload(stream: virStream, blocks: Iterable[tuple[int, bytes]], size: int) -> None:
    """`blocks` have their offsets, and what lies between them is left as holes."""
    sent = 0
    for offset, data in blocks:
        if offset > sent:
            stream.sendHole(offset - sent)
        stream.send(data)
        sent = offset + len(data)
    if size > sent:
        stream.sendHole(size - sent)
    stream.finish()
