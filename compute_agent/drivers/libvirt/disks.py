"""Guests' files.

STATE_PATH/guests/SERVER_ID/GENERATION/ is the set of disks that one command made. It has that name
only once it is whole and durable, so a rebuild never harms the old set before it has the new one.
"""

import json
import os
import shutil
import stat
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import cast

from msgspec import Struct

from compute_agent import config_drive
from compute_agent.drivers.base import DriverError
from compute_agent.drivers.libvirt.marks import checked_id
from compute_agent.images import ImageCache
from hostler.model.errors import ConfigError
from hostler.model.guest_specs import GuestSpec, ImageSource
from hostler.runtime.green import blocking

MIB, GIB = 2**20, 2**30

_CONSOLE_LOG = "console.log"
_ROOT, _EPHEMERAL, _SWAP, _SEED = "root.qcow2", "ephemeral.raw", "swap.raw", "config-drive.iso"
_PROGRAMS = {"qemu-img": "qemu-utils", "mkfs.ext4": "e2fsprogs", "mkswap": "util-linux"}
_PROGRAM_SECONDS = 300
# QEMU runs as another user. It may pass through, and libvirt gives it the files that it writes.
_FOLDER_MODE = 0o711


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
    def generation(self) -> int:
        return int(self.folder.name)

    @property
    def console_log(self) -> Path:
        return self.folder / _CONSOLE_LOG

    @property
    def nvram(self) -> Path:
        return self.folder / "nvram"


class DiskStore:
    def __init__(self, state_path: str, images: ImageCache) -> None:
        self.path = Path(state_path).resolve() / "guests"
        self._images = images
        self._programs = {name: _find_program(name) for name in _PROGRAMS}
        try:
            _make_folder(self.path)
            self._direct_io = _has_direct_io(self.path)
        except OSError as error:
            raise ConfigError(f"state_path: cannot use {self.path}: {error.strerror}") from None

    def check_open_to(self, user: int) -> None:
        """Groups and access lists may let it in, so this refuses only what is sure to fail."""
        for folder in self.path.parents:
            found = folder.stat()
            if user not in (0, found.st_uid) and not found.st_mode & (stat.S_IXGRP | stat.S_IXOTH):
                raise ConfigError(
                    f"QEMU runs as user {user}, who cannot reach guests' disks in {self.path}; "
                    f"run chmod o+x {folder}, or keep the state elsewhere"
                )

    def find(self, server_id: str, generation: int) -> Disks | None:
        folder = self._home(server_id) / str(generation)
        if not (bases := [Disk(path, path.suffix[1:]) for path in folder.glob("base.*")]):
            return None
        others = [
            Disk(folder / _EPHEMERAL, "raw"),
            Disk(folder / _SWAP, "raw"),
            Disk(folder / _SEED, "raw", cdrom=True),
        ]
        root = Disk(folder / _ROOT, "qcow2", bases[0])
        return Disks(folder, (root, *(d for d in others if d.path.exists())), self._direct_io)

    def make(self, server_id: str, generation: int, spec: GuestSpec) -> Disks:
        """A fresh set, unless this command has made one already."""
        if made := self.find(server_id, generation):
            return made
        if spec.image is None:
            raise DriverError(f"Image {spec.image_id} has no data to boot from.")
        home = self._home(server_id)
        draft = home / "draft"
        _make_folder(home)
        _remove(draft)
        try:
            _make_folder(draft)
            self._fill(draft, server_id, spec, spec.image)
            blocking(_sync, *draft.iterdir(), draft)
            draft.rename(home / str(generation))
            blocking(_sync, home, self.path)
        finally:
            _remove(draft)
        return cast(Disks, self.find(server_id, generation))

    def console_logs(self) -> Iterator[Path]:
        return self.path.glob(f"*/*/{_CONSOLE_LOG}")

    def keep_only(self, disks: Disks) -> None:
        for other in disks.folder.parent.iterdir():
            if other != disks.folder:
                _remove(other)

    def remove(self, server_id: str) -> None:
        _remove(self._home(server_id))

    def _home(self, server_id: str) -> Path:
        return self.path / checked_id(server_id)

    def _fill(self, folder: Path, server_id: str, spec: GuestSpec, image: ImageSource) -> None:
        kind = image.disk_format
        base = folder / f"base.{kind}"
        self._images.link(image, base)
        info = json.loads(self._run("qemu-img", "info", "--output=json", "-f", kind, base))
        size = spec.root_gb * GIB or info["virtual-size"]
        if info["virtual-size"] > size:
            raise DriverError(
                f"Image {image.id} needs a disk of {info['virtual-size']} bytes, "
                f"and the flavor's has {spec.root_gb} GiB."
            )
        # The base's name is relative, so that the set can be renamed, or copied to another host.
        backing = ("-u", "-b", base.name, "-F", kind)
        self._run("qemu-img", "create", "-f", "qcow2", *backing, _blank(folder / _ROOT), size)
        if spec.ephemeral_gb:
            disk = _blank(folder / _EPHEMERAL, spec.ephemeral_gb * GIB)
            self._run("mkfs.ext4", "-q", "-F", "-L", "ephemeral0", disk)
        if spec.swap_mb:
            self._run("mkswap", _blank(folder / _SWAP, spec.swap_mb * MIB))
        config_drive.write(folder / _SEED, server_id, spec)
        _blank(folder / _CONSOLE_LOG)  # or it would be root's

    def _run(self, program: str, *arguments: object) -> str:
        command = [self._programs[program], *map(str, arguments)]
        try:
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_PROGRAM_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise DriverError(f"{program} did not end in {_PROGRAM_SECONDS} s.") from None
        if done.returncode:
            raise DriverError(f"{program} failed: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout.decode(errors="replace")


def _find_program(name: str) -> str:
    if found := shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin:/usr/bin"):
        return found
    raise ConfigError(f"the libvirt driver needs {name}; install {_PROGRAMS[name]}")


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        path.mkdir(parents=True)
        path.chmod(_FOLDER_MODE)


def _blank(path: Path, size: int = 0) -> Path:
    path.touch(0o600, exist_ok=False)
    os.truncate(path, size)
    return path


def _remove(folder: Path) -> None:
    with suppress(FileNotFoundError):
        blocking(shutil.rmtree, folder)


def _sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _has_direct_io(folder: Path) -> bool:
    probe = folder / ".direct-io"
    probe.touch(0o600)
    try:
        os.close(os.open(probe, os.O_RDONLY | os.O_DIRECT))
    except OSError:
        return False
    finally:
        probe.unlink(missing_ok=True)
    return True
