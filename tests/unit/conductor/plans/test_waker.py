"""When a conductor looks at the open plans."""

import logging

import pytest

from conductor.plans.runner import PlanTrigger
from hostler.model.errors import Unavailable
from hostler.model.plans import PlanState
from tests.support.waiting import until


@pytest.fixture
def waker(yard):
    waker = PlanTrigger(yard.ledger, yard.runner, look_interval=10)
    yield waker
    waker.stop()


def test_a_tick_finds_the_plan_of_a_conductor_that_died(yard, waker):
    yard.run_on("a")
    yard.drain()
    waker.tick()
    until(yard.moving, "the move to begin")


def test_the_end_of_a_move_wakes_it_with_no_tick(yard, waker):
    yard.run_on("a")
    plan = yard.drain()
    waker.wake()
    until(yard.moving, "the move to begin")

    yard.work()

    until(lambda: yard.plans.get(plan.id).state is PlanState.DONE, "the plan to end")


def test_an_outage_is_logged_once_and_the_plan_goes_on_after_it(yard, waker, caplog):
    building, propose, refused = yard.place("a"), yard.propose, []
    yard.drain()
    yard.finish(building)

    def flaky(aim):
        if len(refused) < 3:
            refused.append(aim)
            raise Unavailable("No scheduler.")
        return propose(aim)

    yard.propose = flaky
    until(lambda: waker.tick() or yard.moving(), "the move to begin")

    assert sum(record.levelno == logging.WARNING for record in caplog.records) == 1
