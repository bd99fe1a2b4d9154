"""Why a guest does not fit a host: what its nearest attempt lacks."""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from hostler.model.decisions import Outlook, Reason
from hostler.model.needs import PageChoice, ThreadPolicy
from hostler.model.topology import KIB_PER_MB, NOTHING_HELD, HostUsage, spell_page_size
from scheduler.numa.fitting import match
from scheduler.numa.layout import (
    CellLayout,
    CellNeed,
    Guest,
    Layout,
    PageKind,
    cpu_supply,
    memory_supply,
)

_MOST_SIZES_NAMED = 4


class Code(StrEnum):
    """The most telling first."""

    CELLS = "numa-too-few-cells"
    NO_POOL = "numa-no-page-pool"
    MULTIPLE = "numa-page-multiple"
    NO_DEDICATED = "numa-no-dedicated-cpus"
    NO_SMT = "numa-no-smt"
    PAGES = "numa-too-few-pages"
    DEDICATED = "numa-too-few-dedicated-cpus"
    SIBLINGS = "numa-too-few-siblings"
    WHOLE_CORES = "numa-too-few-whole-cores"
    EMULATOR = "numa-no-emulator-cpu"
    SHARED = "numa-too-few-shared-cpus"
    CELL_MEMORY = "numa-cell-memory"
    HOST_MEMORY = "numa-host-memory"


_RANKS = {code: rank for rank, code in enumerate(Code)}


class Shortage(NamedTuple):
    code: Code
    need: int | str
    supply: int | str
    wants: str
    has: str

    @property
    def part(self) -> float:
        """Of the need, that is missing."""
        if isinstance(self.need, str) or isinstance(self.supply, str):
            return 1.0
        return 1 - self.supply / self.need


class _Unmet(NamedTuple):
    never: list[Shortage]  # even with the host empty
    now: list[Shortage]

    @property
    def distance(self) -> tuple[float, ...]:
        return tuple(sum(1 + each.part for each in some) for some in self)


def reasons(
    guest: Guest, layout: Layout, held: HostUsage, free_memory_mb: int, most_memory_mb: int
) -> list[Reason]:
    """Empty if it fits. The first reason's outlook is that of the host as a whole."""
    accepted: list[PageKind | None] = [k for k in layout.page_kinds if guest.accepts(k)]
    attempts = []
    for kind in guest.usable(layout.page_kinds) or accepted or [None]:
        unmet = _of_cells(guest, layout, held, kind if kind and guest.divides_into(kind) else None)
        unmet.never.extend(_of_host(guest, layout, kind, most_memory_mb))
        unmet.now.extend(_of_host(guest, layout, kind, free_memory_mb))
        attempts.append(unmet)
    nearest = min(attempts, key=lambda unmet: unmet.distance)
    found: dict[Code, Reason] = {}
    for outlook, some in ((Outlook.NEVER, nearest.never), (Outlook.NOT_NOW, nearest.now)):
        for code, need, supply, wants, has in sorted(some, key=_rank):
            found.setdefault(code, Reason(code.value, need, supply, outlook, wants, has))
    return list(found.values())


def _of_cells(guest: Guest, layout: Layout, held: HostUsage, kind: PageKind | None) -> _Unmet:
    """Give guest cells the host cells that they fit, then those that they could, then any."""

    def unmet(need: CellNeed) -> list[_Unmet]:
        return [
            _Unmet(
                list(_of_cell(guest, need, cell, NOTHING_HELD, kind)),
                list(_of_cell(guest, need, cell, held, kind)),
            )
            for cell in layout.cells
        ]

    by_kind = {need: unmet(need) for need in guest.kinds}
    table = [by_kind[need] for need in guest.cells]
    ranked = [sorted(enumerate(row), key=lambda pair: pair[1].distance) for row in table]
    chosen = match([[at for at, each in row if not each.now] for row in ranked])
    chosen = match([[at for at, each in row if not each.never] for row in ranked], chosen)
    chosen = match([[at for at, _ in row] for row in ranked], chosen)
    pairs = [table[number][at] for number, at in sorted(chosen.items())]
    return _Unmet([s for p in pairs for s in p.never], [s for p in pairs for s in p.now])


def _rank(shortage: Shortage) -> tuple[int, float]:
    return _RANKS[shortage.code], shortage.part


def _of_host(
    guest: Guest, layout: Layout, kind: PageKind | None, free_memory_mb: int
) -> Iterator[Shortage]:
    """`kind` is None if the host has no pages that the guest accepts."""
    if (need := len(guest.cells)) > (cells := len(layout.cells)):
        has = f"has {_only(cells)} with both CPUs and memory"
        yield Shortage(Code.CELLS, need, cells, _count(need, "NUMA cell"), has)
    if kind is None:
        if layout.cells:
            yield _no_pool(guest, layout)
    elif not guest.divides_into(kind):
        size = spell_page_size(kind.size_kib)
        odd = next(c.memory_mb for c in guest.cells if c.memory_mb * KIB_PER_MB % kind.size_kib)
        wants = f"{odd} MiB of whole pages in one NUMA cell"
        has = f"has pages of {size}, which do not divide that"
        yield Shortage(Code.MULTIPLE, f"{odd} MiB", size, wants, has)
    elif not kind.huge and guest.memory_mb > free_memory_mb:
        wants, has = f"{guest.memory_mb} MiB of ordinary memory", f"has {free_memory_mb} MiB for it"
        yield Shortage(Code.HOST_MEMORY, guest.memory_mb, free_memory_mb, wants, has)


