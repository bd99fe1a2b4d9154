"""Guests' files.

STATE_PATH/guests/SERVER_ID/GENERATION/ is the set of disks that one command made. It has that name
only once it is whole and durable, so a rebuild never harms the old set before it has the new one.
A set that a move copied has the move's ID for its name.
"""

import os
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import cast

from msgspec import Struct
from msgspec.structs import replace

from compute_agent.drivers import DiskKind, DriverError, GuestSpec, ImageSource
from compute_agent.drivers.libvirt.connection import Progress
from compute_agent.drivers.libvirt.disks import files, holds, qemu_img
from compute_agent.drivers.libvirt.disks.files import Account
from compute_agent.drivers.libvirt.disks.holds import Hold, Holds
from compute_agent.drivers.libvirt.xml.metadata import checked_id, checked_set
from compute_agent.images.cache import ImageCache
from compute_agent.servers import config_drive
from hostler.model.errors import ConfigError
from hostler.runtime.files import sync
from hostler.runtime.green import blocking

MIB, GIB = 2**20, 2**30

ROOT, EPHEMERAL, SWAP, CONFIG_DRIVE = "root.qcow2", "ephemeral.raw", "swap.raw", "config-drive.iso"
CONSOLE_LOG, NVRAM = "console.log", "nvram"
_RAW_FILES = {DiskKind.EPHEMERAL: EPHEMERAL, DiskKind.SWAP: SWAP, DiskKind.NVRAM: NVRAM}
# A UEFI guest that has never run has no variables, and an image cannot be empty.
UNSET_NVRAM_BYTES = 512
_SCRATCH = "snapshot-on-"
# With less than this free, or a twentieth of a small file system, a guest would soon pause again.
_ROOM_TO_RESUME = 256 * MIB


class Disk(Struct, frozen=True):
    path: Path
    format: str
    base: "Disk | None" = None
    cdrom: bool = False


class Disks(Struct, frozen=True):
    folder: Path
    attached: tuple[Disk, ...]  # the root disk first
    direct_io: bool

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def base(self) -> Disk:
        return cast(Disk, self.attached[0].base)

    @property
    def console_log(self) -> Path:
        return self.folder / CONSOLE_LOG

    @property
    def nvram(self) -> Path:
        return self.folder / NVRAM

    def of_kind(self, kind: DiskKind) -> Disk:
        if kind is DiskKind.ROOT:
            return self.attached[0]
        return Disk(self.folder / _RAW_FILES[kind], "raw")

    def behind(self, rescue: "Disks") -> "Disks":
        """As a guest in rescue mode has them. Its console log and firmware stay its own."""
        root, *drive = rescue.attached
        own = (disk for disk in self.attached if not disk.cdrom)
        return replace(self, attached=(root, *own, *drive))


