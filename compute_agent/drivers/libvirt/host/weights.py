"""The cgroup weight of a guest that claims a fraction of a CPU."""

from pathlib import Path
from typing import NamedTuple

from hostler.model.allocations import MILLI

CGROUPS = Path("/sys/fs/cgroup")


class Scale(NamedTuple):
    least: int
    usual: int
    most: int


# libvirt hands the number to the kernel as it is.
_V1, _V2 = Scale(2, 1024, 262_144), Scale(1, 100, 10_000)


def weight_for(cpu_milli: int, cgroups: Path = CGROUPS) -> int:
    """One CPU weighs as much as a guest that was given no weight."""
    scale = _V2 if (cgroups / "cgroup.controllers").exists() else _V1
    return max(scale.least, min(scale.most, round(scale.usual * cpu_milli / MILLI)))
