"""What never changes about a host's cells, worked out once for all hosts that are built alike."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from hostler.model.hosts import Inventory, scaled
from hostler.model.topology import Cell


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
