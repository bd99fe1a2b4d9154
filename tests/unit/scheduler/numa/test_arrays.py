"""Screening and estimates for many hosts at once, against the fit on each."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostler.model.allocations import Allocation, Amounts
from hostler.model.needs import GuestCell, NumaNeeds, PageChoice
from hostler.model.topology import NOTHING_HELD, Cell, HostUsage, Pool
from scheduler.numa import screening
from scheduler.numa.cells import CellTable
from scheduler.numa.fitting import fit_guest
from scheduler.numa.layout import guest_of
from tests.unit.scheduler.numa.strategies import (
    PLENTY_MB,
    guests,
    hosts,
    inventory,
    seeded,
    several,
)


def cells_of(fleet):
    table = CellTable()
    table.update(len(fleet), [(row, host, held) for row, (host, held, _) in enumerate(fleet)])
    return table.view(slice(None))


def free_of(fleet):
    return np.array([free_mb for _, _, free_mb in fleet], np.int64)


def fit_each(needs, fleet):
    return [fit_guest(needs, *host, False) is not None for host in fleet]


def fill(needs, host, held, free_mb, pack):
    """How many such guests the host takes, one after another."""
    placed = 0
    while fit := fit_guest(needs, host, held, free_mb, pack):
        placed, held = placed + 1, held + Allocation(Amounts(), fit)
        free_mb -= 0 if fit.huge else sum(cell.memory_mb for cell in fit.cells)
    return placed


def host_of(pools_by_cell):
    """With one shared CPU in each cell."""
    cells = [Cell(n, ((n,),), pools) for n, pools in enumerate(pools_by_cell)]
    return inventory(cells, range(len(cells)))


def guest_with(sizes_mb, pages=None):
    return NumaNeeds(cells=tuple(GuestCell((n,), mb) for n, mb in enumerate(sizes_mb)), pages=pages)


@seeded(60)
@given(several(hosts(), 5), several(guests(), 8))
def test_screening_and_estimates_agree_with_the_fit(fleet, some_guests):
    cells, free = cells_of(fleet), free_of(fleet)
    emptied = [(host, NOTHING_HELD, PLENTY_MB) for host, _, _ in fleet]
    for needs in some_guests:
        guest, fitting = guest_of(needs), fit_each(needs, fleet)
        assert screening.fits(guest, cells, free).tolist() == fitting

        for room, host in zip(screening.room(guest, cells, free), fleet, strict=True):
            assert room >= max(fill(needs, *host, pack) for pack in (False, True))

        shortfall, could = screening.shortfall(guest, cells), np.array(fit_each(needs, emptied))
        assert not shortfall[fitting].any()
        assert shortfall[could].max(initial=-1) < shortfall[~could].min(initial=np.inf)


@seeded(30)
@given(several(hosts(), 4), several(st.integers(0, 3), 6), several(guests(), 5))
def test_a_table_follows_hosts_that_join_change_and_empty(some_hosts, rows, some_guests):
    table, fleet = CellTable(), []
    for step, row in enumerate(rows):
        host, held, free_mb = some_hosts[(row + step // 3) % 4]
        held = NOTHING_HELD if step % 2 else held
        row = min(row, len(fleet))
        fleet[row : row + 1] = [(host, held, free_mb)]
        table.update(len(fleet), [(row, host, held)])
        backwards = table.view(np.arange(len(fleet))[::-1])
        for needs in some_guests:
            found = screening.fits(guest_of(needs), backwards, free_of(fleet[::-1]))
            assert found.tolist() == fit_each(needs, fleet[::-1])


# Either side of each width of bit mask, and of the change from subsets to matching.
@pytest.mark.parametrize(("width", "kinds"), [(8, 8), (9, 8), (9, 9), (17, 3), (33, 12), (64, 64)])
def test_screening_agrees_on_hosts_with_many_cells(width, kinds, monkeypatch):
    monkeypatch.setattr(screening, "_HOSTS_AT_ONCE", 2)
    needs = guest_with([1 + n % kinds for n in range(width)])
    exact = [cell.memory_mb for cell in needs.cells]
    sizes = [exact, exact[::-1], exact[1:], [kinds] * width]
    sizes += [[mb - (at == n) for at, mb in enumerate(exact)] for n in (0, 1, 2, width - 1)]
    fleet = [
        (host_of([(Pool(4, mb * 256),) for mb in each]), NOTHING_HELD, PLENTY_MB) for each in sizes
    ]
    found = screening.fits(guest_of(needs), cells_of(fleet), free_of(fleet))
    assert found.tolist() == fit_each(needs, fleet) == [True, True, False, True] + [False] * 4


def test_a_full_host_is_nearer_than_one_whose_cells_have_pages_of_different_sizes():
    small, two, four = Pool(4, 0), Pool(2048, 2), Pool(4096, 1)
    fleet = [
        (host_of([(small, two), (small, two)]), HostUsage(pages={0: {2048: 2}}), 0),
        (host_of([(small, two), (small, four)]), NOTHING_HELD, 0),
    ]
    guest = guest_of(guest_with([4, 4], PageChoice.LARGE))
    full, unsuited = screening.shortfall(guest, cells_of(fleet))
    assert 0 < full < unsuited
