"""Copying a guest's disk, with its base, into one qcow2 file.

QEMU copies the disk of a guest that is in memory, as it was when the copy began, while the guest
goes on. qemu-img copies any other. Both write to a scratch folder beside the guest's disks.
"""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, fromstring, tostring

import libvirt
from libvirt import virConnect

from compute_agent.drivers import DiskKind, DriverError, Upload
from compute_agent.drivers.libvirt import domains
from compute_agent.drivers.libvirt.connection import Connection, Deadline, Job
from compute_agent.drivers.libvirt.disks import (
    UNSET_NVRAM_BYTES,
    Disk,
    Disks,
    DiskStore,
    files,
    qemu_img,
    storage_pool,
)
from compute_agent.drivers.libvirt.quiesce import Freezer
from compute_agent.drivers.libvirt.xml import add

LOG = logging.getLogger(__name__)

POLL_SECONDS = 0.1
_NOT_THERE = (libvirt.VIR_ERR_NO_DOMAIN, libvirt.VIR_ERR_OPERATION_INVALID)


class Root(NamedTuple):
    device: str
    size: int  # as the guest sees it


class Snapshots:
    def __init__(self, connection: Connection, store: DiskStore, freezer: Freezer) -> None:
        self._connection, self._store, self._freezer = connection, store, freezer
        self._call, self._change = connection.call, connection.change

    def take(self, server_id: str, disks: Disks, upload: Upload) -> None:
        with self._scratch(server_id, upload) as folder:
            if not self._send_live(server_id, disks, folder / "live.qcow2", upload):
                self._send_cold(disks.attached[0], folder / "cold.qcow2", upload)

    def save(self, server_id: str, disks: Disks, kind: DiskKind, upload: Upload) -> None:
        """For a shelve, after which the disk is removed. So its guest must write no more."""
        if self._call(_is_active, server_id):
            raise DriverError("The guest has been started again.")
        with self._scratch(server_id, upload) as folder:
            disk = disks.of_kind(kind)
            if kind is DiskKind.NVRAM and not disk.path.exists():
                disk = Disk(files.blank(folder / "unset", UNSET_NVRAM_BYTES), "raw")
            self._send_cold(disk, folder / "cold.qcow2", upload)

    @contextmanager
    def _scratch(self, server_id: str, upload: Upload) -> Iterator[Path]:
        self._clean_up(server_id)
        folder = self._store.scratch(server_id)
        try:
            self._check(upload)
            files.make(folder)
            yield folder
        finally:
            self._clean_up(server_id)

    def clean_up_all(self) -> None:
        """After an agent that died. A copy that QEMU went on with would refuse a migration."""
        self._freezer.thaw_all()
        for server_id in self._store.servers_with_scratch():
            try:
                self._clean_up(server_id)
            except (DriverError, OSError) as error:
                LOG.warning("The snapshot of guest %s is left half done: %s", server_id, error)

    def _send_live(self, server_id: str, disks: Disks, copy: Path, upload: Upload) -> bool:
        """False if the guest is not in memory, or has left it meanwhile."""
        if (root := self._call(_root_in_use, server_id, disks.attached[0].path)) is None:
            return False
        qemu_img.make_empty(files.blank(copy), root.size)
        with copy.open("rb") as file:  # now, since libvirt may give it to QEMU and then to root
            try:
                with self._freezer.frozen(server_id, upload.must_quiesce()):
                    self._change(_begin_backup, server_id, root.device, copy)
                self._await_backup(server_id, upload)
            except DriverError:
                if not self._connection.is_settled(server_id) or self._call(_is_active, server_id):
                    raise
                copy.unlink()
                return False
            upload.send(file, "qcow2")
        return True

    def _await_backup(self, server_id: str, upload: Upload) -> None:
        copied = 0
        while (job := self._call(_backup_job, server_id)) is not None:
            self._check(upload)
            if (now := job.get(libvirt.VIR_DOMAIN_JOB_DISK_PROCESSED, 0)) > copied:
                copied = now
                upload.advanced()
            time.sleep(POLL_SECONDS)
        self._call(_require_backup_completed, server_id)

    def _send_cold(self, disk: Disk, copy: Path, upload: Upload) -> None:
        path, written = disk.path, 0

        def watch() -> None:
            nonlocal written
            self._check(upload)
            if (size := sum(each.lstat().st_size for each in copy.parent.iterdir())) > written:
                written = size
                upload.advanced()

        if not os.access(path, os.R_OK):
            path = copy.with_name(path.name)
            if disk.base:
                copy.with_name(disk.base.path.name).symlink_to(disk.base.path)
            Job(_download, self._connection.uri, disk.path, files.blank(path)).result(watch)
        qemu_img.convert(path, disk.format, files.blank(copy), "qcow2", watch)
        with copy.open("rb") as file:
            upload.send(file, "qcow2")

    def _check(self, upload: Upload) -> None:
        upload.check()
        if not self._store.has_room():  # on a full disk, the host's guests would be paused
            raise DriverError(f"{self._store.path} has no room for a copy of the guest's disk.")

    def _clean_up(self, server_id: str) -> None:
        deadline = Deadline(self._connection.timeout, "QEMU does not give up its copy of the disk.")
        while self._call(_backup_job, server_id) is not None:
            deadline.check()
            self._change(_abort_backup, server_id)
            time.sleep(POLL_SECONDS)
        files.remove(self._store.scratch(server_id))


