"""Why a guest does not fit a host: what its nearest attempt lacks."""

from collections.abc import Iterable
from typing import NamedTuple

from hostler.model.decisions import Outlook, Reason
from hostler.model.topology import NOTHING_HELD, HostUsage
from scheduler.numa import shortages
from scheduler.numa.guests import CellNeed, Guest
from scheduler.numa.layout import Layout, PageKind
from scheduler.numa.matching import match
from scheduler.numa.shortages import Code, Shortage

_RANKS = {code: rank for rank, code in enumerate(Code)}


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
        unmet.never.extend(shortages.of_host(guest, layout, kind, most_memory_mb))
        unmet.now.extend(shortages.of_host(guest, layout, kind, free_memory_mb))
        attempts.append(unmet)
    nearest = min(attempts, key=lambda unmet: unmet.distance)
    found: dict[Code, Reason] = {}
    for outlook, some in ((Outlook.NEVER, nearest.never), (Outlook.NOT_NOW, nearest.now)):
        for code, need, supply, wants, has in _ranked(some):
            found.setdefault(code, Reason(code.value, need, supply, outlook, wants, has))
    return list(found.values())


def _of_cells(guest: Guest, layout: Layout, held: HostUsage, kind: PageKind | None) -> _Unmet:
    """Give guest cells the host cells that they fit, then those that they could, then any."""

    def unmet(need: CellNeed) -> list[_Unmet]:
        return [
            _Unmet(
                list(shortages.of_cell(guest, need, cell, NOTHING_HELD, kind)),
                list(shortages.of_cell(guest, need, cell, held, kind)),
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


def _ranked(some: Iterable[Shortage]) -> list[Shortage]:
    return sorted(some, key=lambda each: (_RANKS[each.code], each.part))
