"""The running of a rebalance's legs, which the tests propose."""

import pytest

from hostler.model.errors import Conflict
from hostler.model.guests import Operation
from hostler.model.moves import MoveKind
from hostler.model.plans import Goal, PlannedMove, PlanState, Proposal
from tests.support.conductors import MEMBER
from tests.unit.conductor.plans.yard import ADMIN, states


def leg(server, destination, unit=None):
    return PlannedMove(
        server_id=server.id,
        name=server.name,
        kind=MoveKind.LIVE,
        source=server.host,
        destination=destination,
        unit=unit,
    )


def rebalance(yard, *legs, dry_run=False, **aim):
    yard.proposals.append(Proposal(legs=legs))
    return yard.plans.rebalance(ADMIN, dry_run, **aim)


def test_a_leg_waits_for_the_one_that_makes_its_room(yard):
    first, second = yard.run_on("b", "first", gib=10), yard.run_on("a", "second", gib=10)
    plan = yard.advance(rebalance(yard, leg(first, "c"), leg(second, "b")))

    assert yard.moving() == ["first"]
    assert yard.conclude(plan).state is PlanState.DONE
    assert yard.hosts_of(first, second) == ["c", "b"]


def test_legs_that_do_not_depend_on_each_other_run_together(yard):
    yard.advance(rebalance(yard, *(leg(yard.run_on("a", to), to) for to in "bc")))
    assert yard.moving() == ["b", "c"]


def test_a_failure_skips_only_the_legs_that_counted_on_it(yard):
    yard.register("d")
    bad, after, apart = (
        yard.run_on("b", "bad"),
        yard.run_on("a", "after"),
        yard.run_on("a", "apart"),
    )
    yard.failing.add(bad.id)

    plan = yard.conclude(rebalance(yard, leg(bad, "c"), leg(after, "b"), leg(apart, "d")))

    assert plan.state is PlanState.INCOMPLETE
    assert states(plan) == [("bad", "failed"), ("after", "skipped"), ("apart", "done")]


def test_a_server_goes_to_its_planned_host_or_stays(yard):
    server = yard.run_on("a")
    plan = rebalance(yard, leg(server, "b"))
    yard.set_disabled("b")

    plan = yard.conclude(plan)

    assert (states(plan), yard.hosts_of(server)) == ([("vm", "failed")], ["a"])
    assert "No valid host" in plan.steps[0].reason


def test_a_busy_server_is_skipped(yard):
    server = yard.run_on("a")
    plan = rebalance(yard, leg(server, "b"))
    yard.operations.servers.act(MEMBER, server.id, Operation.STOP)

    plan = yard.advance(plan)

    assert (plan.state, states(plan)) == (PlanState.INCOMPLETE, [("vm", "skipped")])


def test_a_server_that_was_stopped_meanwhile_moves_cold(yard):
    server = yard.run_on("a")
    plan = rebalance(yard, leg(server, "b"))
    yard.operations.servers.act(MEMBER, server.id, Operation.STOP)
    yard.work()

    plan = yard.conclude(plan)

    assert (plan.state, plan.steps[0].leg.kind) == (PlanState.DONE, MoveKind.COLD)


@pytest.mark.parametrize(("budget", "moves"), [(1, 1), (2, 1), (3, 3), (4, 3)])
def test_the_budget_holds_and_cuts_no_affinity_group_in_two(yard, budget, moves):
    legs = [leg(yard.run_on("a"), "b", unit) for unit in (None, "group", "group")]
    assert len(rebalance(yard, *legs, dry_run=True, budget=budget).steps) == moves


def test_a_second_request_joins_the_first_unless_it_asks_for_something_else(yard):
    first = rebalance(yard, leg(yard.run_on("a"), "b"), goal=Goal.PACK, budget=5)

    assert yard.plans.rebalance(ADMIN, False) == first
    for other in ({"goal": Goal.SPREAD}, {"budget": 6}):
        with pytest.raises(Conflict, match="to pack with a budget of 5"):
            yard.plans.rebalance(ADMIN, False, **other)
