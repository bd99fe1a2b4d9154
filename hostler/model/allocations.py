"""What a host offers and a claim takes: amounts, cells, CPUs and pages."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from msgspec import Struct

from hostler.model.topology import KIB_PER_MB

K = TypeVar("K")


class CellFit(Struct, frozen=True, omit_defaults=True):
    """Where one guest cell lies."""

    host_cell: int
    vcpus: tuple[int, ...]
    memory_mb: int
    pins: tuple[tuple[int, int], ...] = ()  # a vCPU and its host CPU
    shared_cpus: tuple[int, ...] = ()  # where its other vCPUs run


class Fit(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The scheduler chooses this, and the agent only applies it."""

    cells: tuple[CellFit, ...]  # in the order of the guest's cells
    page_kib: int
    huge: bool = False  # whether those pages are from a huge page pool
    idle_cpus: tuple[int, ...] = ()  # siblings that `isolate` keeps empty
    emulator_cpus: tuple[int, ...] = ()  # if empty, the emulator runs on the guest's own CPUs
    emulator_isolated: bool = False

    @property
    def held_cpus(self) -> list[int]:
        """The dedicated CPUs that no other guest may have."""
        pinned = [cpu for cell in self.cells for _, cpu in cell.pins]
        return [*pinned, *self.idle_cpus, *(self.emulator_cpus if self.emulator_isolated else ())]


class HostUsage(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a host's claims hold beyond plain amounts. A count of 0 is left out."""

    cpus: frozenset[int] = frozenset()
    shared_vcpus: dict[int, int] = {}  # by cell
    pages: dict[int, dict[int, int]] = {}  # by cell, then by size in KiB; ordinary pages too
    resources: dict[str, int] = {}

    def pages_in(self, cell: int, size_kib: int) -> int:
        sizes = self.pages.get(cell)
        return sizes.get(size_kib, 0) if sizes else 0

    def plus(
        self, fit: Fit | None, resources: Iterable[tuple[str, int]] = (), sign: int = 1
    ) -> "HostUsage":
        """With one more claim, or with a sign of -1 without it."""
        cpus, shared, pages = self.cpus, self.shared_vcpus, self.pages
        if fit is not None:
            cpus = cpus.union(fit.held_cpus) if sign > 0 else cpus.difference(fit.held_cpus)
            floating = ((c.host_cell, len(c.vcpus) - len(c.pins)) for c in fit.cells)
            shared = _added(shared, floating, sign)
            pages = dict(pages)
            for cell in fit.cells:
                count = cell.memory_mb * KIB_PER_MB // fit.page_kib
                if sizes := _added(pages.pop(cell.host_cell, {}), [(fit.page_kib, count)], sign):
                    pages[cell.host_cell] = sizes
        counts = _added(self.resources, resources, sign)
        return HostUsage(cpus=cpus, shared_vcpus=shared, pages=pages, resources=counts)


NOTHING_HELD = HostUsage()


def _added(counts: Mapping[K, int], more: Iterable[tuple[K, int]], sign: int) -> dict[K, int]:
    total = dict(counts)
    for key, count in more:
        if value := total.pop(key, 0) + sign * count:
            total[key] = value
    return total


MILLI = 1000
MB_PER_GB = 1024


class Amounts(Struct, frozen=True):
    """CPU is in thousandths, since a guest may ask for a share of one. Sizes are MiB."""

    cpu_milli: int = 0
    memory_mb: int = 0
    disk_mb: int = 0

    def __add__(self, other: "Amounts") -> "Amounts":
        return Amounts(
            self.cpu_milli + other.cpu_milli,
            self.memory_mb + other.memory_mb,
            self.disk_mb + other.disk_mb,
        )


class Claim(Struct, frozen=True):
    """What one server holds on one host. Only a write ends it, never the clock."""

    server_id: str
    host: str
    amounts: Amounts  # pinned CPUs and huge pages are in the fit, and not here
    fit: Fit | None = None
    resources: tuple[tuple[str, int], ...] = ()
