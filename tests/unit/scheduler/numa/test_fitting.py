"""The fit of one guest on one host, against brute force."""

from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostler.model.allocations import Allocation, Amounts
from hostler.model.decisions import Outlook
from hostler.model.needs import EmulatorPolicy, GuestCell, NumaNeeds, ThreadPolicy
from hostler.model.topology import NOTHING_HELD, Cell, HostUsage, Pool
from scheduler.numa.fitting import fit_guest, match
from scheduler.numa.layout import guest_of, layout_of
from scheduler.numa.reasons import reasons
from tests.unit.scheduler.numa import brute_force
from tests.unit.scheduler.numa.strategies import (
    PLENTY_MB,
    guests,
    hosts,
    inventory,
    seeded,
    several,
)

MEMORY = (Pool(4, 1 << 18),)


def test_a_guest_gets_a_valid_fit_exactly_when_brute_force_finds_one():
    seen = set()

    @seeded(100)
    @given(several(hosts(), 4), several(guests(), 8), st.booleans())
    def run(some_hosts, some_guests, pack):
        for host, first_held, free_mb in some_hosts:
            for needs in some_guests:
                held, fit = first_held, True
                while fit:  # until the host is full, so that real claims are held too
                    fit = fit_guest(needs, host, held, free_mb, pack)
                    kinds = brute_force.page_kinds_that_fit(needs, host, held, free_mb)
                    assert (fit and (fit.page_kib, fit.huge)) == max(kinds, default=None)
                    seen.add((bool(fit), needs.threads, needs.emulator))
                    seen.add((bool(fit), len(needs.cells)))
                    if fit:
                        brute_force.check(fit, needs, host, held, free_mb)
                        held += Allocation(Amounts(), fit)

    run()
    # Examples that never fit, or always do, would prove little.
    for outcome in (True, False):
        assert seen >= {(outcome, t, e) for t in ThreadPolicy for e in (None, *EmulatorPolicy)}
        assert seen >= {(outcome, cells) for cells in (1, 2, 3)}


@seeded(50)
@given(several(hosts(), 4), several(guests(), 8))
def test_reasons_come_with_every_refusal_and_tell_never_from_not_now(some_hosts, some_guests):
    for host, held, free_mb in some_hosts:
        most_mb = free_mb + 4
        for needs in some_guests:
            found = reasons(guest_of(needs), layout_of(host), held, free_mb, most_mb)
            if brute_force.page_kinds_that_fit(needs, host, held, free_mb):
                assert found == []
            elif brute_force.page_kinds_that_fit(needs, host, NOTHING_HELD, most_mb):
                assert {reason.outlook for reason in found} == {Outlook.NOT_NOW}
            else:
                assert found[0].outlook is Outlook.NEVER


@seeded(100)
@given(st.lists(st.lists(st.integers(0, 4), unique=True, max_size=3), max_size=5))
def test_the_matching_is_as_large_as_any(options):
    found = match(options)
    assert all(host_cell in options[guest_cell] for guest_cell, host_cell in found.items())
    assert len(set(found.values())) == len(found)
    assert len(found) == max(
        sum(cell in choices for cell, choices in zip(cells, options, strict=True))
        for cells in permutations(range(5), len(options))
    )


@pytest.mark.parametrize(("pack", "host_cell"), [(False, 1), (True, 0)])
def test_the_emptier_cell_is_chosen_unless_packing(pack, host_cell):
    cells = [Cell(0, ((0,), (1,)), MEMORY), Cell(1, ((2,), (3,)), MEMORY)]
    needs = NumaNeeds(cells=(GuestCell((0,), 4, (0,)),))
    held = HostUsage(cpus=frozenset({0}))
    fit = fit_guest(needs, inventory(cells, (), range(4)), held, PLENTY_MB, pack)
    assert fit.cells[0].host_cell == host_cell


@pytest.mark.parametrize(("vcpus", "cpus"), [(1, [3]), (2, [1, 4]), (3, [1, 4, 3])])
def test_pins_fill_whole_cores_and_break_one_last(vcpus, cpus):
    host = inventory([Cell(0, ((0, 3), (1, 4), (2, 5)), MEMORY)], (), range(6))
    needs = NumaNeeds(cells=(GuestCell(tuple(range(vcpus)), 4, tuple(range(vcpus))),))
    fit = fit_guest(needs, host, HostUsage(cpus=frozenset({0})), PLENTY_MB, False)
    assert fit.held_cpus == cpus
