import itertools
import threading

import pytest

from hostler.ledger import hosts
from hostler.model.plans import Goal, PlanRequest
from scheduler.pacing import TimeSlices
from tests.support import values
from tests.support.manual import add_group
from tests.unit.scheduler import build
from tests.unit.scheduler.plans.steps import propose_rebalance, put_server
from tests.unit.scheduler.steps import add_hosts, cloud_for_scheduling

ASKS = {
    "drain": lambda plan_service: len(
        plan_service.propose(PlanRequest(goal=Goal.DRAIN, host="a")).moves
    ),
    "spread": lambda plan_service: len(
        plan_service.propose(PlanRequest(goal=Goal.SPREAD, budget=2)).moves
    ),
    "headroom": lambda plan_service: plan_service.headroom().hosts.checked - 1,
}


def crowd(cloud):
    add_hosts(cloud, "a", "b", "c")
    group_id = add_group(cloud, "anti-affinity")
    for _ in range(2):
        put_server(cloud, "a", values.flavor(2), group_id=group_id)


def test_plans_are_made_while_the_write_lock_and_the_placers_fleet_are_held(
    make_cloud, any_ledger, monkeypatch
):
    crowd(cloud := cloud_for_scheduling(make_cloud, any_ledger))
    with cloud.placer.fleet_cache.transaction():
        monkeypatch.delattr(type(any_ledger), "transaction")
        assert [ask(cloud.placer.plan_service()) for ask in ASKS.values()] == [2, 1, 2]


@pytest.mark.parametrize("name", ASKS)
def test_a_plan_sees_one_moment_whatever_is_written_in_its_pauses(cloud, name):
    crowd(cloud)
    expected, pauses = ASKS[name](cloud.placer.plan_service()), itertools.count()

    def pause():
        if (number := next(pauses)) < 2:
            cloud.ledger.write(lambda tx: hosts.set_disabled(tx, "bc"[number], True))
        elif number == 2:
            put_server(cloud, "a")

    assert ASKS[name](cloud.placer.plan_service(pause)) == expected
    assert next(pauses) > 3


def test_a_plan_stands_still_while_a_batch_is_placed(cloud):
    crowd(cloud)
    waits, answers = threading.Event(), []

    def await_batch():
        waits.set()
        cloud.placer.fleet_cache.await_batch()

    plan_service = cloud.placer.plan_service(TimeSlices(await_batch))
    planning = threading.Thread(target=lambda: answers.append(plan_service.headroom()))
    with cloud.placer.fleet_cache.transaction():
        planning.start()
        assert waits.wait(30)
        planning.join(0.1)
        assert not answers
    planning.join()
    assert answers[0].hosts.checked == 3


def test_when_time_runs_out_the_answer_says_so(cloud):
    crowd(cloud)
    ticks = itertools.count(step=2)
    plan_service = build.placer(cloud.ledger, timer=lambda: next(ticks)).plan_service()
    margin = plan_service.headroom().hosts
    assert (margin.checked, margin.total) == (2, 3)
    assert plan_service.propose(PlanRequest(goal=Goal.SPREAD, budget=9)).cut_short
    assert not propose_rebalance(cloud).cut_short


def test_an_empty_cloud_has_nothing_to_plan(cloud):
    assert cloud.placer.plan_service().headroom().hosts.total == 0
    assert propose_rebalance(cloud).moves == propose_rebalance(cloud, Goal.PACK).moves == ()
