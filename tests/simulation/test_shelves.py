import itertools

import pytest

from tests.simulation import guards
from tests.simulation.run import run_shelf_case, simulate, theme_of
from tests.simulation.shelves.crash_matrix import VICTIMS
from tests.support.crash_table import STORAGES

pytestmark = pytest.mark.xdist_group("simulation")

CASES = [(action, victim) for action, victims in VICTIMS.items() for victim in victims]


@pytest.mark.parametrize("stride", [5, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize(("action", "victim"), CASES)
def test_a_shelf_outlives_a_crash_at_each_moment(action, victim, storage, stride):
    for moment in itertools.count(STORAGES.index(storage) * (stride // 2), stride):
        run = run_shelf_case(action, victim, storage, moment)
        assert not run.failure, f"At moment {moment}: {run.failure}"
        if not run.seen["struck"]:
            break
    assert moment >= 10


@pytest.mark.parametrize("guard", guards.OF_SHELVES)
def test_a_seed_fails_without(guard):
    seeds = (seed for seed in range(3000) if theme_of(seed) == "moves")
    with guards.WITHOUT[guard]():
        failed = next((run for run in map(simulate, seeds) if run.failure), None)

    assert failed, "the simulation does not notice"
    assert failed.check == "shelves keep their disks", failed.report()
    assert not simulate(failed.number).failure
