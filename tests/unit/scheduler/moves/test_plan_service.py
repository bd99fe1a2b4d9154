import itertools
import threading

import pytest

from hostler.ledger import hosts
from hostler.model.plans import Goal, PlanRequest
from scheduler.pacing import TimeSlices
from tests.support import values
from tests.unit.scheduler import build
from tests.unit.scheduler.conftest import Site
from tests.unit.scheduler.moves.estate import Estate

ASKS = {
    "drain": lambda plan_service: len(
        plan_service.propose(PlanRequest(goal=Goal.DRAIN, host="a")).legs
    ),
    "spread": lambda plan_service: len(
        plan_service.propose(PlanRequest(goal=Goal.SPREAD, budget=2)).legs
    ),
    "headroom": lambda plan_service: plan_service.headroom().hosts.checked - 1,
}


def crowd(estate):
    estate.add_hosts("a", "b", "c")
    group_id = estate.group("anti-affinity")
    for _ in range(2):
        estate.put("a", values.flavor(2), group_id=group_id)


def test_plans_are_made_while_the_counter_and_the_placers_fleet_are_held(any_ledger, monkeypatch):
    crowd(estate := Estate(Site(any_ledger)))
    with estate.placer.fleet_cache.transaction():
        monkeypatch.delattr(type(any_ledger), "transaction")
        assert [ask(estate.plan_service) for ask in ASKS.values()] == [2, 1, 2]


@pytest.mark.parametrize("name", ASKS)
def test_a_plan_sees_one_moment_whatever_is_written_in_its_pauses(estate, name):
    crowd(estate)
    expected, pauses = ASKS[name](estate.plan_service), itertools.count()

    def pause():
        if (number := next(pauses)) < 2:
            estate.ledger.write(lambda tx: hosts.set_disabled(tx, "bc"[number], True))
        elif number == 2:
            estate.put("a")

    assert ASKS[name](estate.placer.plan_service(pause)) == expected
    assert next(pauses) > 3


def test_a_plan_stands_still_while_a_batch_is_placed(estate):
    crowd(estate)
    waits, answers = threading.Event(), []

    def await_batch():
        waits.set()
        estate.placer.fleet_cache.await_batch()

    plan_service = estate.placer.plan_service(TimeSlices(await_batch))
    planning = threading.Thread(target=lambda: answers.append(plan_service.headroom()))
    with estate.placer.fleet_cache.transaction():
        planning.start()
        assert waits.wait(30)
        planning.join(0.1)
        assert not answers
    planning.join()
    assert answers[0].hosts.checked == 3


def test_when_time_runs_out_the_answer_says_so(estate):
    crowd(estate)
    ticks = itertools.count(step=2)
    plan_service = build.placer(estate.ledger, timer=lambda: next(ticks)).plan_service()
    margin = plan_service.headroom().hosts
    assert (margin.checked, margin.total) == (2, 3)
    assert plan_service.propose(PlanRequest(goal=Goal.SPREAD, budget=9)).cut_short
    assert not estate.rebalance().cut_short


def test_an_empty_cloud_has_nothing_to_plan(estate):
    assert estate.plan_service.headroom().hosts.total == 0
    assert estate.rebalance().legs == estate.rebalance(Goal.PACK).legs == ()
