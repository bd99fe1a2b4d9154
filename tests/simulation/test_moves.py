from collections import Counter

import pytest

from tests.simulation import guards, tours
from tests.simulation.run import simulate, theme_of, tour
from tests.support import crash_table

pytestmark = pytest.mark.xdist_group("simulation")

# Each guard, the kind of tour that misses it, and the check that then fails.
MISSED_BY_A_TOUR = {
    "halts": ("cold, reverted", "no guest runs twice"),
    "discards": ("cold", "the only copy is kept"),
    "stale-guests": ("evacuation", "guests are claimed"),
    "deadlines": ("live, overdue", "tasks end"),
    "quota-settling": ("resize, reverted", "audit is clean"),
}


def test_every_kind_of_move_outlives_a_crash_of_each_process_at_each_step():
    crashes = Counter()
    for number in range(len(tours.ROUND)):
        run = tour(number)
        assert not run.failure, run.report()
        crashes += run.crashes

    assert [cell for cell in crash_table.CELLS if not crashes[cell]] == []
    assert {cell.step for cell in crashes} == {cell.step for cell in crash_table.CELLS}


@pytest.mark.parametrize("guard", MISSED_BY_A_TOUR)
def test_a_tour_fails_without(guard):
    kind, check = MISSED_BY_A_TOUR[guard]
    with guards.WITHOUT[guard]():
        run = tour(tours.ROUND.index(tours.Tour(kind, "shared", "conductor")))

    assert run.check == check, run.report()


@pytest.mark.slow
@pytest.mark.parametrize("guard", [g for g in guards.OF_MOVES if g not in MISSED_BY_A_TOUR])
def test_a_seed_fails_without(guard):
    seeds = (seed for seed in range(3000) if theme_of(seed) == "moves")
    with guards.WITHOUT[guard]():
        failed = next((run for run in map(simulate, seeds) if run.failure), None)

    assert failed, "the simulation does not notice"
    assert failed.check != "no unexpected error", failed.report()
    assert not simulate(failed.number).failure
