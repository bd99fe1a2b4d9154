"""Keeps a host on the storage that its guests' disks are on.

Conductors go by the ID that the host reports. With a wrong one they would take shared disks for
local ones, and an evacuation would replace them.
"""

from contextlib import suppress
from pathlib import Path

import msgspec

from compute_agent.drivers.libvirt.disks import folders
from hostler.model.errors import ConfigError
from hostler.runtime.files import sync

_RECORD = "storage.json"


class Storage(msgspec.Struct, frozen=True):
    path: str
    id: str | None  # if it is shared


def check_unchanged(state_path: str, storage: Storage, has_guests: bool) -> None:
    """An empty host may be given another folder. Another ID in the same one is a missing mount."""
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
            folders.make(record.parent)
            record.write_bytes(msgspec.json.encode(storage))
            sync(record, record.parent)
    except OSError as error:
        if error.errno not in folders.NO_ROOM:  # on a full disk, a later start writes it
            raise ConfigError(f"state_path: cannot use {record}: {error.strerror}") from None


def _read(record: Path) -> Storage | None:
    with suppress(FileNotFoundError, msgspec.DecodeError):  # a crash may have cut it short
        return msgspec.json.decode(record.read_bytes(), type=Storage)
    return None
