"""When a conductor looks at the open plans."""

import logging
from functools import partial

import pytest

from conductor.plans.runner import PlanTrigger
from hostler.model.errors import Unavailable
from hostler.model.plans import PlanState
from tests.support.manual import finish_task, place_server
from tests.support.waiting import until
from tests.unit.conductor.plans.steps import begin_drain, finish_moves, moving_names, run_on


@pytest.fixture
def trigger(cloud):
    trigger = PlanTrigger(cloud.ledger, cloud.runner, look_interval=10)
    yield trigger
    trigger.stop()


def test_a_tick_finds_the_plan_of_a_conductor_that_died(cloud, trigger):
    run_on(cloud, "a")
    begin_drain(cloud)
    trigger.tick()
    until(partial(moving_names, cloud), "the move to begin")


def test_the_end_of_a_move_wakes_it_with_no_tick(cloud, trigger):
    run_on(cloud, "a")
    plan = begin_drain(cloud)
    trigger.wake()
    until(partial(moving_names, cloud), "the move to begin")

    finish_moves(cloud)

    until(lambda: cloud.operations.plans.get(plan.id).state is PlanState.DONE, "the plan to end")


def test_an_outage_is_logged_once_and_the_plan_goes_on_after_it(cloud, trigger, caplog):
    building, propose, refused = place_server(cloud, "a"), cloud.dispatcher.scheduler.propose, []
    begin_drain(cloud)
    finish_task(cloud, building)

    def flaky(request):
        if len(refused) < 3:
            refused.append(request)
            raise Unavailable("No scheduler.")
        return propose(request)

    cloud.dispatcher.scheduler.propose = flaky
    until(lambda: trigger.tick() or moving_names(cloud), "the move to begin")

    assert sum(record.levelno == logging.WARNING for record in caplog.records) == 1
