"""A guest's needs, as amounts to compare with a host cell's supply."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from hostler.model.needs import EmulatorPolicy, NumaNeeds, PageChoice, ThreadPolicy
from hostler.model.topology import KIB_PER_MB
from scheduler.numa import supply
from scheduler.numa.layout import PageKind

# Which figure of a CpuSupply counts: without an isolated emulator, and with one.
PIN_MEASURES = {
    ThreadPolicy.PREFER: (supply.DEDICATED, supply.DEDICATED),
    ThreadPolicy.REQUIRE: (supply.PAIRED, supply.PAIRED_AND_EMULATOR),
    ThreadPolicy.ISOLATE: (supply.WHOLE_CORES, supply.WHOLE_CORES_AND_EMULATOR),
}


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
        supply.OVERCOMMITTED if may_overcommit else supply.FREE,
        needs.pages,
        needs.threads,
    )
