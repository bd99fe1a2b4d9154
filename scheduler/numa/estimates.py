"""How many guests each host could take, and how far off those are that take none."""

import numpy as np

from scheduler.fleet.columns import Ints, Scores
from scheduler.numa import screening, supply
from scheduler.numa.cells import MOST_FIGURE, Cells, Figures
from scheduler.numa.guests import PIN_MEASURES, CellNeed, Guest

_ALL_LACKING = 4  # a host cell, and its dedicated CPUs, shared CPUs and memory


def room(guest: Guest, cells: Cells, free_memory_mb: Ints) -> Ints:
    """An upper bound, whatever cells and page sizes the guests are given."""
    if len(guest.cells) > cells.width:
        return np.zeros(len(free_memory_mb), np.int64)
    bounds = [_by_totals(guest, cells, free_memory_mb)]
    groups = list(zip(guest.kinds, guest.counts, strict=True))
    if len(groups) > 1:
        groups.append((_least(guest), len(guest.cells)))
    bounds += [_by_slots(_slots(guest, need, cells), count) for need, count in groups]
    least: Ints = np.min(bounds, axis=0)
    return least


def shortfall(guest: Guest, cells: Cells) -> Scores:
    """A host that is only full is nearer than any that could never take the guest."""
    vacant, now = cells.vacant(), _lack(guest, cells)
    # A lack of 0 proves no fit: it may count one host cell twice, or pages of two sizes.
    could = screening.fits(guest, vacant, np.full(len(now), guest.memory_mb))
    return np.where(could, now, 1 + _ALL_LACKING * len(guest.cells) + _lack(guest, vacant))


def _least(guest: Guest) -> CellNeed:
    """What every one of its cells needs."""
    return CellNeed(
        min(need.pinned for need in guest.kinds),
        min(need.shared for need in guest.kinds),
        min(need.memory_mb for need in guest.kinds),
        emulator=False,
        pin_measure=PIN_MEASURES[guest.threads][False],
    )


def _in_all(guest: Guest) -> int:
    overcommits = guest.memory_measure == supply.OVERCOMMITTED
    return supply.OVERCOMMITTED_IN_ALL if overcommits else supply.FREE


def _by_totals(guest: Guest, cells: Cells, free_memory_mb: Ints) -> Ints:
    bound = np.zeros(len(free_memory_mb), np.int64)
    for kind in guest.usable(cells.page_kinds):
        memory = cells.memory(kind, _in_all(guest)).sum(axis=0)
        bound += (memory if kind.huge else np.minimum(memory, free_memory_mb)) // guest.memory_mb
    for measure, amount in (
        (supply.DEDICATED, sum(need.dedicated for need in guest.cells)),
        (PIN_MEASURES[guest.threads][False], sum(need.pinned for need in guest.cells)),
        (supply.SHARED_IN_ALL, sum(need.shared for need in guest.cells)),
    ):
        if amount:
            bound = np.minimum(bound, cells.cpus(measure).sum(axis=0) // amount)
    return bound


def _slots(guest: Guest, need: CellNeed, cells: Cells) -> Ints:
    """How many such guest cells each host cell could take."""
    slots = np.zeros(cells.cpus(supply.SHARED).shape, np.int64)
    for kind in guest.usable(cells.page_kinds):
        takes_one = cells.memory(kind, guest.memory_measure) >= need.memory_mb
        slots += takes_one * (cells.memory(kind, _in_all(guest)) // _capped(need.memory_mb))
    for measure, amount in (
        (supply.DEDICATED, need.dedicated),
        (PIN_MEASURES[guest.threads][False], need.pinned),
        (supply.SHARED_IN_ALL, need.shared),
    ):
        if amount:
            slots = np.minimum(slots, cells.cpus(measure) // amount)
    slots *= cells.cpus(need.pin_measure) >= need.dedicated
    slots *= cells.cpus(supply.SHARED) >= need.shared
    return slots


def _by_slots(slots: Ints, count: int) -> Ints:
    """The guests that find `count` slots each, no two of them in one host cell.

    The roomiest few host cells give a guest one slot each, and the others must give the rest.
    """
    if count == 1:
        total: Ints = slots.sum(axis=0)
        return total
    without_roomiest = np.sort(slots, axis=0).cumsum(axis=0)[-count:]
    bound: Ints = (without_roomiest // np.arange(1, count + 1)[:, np.newaxis]).min(axis=0)
    return bound


def _lack(guest: Guest, cells: Cells) -> Scores:
    """The parts of its needs that are missing, summed over the best host cells for its own."""
    shared = cells.cpus(supply.SHARED)
    memory = np.zeros_like(shared)
    for kind in guest.usable(cells.page_kinds):
        np.maximum(memory, cells.memory(kind, guest.memory_measure), out=memory)
    total = np.zeros(shared.shape[1])
    for need, count in zip(guest.kinds, guest.counts, strict=True):
        lack = _missing(memory, need.memory_mb)
        if need.dedicated:
            lack += _missing(cells.cpus(need.pin_measure), need.dedicated)
        if need.shared:
            lack += _missing(shared, need.shared)
        total += lack.min(axis=0) if count == 1 else np.sort(lack, axis=0)[:count].sum(axis=0)
    present = np.add.reduce(memory > 0, axis=0, dtype=np.int64)
    total += np.maximum(len(guest.cells) - present, 0)
    return total


def _missing(figures: Figures, amount: int) -> Scores:
    part: Scores = np.maximum(_capped(amount) - figures, 0) / amount
    return part


def _capped(amount: int) -> int:
    return min(amount, MOST_FIGURE)