def _of_cell(
    guest: Guest, need: CellNeed, cell: CellLayout, held: HostUsage, kind: PageKind | None
) -> Iterator[Shortage]:
    """Nothing if the guest cell fits. With no `kind`, its memory is left out."""
    where, there = _places(guest, need)
    found = [*_of_dedicated(guest, need, cell, held, where)]
    if need.shared > (shared := cpu_supply(cell, held).shared):
        has = _has(shared, cpu_supply(cell, NOTHING_HELD).shared, "has room for {}")
        wants = f"{_count(need.shared, 'shared CPU')} {where}"
        found.append(Shortage(Code.SHARED, need.shared, shared, wants, has))
    if kind is not None:
        found += _of_memory(guest, need, cell, held, kind, where)
    return (each._replace(has=each.has + there) for each in found)


def _of_memory(
    guest: Guest, need: CellNeed, cell: CellLayout, held: HostUsage, kind: PageKind, where: str
) -> Iterator[Shortage]:
    free_mb = memory_supply(cell, held, kind)[guest.memory_measure]
    if free_mb >= need.memory_mb:
        return
    if kind.huge:
        usable = cell.pools[kind].usable if kind in cell.pools else 0
        free = max(0, usable - held.pages_in(cell.id, kind.size_kib))
        pages, wants = _pages(need, kind.size_kib)
        yield Shortage(Code.PAGES, pages, free, f"{wants} {where}", _has(free, usable))
    else:
        empty_mb = memory_supply(cell, NOTHING_HELD, kind)[guest.memory_measure]
        has = f"has only {free_mb} MiB" if free_mb == empty_mb else f"has {free_mb} MiB free"
        wants = f"{need.memory_mb} MiB of ordinary memory {where}"
        yield Shortage(Code.CELL_MEMORY, need.memory_mb, free_mb, wants, has)


def _of_dedicated(
    guest: Guest, need: CellNeed, cell: CellLayout, held: HostUsage, where: str
) -> Iterator[Shortage]:
    now, empty, pinned = cpu_supply(cell, held), cpu_supply(cell, NOTHING_HELD), need.pinned
    if now[need.pin_measure] >= need.dedicated:
        return
    wants = f"{_count(need.dedicated, 'dedicated CPU')} {where}"
    if need.emulator:
        wants += ", 1 of them for the emulator" if pinned else ", for the emulator"
    if not empty.dedicated:
        yield Shortage(Code.NO_DEDICATED, need.dedicated, 0, wants, "has no dedicated CPUs")
        return
    if now.dedicated < need.dedicated:
        code = Code.DEDICATED if now.dedicated < pinned else Code.EMULATOR
        has = _has(now.dedicated, empty.dedicated)
        yield Shortage(code, need.dedicated, now.dedicated, wants, has)
    if guest.threads is ThreadPolicy.REQUIRE and now.paired < pinned:
        wants = f"{_count(pinned, 'dedicated CPU')} on SMT siblings {where}"
        if all(core.threads == 1 for core in cell.cores):
            yield Shortage(Code.NO_SMT, pinned, 0, wants, "has no SMT")
        else:
            yield Shortage(Code.SIBLINGS, pinned, now.paired, wants, _has(now.paired, empty.paired))
    if guest.threads is ThreadPolicy.ISOLATE and now.whole_cores < pinned:
        wants = f"{_count(pinned, 'whole dedicated core')} {where}"
        has = _has(now.whole_cores, empty.whole_cores)
        yield Shortage(Code.WHOLE_CORES, pinned, now.whole_cores, wants, has)
    elif guest.threads is ThreadPolicy.ISOLATE and now.dedicated >= need.dedicated:
        wants = f"{_count(pinned, 'whole core')} and 1 more CPU for the emulator {where}"
        yield Shortage(Code.EMULATOR, need.dedicated, pinned, wants, "has no CPU left for that")


def _no_pool(guest: Guest, layout: Layout) -> Shortage:
    sizes = [spell_page_size(size) for size in sorted({k.size_kib for k in layout.page_kinds})]
    named = sizes if len(sizes) <= _MOST_SIZES_NAMED else [*sizes[: _MOST_SIZES_NAMED - 1], "more"]
    listed = " and ".join(filter(None, (", ".join(named[:-1]), named[-1])))
    if isinstance(guest.pages, int):
        need = spell_page_size(guest.pages)
        wants = f"{_pages(guest.cells[0], guest.pages)[1]} {_places(guest, guest.cells[0])[0]}"
    else:
        need = wants = "huge pages" if guest.pages is PageChoice.LARGE else "ordinary memory"
    return Shortage(Code.NO_POOL, need, ", ".join(sizes), wants, f"has only pages of {listed}")


def _places(guest: Guest, need: CellNeed) -> tuple[str, str]:
    """How to end what is wanted, and what the host has."""
    if (count := len(guest.cells)) == 1:
        return "in one NUMA cell", ""
    if guest.cells.count(need) == count:
        return f"in each of {count} NUMA cells", " in one of them"
    return f"in one of {count} NUMA cells", " there"


def _pages(need: CellNeed, size_kib: int) -> tuple[int, str]:
    pages = -(-need.memory_mb * KIB_PER_MB // size_kib)
    return pages, f"{_count(pages, 'page')} of {spell_page_size(size_kib)}"


def _has(free: int, when_empty: int, if_in_use: str = "has {} of {} free") -> str:
    return f"has {_only(free)}" if free == when_empty else if_in_use.format(free, when_empty)


def _only(count: int) -> str:
    return f"only {count}" if count else "none"


def _count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"
