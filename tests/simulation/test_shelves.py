import itertools
from functools import partial

import pytest

from tests.simulation import guards
from tests.simulation.run import run_alone, run_shelf_case
from tests.simulation.shelves.actions import ACTIONS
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


def _use_shelves(world):
    """A storm seldom has these together, so a search among storms would be long."""
    for action in ACTIONS:
        world.outside.spawn(action, world)


@pytest.mark.parametrize("guard", guards.OF_SHELVES)
def test_a_seed_fails_without(guard):
    run = partial(run_alone, _use_shelves, "moves")
    with guards.WITHOUT[guard]():
        failed = next((each for each in map(run, range(300)) if each.failure), None)

    assert failed, "the simulation does not notice"
    assert failed.check == "shelves keep their disks", failed.failure
    assert not run(failed.number).failure
