"""The running of a rebalance's moves, which the tests propose."""

import pytest

from hostler.model.errors import Conflict
from hostler.model.guests import Operation
from hostler.model.moves import MoveKind
from hostler.model.plans import Goal, PlannedMove, PlanState, Proposal
from tests.support.manual import MEMBER, register_host
from tests.unit.conductor.plans.steps import (
    ADMIN,
    advance_plan,
    finish_moves,
    hosts_of,
    moving_names,
    run_on,
    run_plan,
    set_disabled,
    states,
)


def planned(server, destination, group_move=None):
    return PlannedMove(
        server_id=server.id,
        name=server.name,
        kind=MoveKind.LIVE,
        source=server.host,
        destination=destination,
        group_move=group_move,
    )


def rebalance(cloud, *moves, dry_run=False, **request):
    cloud.proposals.append(Proposal(moves=moves))
    return cloud.operations.plans.rebalance(ADMIN, dry_run, **request)


def test_a_leg_waits_for_the_one_that_makes_its_room(cloud):
    first, second = run_on(cloud, "b", "first", gib=10), run_on(cloud, "a", "second", gib=10)
    plan = advance_plan(cloud, rebalance(cloud, planned(first, "c"), planned(second, "b")))

    assert moving_names(cloud) == ["first"]
    assert run_plan(cloud, plan).state is PlanState.DONE
    assert hosts_of(cloud, first, second) == ["c", "b"]


def test_legs_that_do_not_depend_on_each_other_run_together(cloud):
    advance_plan(cloud, rebalance(cloud, *(planned(run_on(cloud, "a", to), to) for to in "bc")))
    assert moving_names(cloud) == ["b", "c"]


def test_a_failure_skips_only_the_legs_that_counted_on_it(cloud):
    register_host(cloud, "d")
    bad, after, apart = (
        run_on(cloud, "b", "bad"),
        run_on(cloud, "a", "after"),
        run_on(cloud, "a", "apart"),
    )
    cloud.failing_sends.add(bad.id)

    plan = run_plan(
        cloud, rebalance(cloud, planned(bad, "c"), planned(after, "b"), planned(apart, "d"))
    )

    assert plan.state is PlanState.INCOMPLETE
    assert states(plan) == [("bad", "failed"), ("after", "skipped"), ("apart", "done")]


def test_a_server_goes_to_its_planned_host_or_stays(cloud):
    server = run_on(cloud, "a")
    plan = rebalance(cloud, planned(server, "b"))
    set_disabled(cloud, "b")

    plan = run_plan(cloud, plan)

    assert (states(plan), hosts_of(cloud, server)) == ([("vm", "failed")], ["a"])
    assert "No valid host" in plan.steps[0].reason


def test_a_busy_server_is_skipped(cloud):
    server = run_on(cloud, "a")
    plan = rebalance(cloud, planned(server, "b"))
    cloud.operations.servers.act(MEMBER, server.id, Operation.STOP)

    plan = advance_plan(cloud, plan)

    assert (plan.state, states(plan)) == (PlanState.INCOMPLETE, [("vm", "skipped")])


def test_a_server_that_was_stopped_meanwhile_moves_cold(cloud):
    server = run_on(cloud, "a")
    plan = rebalance(cloud, planned(server, "b"))
    cloud.operations.servers.act(MEMBER, server.id, Operation.STOP)
    finish_moves(cloud)

    plan = run_plan(cloud, plan)

    assert (plan.state, plan.steps[0].move.kind) == (PlanState.DONE, MoveKind.COLD)


@pytest.mark.parametrize(("budget", "moves"), [(1, 1), (2, 1), (3, 3), (4, 3)])
def test_the_budget_holds_and_cuts_no_affinity_group_in_two(cloud, budget, moves):
    proposed = [
        planned(run_on(cloud, "a"), "b", group_move) for group_move in (None, "group", "group")
    ]
    assert len(rebalance(cloud, *proposed, dry_run=True, budget=budget).steps) == moves


def test_a_second_request_joins_the_first_unless_it_asks_for_something_else(cloud):
    first = rebalance(cloud, planned(run_on(cloud, "a"), "b"), goal=Goal.PACK, budget=5)

    assert cloud.operations.plans.rebalance(ADMIN, False) == first
    for other in ({"goal": Goal.SPREAD}, {"budget": 6}):
        with pytest.raises(Conflict, match="to pack with a budget of 5"):
            cloud.operations.plans.rebalance(ADMIN, False, **other)
