"""Files as libvirt's volumes, which it reads and writes for us on any host. Each call blocks."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from xml.etree.ElementTree import Element, fromstring, tostring

import libvirt
from libvirt import virConnect, virStoragePool, virStream

from compute_agent.drivers.libvirt.elements import add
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
    """In whole blocks, but for the last. It serves for files that only root or QEMU may read."""
    name = f"hostler-reading-{uuid.uuid5(uuid.NAMESPACE_URL, str(path.parent))}"
    with _OPENING:
        pool = open_pool(connection, name, path.parent)
        try:
            stream = connection.newStream()
            pool.storageVolLookupByName(path.name).download(stream, start, length)
        finally:
            pool.destroy()
    pending = b""
    while more := stream.recv(BLOCK - len(pending)):
        if len(pending := pending + more) == BLOCK:
            yield pending
            pending = b""
    stream.finish()
    if pending:
        yield pending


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