class DiskStore:
    def __init__(
        self,
        folder: Path,
        host: str,
        images: ImageCache,
        progress: Progress,
        shared: bool = False,
        qemu: Account | None = None,
    ) -> None:
        """`qemu` is the user that QEMU runs as, if it is not the agent's."""
        self.path = folder.resolve()
        self._host, self._images, self._progress = host, images, progress
        self._shared, self._qemu = shared, qemu
        qemu_img.check_installed()
        try:
            if not shared:  # a mount point is the operator's to make
                files.make(self.path)
            self.direct_io = files.has_direct_io(self.path)
            self.storage_id = files.storage_id(self.path) if shared else None
            self._close_to_others()
        except OSError as error:
            option = "[libvirt] shared_storage_path" if shared else "state_path"
            raise ConfigError(f"{option}: cannot use {self.path}: {error.strerror}") from None

    def check_open_to(self, user: int) -> None:
        """Groups and access lists may let it in, so this refuses only what is sure to fail."""
        for folder in (self.path, *self.path.parents):
            found = folder.stat()
            if user not in (0, found.st_uid) and not found.st_mode & (stat.S_IXGRP | stat.S_IXOTH):
                raise ConfigError(
                    f"QEMU runs as user {user}, who cannot reach guests' disks in {self.path}; "
                    f"run chmod o+x {folder}, or keep the state elsewhere"
                )

    def has_room(self) -> bool:
        space = blocking(os.statvfs, self.path)
        least = min(_ROOM_TO_RESUME, space.f_blocks * space.f_frsize // 20)
        return space.f_bavail * space.f_frsize >= least

    def folder(self, server_id: str, name: int | str) -> Path:
        return self._home(server_id) / checked_set(name)

    def scratch(self, server_id: str) -> Path:
        """For a snapshot. No hold names it, so it goes with any sweep of the guest's files."""
        return self._home(server_id) / f"{_SCRATCH}{self._host}"

    def servers_with_scratch(self) -> list[str]:
        return [path.parent.name for path in self.path.glob(f"*/{_SCRATCH}{self._host}")]

    def find(self, server_id: str, name: int | str) -> Disks | None:
        folder = self.folder(server_id, name)
        if not (bases := [Disk(path, path.suffix[1:]) for path in folder.glob("base.*")]):
            return None
        others = [
            Disk(folder / EPHEMERAL, "raw"),
            Disk(folder / SWAP, "raw"),
            Disk(folder / CONFIG_DRIVE, "raw", cdrom=True),
        ]
        root = Disk(folder / ROOT, "qcow2", bases[0])
        return Disks(folder, (root, *(d for d in others if d.path.exists())), self.direct_io)

    def existing(self, server_id: str, name: int | str) -> Disks:
        if disks := self.find(server_id, name):
            return disks
        raise DriverError(f"The guest's disks are not in {self.folder(server_id, name)}.")

    def used_by(self, server_id: str, host: str) -> Disks:
        """The set in that host's domain, or the one that it expected, if it died as that came."""
        hold = self._holds(server_id).of(host)
        if (name := hold.uses or next(iter(hold.keeps), None)) is None:
            raise DriverError(f"Host {host} has no disks of the guest in {self.path}.")
        return self.existing(server_id, name)

    def make(self, server_id: str, generation: int, spec: GuestSpec) -> Disks:
        """A fresh set, unless this command has made one already."""
        if made := self.find(server_id, generation):
            return made
        if not spec.downloads:
            raise DriverError(f"Image {spec.image_id} has no data to boot from.")
        folder = self.folder(server_id, generation)
        self.hold(server_id, folder.name)
        draft = folder.with_suffix(".draft")
        files.remove(draft)
        try:
            files.make(draft)
            self._fill(draft, server_id, spec, spec.downloads[0])
            sync(*draft.iterdir(), draft)
            draft.rename(folder)
            sync(folder.parent, self.path)
        finally:
            files.remove(draft)
        return self.existing(server_id, generation)

    def make_empty(self, server_id: str, name: str) -> Path:
        folder = self.folder(server_id, name)
        self.hold(server_id, name)
        files.remove(folder)
        files.make(folder)
        return folder

    def link_base(self, server_id: str, folder: Path, image: ImageSource) -> Path:
        base = folder / f"base.{image.disk_format}"
        self._images.link(image, base, lambda: self._progress.note(server_id))
        self._share(base)
        return base

    def console_logs(self) -> Iterator[Path]:
        for hold in self.path.glob(f"*/{holds.PREFIX}{self._host}"):
            yield from hold.parent.glob(f"*/{CONSOLE_LOG}")

    def hold(self, server_id: str, name: str) -> None:
        self._holds(server_id).add(name)

    def use(self, server_id: str, generation: int, disks: Disks, spare: str | None = None) -> None:
        """This host needs no set but these from now on."""
        self._share(disks.base.path)  # one that came from another host is not shared yet
        self._holds(server_id).set(Hold(disks.name, (spare,) if spare else (), generation))

    def held(self, server_id: str) -> Hold:
        return self._holds(server_id).of(self._host)

    def try_out(self, server_id: str, generation: int, disks: Disks) -> None:
        """As `use`, but the other sets stay."""
        self._holds(server_id).switch(disks.name, generation)

    def give_up(self, server_id: str, disks: Disks, former: Hold) -> None:
        self._holds(server_id).switch_back(disks.name, former)

    def release(self, server_id: str) -> None:
        """Remove what no other host needs."""
        if self._shared:
            self._holds(server_id).release_if_held()
        else:
            self._holds(server_id).release()

    def remove(self, server_id: str) -> None:
        if self._shared:
            self._holds(server_id).release_with_predecessors()
        else:
            files.remove(self._home(server_id))

    def _close_to_others(self) -> None:
        """The top folder keeps other users out, whatever modes libvirt gives the files below."""
        if not files.share_with(self._qemu, self.path):
            assert self._qemu is not None
            raise ConfigError(
                f"{self.path} is on a file system with no access lists, so QEMU needs its group "
                f"to get in; run chgrp {self._qemu.gid} {self.path}"
            )
        for path in self.path.rglob("*"):
            # Another host may remove it meanwhile, and libvirt may have given it to QEMU.
            with suppress(FileNotFoundError, PermissionError):
                mode = path.lstat().st_mode
                if stat.S_ISREG(mode) and mode & stat.S_IRWXO:
                    if path.name.startswith("base."):
                        self._share(path)
                    else:
                        path.chmod(mode & stat.S_IRWXU)

    def _share(self, base: Path) -> None:
        """libvirt hands QEMU a guest's own files, but not one that other guests use too."""
        with suppress(PermissionError):  # it is not the agent's, so libvirt has seen to it
            if not files.share_with(self._qemu, base):
                base.chmod(0o444)  # the folders above it keep others out

    def _home(self, server_id: str) -> Path:
        return self.path / checked_id(server_id)

    def _holds(self, server_id: str) -> Holds:
        return Holds(self._home(server_id), self._host)

    def _fill(self, folder: Path, server_id: str, spec: GuestSpec, image: ImageSource) -> None:
        base = self.link_base(server_id, folder, image)
        least = qemu_img.describe(base, image.disk_format)["virtual-size"]
        size = spec.root_gb * GIB or least
        if least > size and not spec.saved_disks:
            raise DriverError(
                f"Image {image.id} needs a disk of {least} bytes, "
                f"and the flavor's has {spec.root_gb} GiB."
            )
        qemu_img.make_overlay(
            files.blank(folder / ROOT), base.name, image.disk_format, max(size, least)
        )
        if spec.saved_disks:
            self._unpack(folder, server_id, spec.saved_disks)
        if spec.ephemeral_gb and not (folder / EPHEMERAL).exists():
            qemu_img.format_ephemeral(files.blank(folder / EPHEMERAL, spec.ephemeral_gb * GIB))
        if spec.swap_mb and not (folder / SWAP).exists():
            qemu_img.format_swap(files.blank(folder / SWAP, spec.swap_mb * MIB))
        config_drive.write(folder / CONFIG_DRIVE, server_id, spec)
        files.blank(folder / CONSOLE_LOG)  # or it would be root's

    def _unpack(self, folder: Path, server_id: str, saved: Mapping[DiskKind, ImageSource]) -> None:
        """Unlike the root disk, these are plain files, with no image under them."""
        packed, advanced = folder / "packed", partial(self._progress.note, server_id)
        for kind in _RAW_FILES.keys() & saved.keys():
            image, disk = saved[kind], files.blank(folder / _RAW_FILES[kind])
            self._images.link(image, packed, advanced)
            qemu_img.convert(packed, image.disk_format, disk, "raw", _on_growth(disk, advanced))
            packed.unlink()
            if kind is DiskKind.NVRAM and disk.stat().st_size == UNSET_NVRAM_BYTES:
                disk.unlink()


def _on_growth(path: Path, advanced: Callable[[], None]) -> Callable[[], None]:
    blocks = 0

    def watch() -> None:
        nonlocal blocks
        if (now := path.stat().st_blocks) > blocks:
            blocks = now
            advanced()

    return watch
