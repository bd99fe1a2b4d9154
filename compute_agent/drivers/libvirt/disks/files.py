"""Guests' files and folders: making them, letting QEMU alone at them, and their storage's ID."""

import errno
import os
import shutil
import stat
import struct
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from hostler.model.errors import ConfigError
from hostler.runtime.files import sync
from hostler.runtime.green import blocking

# QEMU runs as another user. It may pass through, and libvirt gives it the files that it writes.
_FOLDER_MODE = 0o711
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_READ, _PASS = 4, 1
# Linux's form of a POSIX access list, from linux/posix_acl_xattr.h and linux/posix_acl.h.
_ATTRIBUTE, _VERSION, _NO_ID = "system.posix_acl_access", 2, 0xFFFFFFFF
_OWNER, _USER, _GROUP, _MASK, _OTHERS = 0x01, 0x02, 0x04, 0x10, 0x20
_RECORD = "storage.json"
_STORAGE_ID = ".storage-id"


def make(path: Path) -> None:
    with suppress(FileExistsError):
        path.mkdir(parents=True)
        path.chmod(_FOLDER_MODE)


def remove(folder: Path) -> None:
    with suppress(FileNotFoundError):
        blocking(shutil.rmtree, folder)


def blank(path: Path, size: int = 0) -> Path:
    path.touch(0o600, exist_ok=False)
    os.truncate(path, size)
    return path


def has_direct_io(folder: Path) -> bool:
    probe = folder / f".direct-io-{os.urandom(8).hex()}"  # other hosts may be probing too
    try:
        probe.touch(0o600)
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        return any(_opens_directly(path) for path in folder.glob("*/*") if path.is_file())
    try:
        return _opens_directly(probe)
    finally:
        probe.unlink(missing_ok=True)


class Account(NamedTuple):
    uid: int
    gid: int


def share_with(qemu: Account | None, path: Path) -> bool:
    """Let QEMU alone read the file, or pass through the folder, beside its owner.

    False, with nothing changed, if there are no access lists and it cannot have QEMU's group.
    """
    found = path.stat()
    own, granted = (0o7, _PASS) if stat.S_ISDIR(found.st_mode) else (_READ, _READ)
    if qemu is None or qemu.uid in (0, found.st_uid):
        path.chmod(own << 6)
        return True
    entries = (
        (_OWNER, own, _NO_ID),
        (_USER, granted, qemu.uid),
        (_GROUP, 0, _NO_ID),
        (_MASK, granted, _NO_ID),
        (_OTHERS, 0, _NO_ID),
    )
    value = struct.pack("<I", _VERSION) + b"".join(struct.pack("<HHI", *e) for e in entries)
    try:
        os.setxattr(path, _ATTRIBUTE, value)
        return True
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
    if found.st_gid != qemu.gid:
        try:
            os.chown(path, -1, qemu.gid)
        except PermissionError:
            return False
    path.chmod(own << 6 | granted << 3)
    return True


class Storage(msgspec.Struct, frozen=True):
    path: str
    id: str | None  # if it is shared


def check_unchanged(state_path: str, storage: Storage, has_guests: bool) -> None:
    """Keeps a host on the storage that its guests' disks are on.

    Conductors go by the ID that the host reports. With a wrong one they would take shared disks
    for local ones, and an evacuation would replace them. An empty host may be given another
    folder. Another ID in the same one is a missing mount.
    """
    record = Path(state_path, _RECORD)
    try:
        former = _read(record)
        if former and former.id != storage.id and (has_guests or former.path == storage.path):
            raise ConfigError(
                f"[libvirt] shared_storage_path: {storage.path} is not the storage that this host "
                f"had at {former.path}; check the mount and the option, or if the guests' disks "
                f"really are there, remove {record}"
            )
        if former != storage:
            make(record.parent)
            record.write_bytes(msgspec.json.encode(storage))
            sync(record, record.parent)
    except OSError as error:
        if error.errno not in NO_ROOM:  # on a full disk, a later start writes it
            raise ConfigError(f"state_path: cannot use {record}: {error.strerror}") from None


def storage_id(folder: Path) -> str:
    """Hosts share storage if they read the same ID. One whose mount is missing reads another."""
    path = folder / _STORAGE_ID
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=folder, prefix=_STORAGE_ID) as draft:
            print(uuid.uuid4(), file=draft, flush=True)
            sync(Path(draft.name))
            with suppress(FileExistsError):  # another host was first
                os.link(draft.name, path)
        sync(folder)
    try:
        return str(uuid.UUID(path.read_text().strip()))
    except ValueError:
        raise ConfigError(f"[libvirt] shared_storage_path: {path} holds no UUID") from None


def _opens_directly(path: Path) -> bool:
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_DIRECT))
    except OSError:
        return False
    return True


def _read(record: Path) -> Storage | None:
    with suppress(FileNotFoundError, msgspec.DecodeError):  # a crash may have cut it short
        return msgspec.json.decode(record.read_bytes(), type=Storage)
    return None
