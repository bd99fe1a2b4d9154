import itertools

import pytest

from tests.simulation.run import run_verb_case
from tests.simulation.verbs.crash_matrix import RECIPES, VICTIMS

pytestmark = pytest.mark.xdist_group("simulation")


@pytest.mark.parametrize("victim", VICTIMS)
@pytest.mark.parametrize("action", RECIPES)
def test_an_action_outlives_a_crash_at_each_moment(action, victim):
    for moment in itertools.count():
        run = run_verb_case(action, victim, moment)
        assert not run.failure, f"At moment {moment}: {run.failure}"
        if not run.seen["struck"]:
            break
    assert moment >= (3 if action == "reset" else 6)
