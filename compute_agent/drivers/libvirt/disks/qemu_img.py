"""The programs that make and change disk files."""

import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from compute_agent.drivers import DriverError
from hostler.model.errors import ConfigError

_PACKAGES = {"qemu-img": "qemu-utils", "mkfs.ext4": "e2fsprogs", "mkswap": "util-linux"}
_SECONDS = 300
_POLL_SECONDS = 0.05


def check_installed() -> None:
    for name in _PACKAGES:
        _find(name)


def describe(image: Path, kind: str) -> dict[str, Any]:
    return dict(json.loads(_run("qemu-img", "info", "--output=json", "-f", kind, image)))


def make_overlay(path: Path, base_name: str, base_kind: str, size: int) -> None:
    """The base's name is relative, so that the two can be renamed, or copied to another host."""
    _run("qemu-img", "create", "-f", "qcow2", "-u", "-b", base_name, "-F", base_kind, path, size)


def make_empty(path: Path, size: int) -> None:
    _run("qemu-img", "create", "-f", "qcow2", path, size)


def convert(disk: Path, kind: str, copy: Path, copy_kind: str, watch: Callable[[], None]) -> None:
    """The copy has the disk's base in it too. `watch` is called meanwhile, and may raise."""
    command = [_find("qemu-img"), "convert", "-f", kind, "-O", copy_kind, str(disk), str(copy)]
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=errors, stderr=errors) as child,
    ):
        try:
            while child.poll() is None:
                watch()
                time.sleep(_POLL_SECONDS)
        finally:
            child.kill()
        if child.returncode:
            errors.seek(0)
            raise DriverError(f"qemu-img failed: {errors.read().decode(errors='replace').strip()}")


def grow_overlay(path: Path, size: int) -> None:
    _run("qemu-img", "resize", "-f", "qcow2", path, size)


def format_ephemeral(path: Path) -> None:
    _run("mkfs.ext4", "-q", "-F", "-L", "ephemeral0", path)


def format_swap(path: Path) -> None:
    _run("mkswap", path)


def _run(program: str, *arguments: object) -> str:
    command = [_find(program), *map(str, arguments)]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise DriverError(f"{program} did not end in {_SECONDS} s.") from None
    if done.returncode:
        raise DriverError(f"{program} failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout.decode(errors="replace")


def _find(name: str) -> str:
    if found := shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin:/usr/bin"):
        return found
    raise ConfigError(f"the libvirt driver needs {name}; install {_PACKAGES[name]}")