# Each of these blocks.


def _is_active(connection: virConnect, server_id: str) -> bool:
    return bool(domains.existing(connection, server_id).domain.isActive())


def _root_in_use(connection: virConnect, server_id: str, path: Path) -> Root | None:
    domain = domains.existing(connection, server_id).domain
    if domain.isActive():
        for disk in fromstring(domain.XMLDesc()).iterfind("devices/disk"):
            source, target = disk.find("source"), disk.find("target")
            if source is not None and target is not None and source.get("file") == str(path):
                return Root(target.attrib["dev"], domain.blockInfo(str(path))[0])
        raise DriverError(f"The guest does not run on {path}.")
    return None


def _begin_backup(connection: virConnect, server_id: str, device: str, copy: Path) -> None:
    backup = Element("domainbackup", mode="push")
    disk = add(add(backup, "disks"), "disk", name=device, type="file")
    add(disk, "target", file=copy)
    add(disk, "driver", type="qcow2")
    domains.activate_disks(connection, server_id)
    domain = domains.existing(connection, server_id).domain
    # Reading how the last job ended forgets it, so that it cannot pass for this one's end.
    domain.jobStats(libvirt.VIR_DOMAIN_JOB_STATS_COMPLETED)
    reuse = libvirt.VIR_DOMAIN_BACKUP_BEGIN_REUSE_EXTERNAL
    domain.backupBegin(tostring(backup, encoding="unicode"), None, reuse)


def _backup_job(connection: virConnect, server_id: str, flags: int = 0) -> dict[str, Any] | None:
    """Its statistics, or None if there is none."""
    with domains.ignoring(*_NOT_THERE):
        if found := domains.find(connection, server_id):
            job: dict[str, Any] = found.domain.jobStats(flags)
            operation = job.get(libvirt.VIR_DOMAIN_JOB_OPERATION)
            return job if operation == libvirt.VIR_DOMAIN_JOB_OPERATION_BACKUP else None
    return None


def _require_backup_completed(connection: virConnect, server_id: str) -> None:
    flags = libvirt.VIR_DOMAIN_JOB_STATS_COMPLETED | libvirt.VIR_DOMAIN_JOB_STATS_KEEP_COMPLETED
    job = _backup_job(connection, server_id, flags) or {}
    if job.get("type") != libvirt.VIR_DOMAIN_JOB_COMPLETED:
        cause = job.get(libvirt.VIR_DOMAIN_JOB_ERRMSG, "libvirt gives no cause")
        raise DriverError(f"QEMU did not finish its copy of the disk: {cause}.")


def _abort_backup(connection: virConnect, server_id: str) -> None:
    with domains.ignoring(*_NOT_THERE):
        if _backup_job(connection, server_id) is not None:
            domains.existing(connection, server_id).domain.abortJob()


def _download(uri: str, original: Path, copy: Path) -> None:
    """For a disk that libvirt has left to root. It stops once the copy has been removed."""
    with closing(libvirt.open(uri)) as connection, copy.open("r+b") as file:
        for offset, data in storage_pool.download_blocks(connection, original):
            if not os.fstat(file.fileno()).st_nlink:
                return
            os.pwrite(file.fileno(), data, offset)
        file.truncate(original.stat().st_size)
