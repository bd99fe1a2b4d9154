"""What a rebuild replaces, kept beside its new disks for an agent that takes it up again."""

import msgspec

from compute_agent.drivers.libvirt.disks import Disks
from compute_agent.drivers.libvirt.disks.holds import Hold
from hostler.runtime.files import sync

_FILE = "rollback.json"


class Rollback(msgspec.Struct, frozen=True):
    definition: str | None  # of the domain, if there was one
    hold: Hold


def save(new: Disks, rollback: Rollback) -> None:
    """Call it before the domain is given the new disks, so that a torn file is never read."""
    path = new.folder / _FILE
    path.touch(0o600)
    path.write_bytes(msgspec.json.encode(rollback))
    sync(path, new.folder)


def load(new: Disks) -> Rollback | None:
    try:
        return msgspec.json.decode((new.folder / _FILE).read_bytes(), type=Rollback)
    except FileNotFoundError:
        return None


def forget(new: Disks) -> None:
    """Call it before the old disks are removed."""
    (new.folder / _FILE).unlink(missing_ok=True)
    sync(new.folder)
