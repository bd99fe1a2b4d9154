"""What a move's source does on its destination's libvirt."""

import hashlib
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import libvirt

from compute_agent.drivers import DriverError
from compute_agent.drivers.libvirt import console, domains
from compute_agent.drivers.libvirt.connection import Job
from compute_agent.drivers.libvirt.disks import CONSOLE_LOG, NVRAM, Disk, Disks, qemu_img
from compute_agent.drivers.libvirt.disks.storage_pool import BLOCK
from compute_agent.drivers.libvirt.migration import calls, staging
from compute_agent.drivers.libvirt.migration.calls import Presence
from compute_agent.drivers.libvirt.migration.handoff import Handoff
from compute_agent.drivers.libvirt.migration.staging import FileContent

T = TypeVar("T")

# The destination's QEMU starts a log of its own, and this is what came before.
EARLIER_LOG = console.earlier(Path(CONSOLE_LOG)).name


class RemoteConnection:
    """Each method starts a job, with a connection of its own."""

    def __init__(
        self,
        own_uri: str,
        peer_uri: str,
        server_id: str,
        move_id: str,
        handoff: Handoff,
        on_progress: Callable[[], None],
    ) -> None:
        self._on_progress = on_progress
        self._peer_uri, self._handoff = peer_uri, handoff
        self._own_uri, self._server_id, self._move_id = own_uri, server_id, move_id

    def find_staging(self) -> Job[Path]:
        return Job(self._find_staging)

    def find_guest(self) -> Job[Presence]:
        return Job(self._on_peer, calls.presence)

    def remove_guest(self) -> Job[None]:
        return Job(self._on_peer, calls.remove_if_in_transit)

    def copy(self, disks: Disks, log: bytes, check: Callable[[], None]) -> Job[None]:
        """For a guest that is off."""
        contents = {disk.path.name: FileContent(disk.path) for disk in disks.attached}
        return Job(self._fill, disks, contents | {EARLIER_LOG: FileContent(log)}, check)

    def lay_out(
        self, disks: Disks, capacities: Mapping[str, int], check: Callable[[], None]
    ) -> Job[None]:
        """For a guest that runs. QEMU copies the disks that it writes to, into blank ones."""
        contents = {disk.path.name: _blank(disk, capacities) for disk in disks.attached}
        return Job(self._fill, disks, contents, check)

    def deliver_log(self, log: bytes) -> Job[None]:
        def deliver() -> None:
            with self._staging_pool() as pool:
                staging.add_file(pool, EARLIER_LOG, log)

        return Job(deliver)

    def migrate(self, parameters: Mapping[str, Any], flags: int) -> Job[None]:
        """Not safe to repeat. The job ends only when the migration has."""

        def migrate() -> None:
            with closing(libvirt.open(self._own_uri)) as own:
                domain = domains.existing(own, self._server_id).domain
                domain.migrateToURI3(self._peer_uri, parameters, flags)

        return Job(migrate)

    def _find_staging(self) -> Path:
        with self._staging_pool() as pool:
            folder = staging.folder_of(pool)
        if folder.parts[-2:] != (self._server_id, self._move_id):
            raise DriverError("The destination's folder is not this move's.")
        return folder

    def _fill(
        self, disks: Disks, contents: dict[str, FileContent], check: Callable[[], None]
    ) -> None:
        def at_each_block() -> None:
            check()
            self._on_progress()

        base, theirs = disks.base.path, self._handoff.base
        has_base = theirs is not None and theirs == (base.name, _sha512(base, at_each_block))
        if not has_base:
            contents[base.name] = FileContent(base, 0o644)  # QEMU opens it before that agent can
        if disks.nvram.exists():
            contents[NVRAM] = FileContent(disks.nvram)
        contents[CONSOLE_LOG] = FileContent(0)
        with closing(libvirt.open(self._own_uri)) as own, self._staging_pool() as pool:
            staging.fill(own, pool, contents, base.name if has_base else None, at_each_block)

    def _on_peer(self, function: Callable[[libvirt.virConnect, str], T]) -> T:
        with closing(libvirt.open(self._peer_uri)) as peer:
            return function(peer, self._server_id)

    @contextmanager
    def _staging_pool(self) -> Iterator[libvirt.virStoragePool]:
        with closing(libvirt.open(self._peer_uri)) as peer:
            yield staging.find(peer, self._server_id, self._move_id)


def _blank(disk: Disk, capacities: Mapping[str, int]) -> FileContent:
    if disk.cdrom:
        return FileContent(disk.path)
    size = capacities[disk.path.name]
    if disk.base is None:
        return FileContent(size)
    with tempfile.TemporaryDirectory() as scratch:
        overlay = Path(scratch, disk.path.name)
        qemu_img.make_overlay(overlay, disk.base.path.name, disk.base.format, size)
        return FileContent(overlay.read_bytes())


def _sha512(path: Path, at_each_block: Callable[[], None]) -> str:
    digest = hashlib.sha512()
    with path.open("rb") as file:
        while block := file.read(BLOCK):
            at_each_block()
            digest.update(block)
    return digest.hexdigest()
