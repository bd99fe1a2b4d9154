"""A host's cells, what each has left, and a guest's needs as amounts to compare with that."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from hostler.model.hosts import Inventory, scaled
from hostler.model.needs import EmulatorPolicy, NumaNeeds, PageChoice, ThreadPolicy
from hostler.model.topology import KIB_PER_MB, Cell, HostUsage

# Positions in `CpuSupply` and in `MemorySupply`.
DEDICATED, PAIRED, WHOLE_CORES, PAIRED_AND_EMULATOR, WHOLE_CORES_AND_EMULATOR = range(5)
SHARED, SHARED_IN_ALL = 5, 6
FREE, OVERCOMMITTED, OVERCOMMITTED_IN_ALL = range(3)
# Which figure of a CpuSupply counts: without an isolated emulator, and with one.
PIN_MEASURES = {
    ThreadPolicy.PREFER: (DEDICATED, DEDICATED),
    ThreadPolicy.REQUIRE: (PAIRED, PAIRED_AND_EMULATOR),
    ThreadPolicy.ISOLATE: (WHOLE_CORES, WHOLE_CORES_AND_EMULATOR),
}


class PageKind(NamedTuple):
    size_kib: int
    huge: bool


class Core(NamedTuple):
    dedicated: tuple[int, ...]
    threads: int  # online, whether dedicated or not


class PoolLimits(NamedTuple):
    """In pages."""

    usable: int
    overcommitted: int


# These two compare by identity, which makes them cheap keys.
class CellLayout(Struct, frozen=True, eq=False):
    id: int
    cores: tuple[Core, ...]  # those with a dedicated CPU
    dedicated: frozenset[int]
    shared: tuple[int, ...]
    shared_capacity: int
    pools: Mapping[PageKind, PoolLimits]  # those with pages

    __hash__ = object.__hash__


class Layout(Struct, frozen=True, eq=False):
    cells: tuple[CellLayout, ...]  # those that can take a guest cell: with CPUs and with memory
    page_kinds: tuple[PageKind, ...]  # biggest first
    shared: tuple[int, ...]

    __hash__ = object.__hash__


def layout_of(inventory: Inventory) -> Layout:
    """What never changes, worked out once for all hosts that are built alike."""
    # Not keyed by the inventory, in which equal hosts differ by address and rack.
    ratios = inventory.cpu_allocation_ratio, inventory.ram_allocation_ratio
    if not inventory.cells:
        return _plain_layout(inventory.vcpus, inventory.memory_mb, ratios)
    return _layout(inventory.cells, inventory.cpu_shared_set, inventory.cpu_dedicated_set, ratios)


@lru_cache(maxsize=4096)
def _plain_layout(vcpus: int, memory_mb: int, ratios: tuple[float, float]) -> Layout:
    host = Inventory(vcpus=vcpus, memory_mb=memory_mb, disk_gb=0).spelt_out()
    return _layout(host.cells, host.cpu_shared_set, (), ratios)


@lru_cache(maxsize=1024)
def _layout(
    cells: tuple[Cell, ...],
    shared: tuple[int, ...],
    dedicated: tuple[int, ...],
    ratios: tuple[float, float],
) -> Layout:
    sets = frozenset(shared), frozenset(dedicated)
    every = (_cell_layout(cell, *sets, *ratios) for cell in cells)
    useful = tuple(cell for cell in every if cell.pools and (cell.shared or cell.dedicated))
    kinds = {kind for cell in useful for kind in cell.pools}
    return Layout(useful, tuple(sorted(kinds, reverse=True)), shared)


def _cell_layout(
    cell: Cell,
    shared: frozenset[int],
    dedicated: frozenset[int],
    cpu_ratio: float,
    ram_ratio: float,
) -> CellLayout:
    cores = (Core(tuple(sorted(dedicated.intersection(core))), len(core)) for core in cell.cores)
    own_shared = tuple(cpu for cpu in cell.cpus if cpu in shared)
    pools = {
        PageKind(pool.size_kib, huge=position > 0): PoolLimits(
            pool.usable, pool.usable if position else scaled(pool.usable, ram_ratio)
        )
        for position, pool in enumerate(cell.pools)
        if pool.pages
    }
    return CellLayout(
        cell.id,
        tuple(core for core in cores if core.dedicated),
        dedicated.intersection(cell.cpus),
        own_shared,
        scaled(len(own_shared), cpu_ratio),
        pools,
    )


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


class CellNeed(NamedTuple):
    dedicated: int  # the emulator's CPU included
    shared: int
    memory_mb: int
    emulator: bool
    pin_measure: int

    @property
    def pinned(self) -> int:
        return self.dedicated - self.emulator


class Guest(NamedTuple):
    cells: tuple[CellNeed, ...]
    kinds: tuple[CellNeed, ...]  # the distinct cells
    counts: tuple[int, ...]  # of each kind
    memory_mb: int
    memory_measure: int  # which figure of a MemorySupply counts
    pages: PageChoice | int | None
    threads: ThreadPolicy

    def accepts(self, kind: PageKind) -> bool:
        if isinstance(self.pages, int):
            return kind.size_kib == self.pages
        return self.pages is PageChoice.ANY or kind.huge == (self.pages is PageChoice.LARGE)

    def divides_into(self, kind: PageKind) -> bool:
        return not any(cell.memory_mb * KIB_PER_MB % kind.size_kib for cell in self.kinds)

    def usable(self, kinds: Iterable[PageKind]) -> list[PageKind]:
        return [kind for kind in kinds if self.accepts(kind) and self.divides_into(kind)]


@lru_cache(maxsize=1024)
def guest_of(needs: NumaNeeds) -> Guest:
    cells = []
    for number, cell in enumerate(needs.cells):
        emulator = number == 0 and needs.emulator is EmulatorPolicy.ISOLATE
        pinned, measure = len(cell.pinned), PIN_MEASURES[needs.threads][emulator]
        shared = len(cell.vcpus) - pinned
        cells.append(CellNeed(pinned + emulator, shared, cell.memory_mb, emulator, measure))
    kinds = Counter(cells)
    may_overcommit = needs.pages is None and not needs.pinned_vcpus
    return Guest(
        tuple(cells),
        tuple(kinds),
        tuple(kinds.values()),
        sum(cell.memory_mb for cell in cells),
        OVERCOMMITTED if may_overcommit else FREE,
        needs.pages,
        needs.threads,
    )
