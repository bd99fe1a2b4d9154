"""How a move's destination comes by the guest's disks."""

import logging
import time
from contextlib import suppress

from compute_agent.drivers import CallTimedOut, DriverError, GuestSpec, MoveKind, Transfer
from compute_agent.drivers.libvirt.connection import POLL_SECONDS, Connection, Job, Progress
from compute_agent.drivers.libvirt.disks import Disks, DiskStore, qemu_img, resize
from compute_agent.drivers.libvirt.migration import staging
from compute_agent.drivers.libvirt.xml.metadata import checked_move
from compute_agent.images.download import ImageError
from hostler.runtime.files import sync

LOG = logging.getLogger(__name__)

CLOSING_SECONDS = 10.0


class Destination:
    def __init__(self, connection: Connection, store: DiskStore, progress: Progress) -> None:
        self._change, self._store, self._progress = connection.change, store, progress

    def expect(self, server_id: str, spec: GuestSpec, transfer: Transfer) -> tuple[str, str] | None:
        """Returns the name and the SHA-512 of the base, if the source need not send it."""
        move_id, store = checked_move(transfer.move_id), self._store
        if transfer.shared and not transfer.in_place:
            store.hold(server_id, store.used_by(server_id, transfer.source).name)
        if transfer.kind is MoveKind.EVACUATION:
            return None
        self.close(server_id)
        folder, base = store.make_empty(server_id, move_id), None
        if spec.image and (transfer.kind is MoveKind.RESIZE or not transfer.shared):
            try:
                base = store.link_base(server_id, folder, spec.image).name, spec.image.sha512
            except ImageError as error:
                LOG.info("Guest %s must bring its image along: %s", server_id, error)
        self._change(staging.open_for, server_id, move_id, folder)
        return base

    def close(self, server_id: str) -> None:
        """libvirt refuses while a file is being made, as by a source that has just given up."""
        deadline = time.monotonic() + CLOSING_SECONDS
        while time.monotonic() < deadline:
            try:
                return self._change(staging.close_all, server_id)
            except CallTimedOut:
                raise
            except DriverError:
                time.sleep(POLL_SECONDS)
        return self._change(staging.close_all, server_id)

    def disks_for(
        self, server_id: str, generation: int, spec: GuestSpec, transfer: Transfer
    ) -> Disks:
        """For a guest that is to be started afresh."""
        folder = self._store.folder(server_id, checked_move(transfer.move_id))
        if transfer.kind is MoveKind.EVACUATION and not transfer.shared:
            return self._store.make(server_id, generation, spec)
        if transfer.shared and not staging.was_filled(folder):
            return self._store.used_by(server_id, transfer.source)
        if not (folder / staging.CHECKED).exists():
            Job(staging.verify, folder, lambda: self._progress.note(server_id)).result()
            _check_chain(self._store.existing(server_id, folder.name))
            sync(*folder.iterdir())
            (folder / staging.MANIFEST).rename(folder / staging.CHECKED)
            sync(folder, folder.parent, self._store.path)
        if transfer.kind is MoveKind.RESIZE:
            resize.resize(folder, resize.Sizes.of(spec))
        return self._store.existing(server_id, folder.name)

    def make_durable(self, disks: Disks) -> None:
        """After a live migration. What has become QEMU's, QEMU has flushed."""
        for path in (*disks.folder.iterdir(), disks.folder, disks.folder.parent, self._store.path):
            with suppress(PermissionError, FileNotFoundError):
                sync(path)


def _check_chain(disks: Disks) -> None:
    """A qcow2 file can name any other, and these came from another host."""
    for disk, backing in ((disks.attached[0], disks.base.path.name), (disks.base, None)):
        found = qemu_img.describe(disk.path, disk.format)
        elsewhere = "data-file" in found.get("format-specific", {}).get("data", {})
        if elsewhere or found.get("backing-filename") != backing:
            raise DriverError(f"The guest's {disk.path.name} refers to a file that is not its own.")
