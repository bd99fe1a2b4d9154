"""What one host cell has left, as the few numbers that decide whether a guest cell fits."""

from functools import lru_cache
from typing import NamedTuple

from hostler.model.topology import KIB_PER_MB, HostUsage
from scheduler.numa.layout import CellLayout, PageKind


class CpuSupply(NamedTuple):
    dedicated: int
    paired: int  # dedicated CPUs on cores that have two or more of them free
    whole_cores: int
    # The same two, plus 1 if an emulator's CPU would still be there with all of them taken.
    paired_and_emulator: int
    whole_cores_and_emulator: int
    shared: int  # the most shared vCPUs for one guest cell
    shared_in_all: int


class MemorySupply(NamedTuple):
    """In MiB, of one pool."""

    free: int
    overcommitted: int  # the most for one guest cell that may overcommit
    overcommitted_in_all: int


# Positions in those two.
DEDICATED, PAIRED, WHOLE_CORES, PAIRED_AND_EMULATOR, WHOLE_CORES_AND_EMULATOR = range(5)
SHARED, SHARED_IN_ALL = 5, 6
FREE, OVERCOMMITTED, OVERCOMMITTED_IN_ALL = range(3)

_NO_MEMORY = MemorySupply(0, 0, 0)


def cpu_supply(cell: CellLayout, held: HostUsage) -> CpuSupply:
    shared = max(0, cell.shared_capacity - held.shared_vcpus.get(cell.id, 0))
    pinnable = _pinnable(cell, cell.dedicated & held.cpus)
    return CpuSupply(*pinnable, min(shared, len(cell.shared)), shared)


def memory_supply(cell: CellLayout, held: HostUsage, kind: PageKind) -> MemorySupply:
    if (pool := cell.pools.get(kind)) is None:
        return _NO_MEMORY
    size = kind.size_kib
    taken = held.pages_in(cell.id, size)
    in_all = max(0, pool.overcommitted - taken)
    return MemorySupply(
        max(0, pool.usable - taken) * size // KIB_PER_MB,
        min(in_all, pool.usable) * size // KIB_PER_MB,
        in_all * size // KIB_PER_MB,
    )


# A claim changes few of a host's cells, and the others are asked about again.
@lru_cache(maxsize=1024)
def _pinnable(cell: CellLayout, taken: frozenset[int]) -> tuple[int, int, int, int, int]:
    paired = whole_cores = on_whole_cores = 0
    for cpus, threads in cell.cores:
        free = len(cpus) if taken.isdisjoint(cpus) else len(cpus) - len(taken.intersection(cpus))
        if free > 1:
            paired += free
        if free == threads:
            whole_cores += 1
            on_whole_cores += free
    dedicated = len(cell.dedicated) - len(taken)
    return (
        dedicated,
        paired,
        whole_cores,
        paired + (dedicated > paired),
        whole_cores + (dedicated > on_whole_cores),
    )
