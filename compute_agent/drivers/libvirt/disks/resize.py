"""Fitting a copy of a guest's disks to a new flavor. Each step is safe to repeat."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from msgspec import Struct

from compute_agent.drivers import GuestSpec
from compute_agent.drivers.libvirt.disks import EPHEMERAL, GIB, MIB, ROOT, SWAP, files, qemu_img
from hostler.runtime.files import replacing, sync


class Sizes(Struct, frozen=True):
    """In bytes. A root or an ephemeral disk that is larger already stays as it is."""

    root: int
    ephemeral: int
    swap: int

    @classmethod
    def of(cls, spec: GuestSpec) -> "Sizes":
        return cls(spec.root_gb * GIB, spec.ephemeral_gb * GIB, spec.swap_mb * MIB)

    def would_change(self, capacities: Mapping[str, int]) -> bool:
        return (
            self.root > capacities[ROOT]
            or self.ephemeral > capacities.get(EPHEMERAL, 0)
            or self.swap != capacities.get(SWAP, 0)
        )


def resize(folder: Path, sizes: Sizes) -> None:
    root, ephemeral, swap = folder / ROOT, folder / EPHEMERAL, folder / SWAP
    if sizes.root > qemu_img.describe(root, "qcow2")["virtual-size"]:
        qemu_img.grow_overlay(root, sizes.root)
    if sizes.ephemeral > _size(ephemeral):
        if ephemeral.exists():
            os.truncate(ephemeral, sizes.ephemeral)
            sync(ephemeral)
        else:
            _make(ephemeral, sizes.ephemeral, qemu_img.format_ephemeral)
    if not sizes.swap:
        swap.unlink(missing_ok=True)
    elif sizes.swap != _size(swap):
        _make(swap, sizes.swap, qemu_img.format_swap)
    sync(folder)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _make(path: Path, size: int, make_usable: Callable[[Path], None]) -> None:
    with replacing(path, path.with_suffix(".draft")) as draft:
        make_usable(files.blank(draft, size))
