from collections import Counter

from msgspec.structs import replace

from hostler.ledger import claims
from hostler.ledger.servers.states import save_states
from hostler.model.needs import Hints
from hostler.model.plans import Goal
from tests.support import values
from tests.support.manual import add_group
from tests.unit.scheduler import build
from tests.unit.scheduler.plans.steps import (
    add_plan,
    carry_out,
    propose_rebalance,
    put_server,
    routes,
)
from tests.unit.scheduler.steps import add_hosts


def test_a_lopsided_fleet_is_mended_first_and_then_evened_out(cloud):
    add_hosts(cloud, "a", "b", "c", "d")
    group_id = add_group(cloud, "anti-affinity")
    for number in range(8):
        put_server(cloud, "a", group_id=group_id if number > 5 else None)
    (move,) = propose_rebalance(cloud, budget=1).moves
    assert move.why == "mends anti-affinity group group"
    plan = propose_rebalance(cloud)
    assert (len(plan.moves), plan.before.broken_groups, plan.after.broken_groups) == (6, 1, 0)
    assert (plan.before.loads["a"], set(plan.after.loads.values())) == (1, {0.25})
    carry_out(cloud, plan)
    assert propose_rebalance(cloud).moves == ()


def test_the_strays_of_an_affinity_group_move_as_one_or_say_what_it_takes(cloud):
    add_hosts(cloud, "a", "b", "c")
    group_id = add_group(cloud, "affinity")
    for host in "aaabc":
        put_server(cloud, host, group_id=group_id)
    assert "takes 2 moves; the budget has 1" in propose_rebalance(cloud, budget=1).stuck[0].reason
    plan = propose_rebalance(cloud)
    assert [(move.destination, move.group_move) for move in plan.moves] == [("a", group_id)] * 2


def test_packing_begins_only_on_a_host_that_it_can_empty(cloud):
    add_hosts(cloud, "a", "b", "c", "spare")
    for host, vcpus in [("a", 6), ("b", 3), ("b", 3), ("c", 1), ("c", 1), ("c", 1)]:
        put_server(cloud, host, values.flavor(vcpus))
    assert Counter(move.source for move in propose_rebalance(cloud, Goal.PACK, budget=2).moves) == {
        "c": 2
    }
    plan = propose_rebalance(cloud, Goal.PACK)
    assert (len(plan.moves), plan.before.hosts_in_use, plan.after.hosts_in_use) == (3, 3, 2)


def test_a_server_is_not_sent_back_to_where_a_rebalance_took_it_from(cloud):
    add_hosts(cloud, "a", "b")
    first, second = put_server(cloud, "a"), put_server(cloud, "a")
    carry_out(cloud, plan := propose_rebalance(cloud), add_plan(cloud, Goal.SPREAD))
    assert [move.server_id for move in plan.moves] == [first.id]
    with cloud.ledger.transaction() as tx:
        claims.release(tx, [(second.id, "a")])
        save_states(tx, [replace(second, host=None)])
    put_server(cloud, "b", name="newer")
    assert routes(propose_rebalance(cloud)) == {"newer": "a"}


def test_hints_hold_in_both_directions(cloud):
    add_hosts(cloud, "a", "b")
    leader, shunned = put_server(cloud, "a"), put_server(cloud, "a", values.flavor(2))
    put_server(cloud, "a", spec=build.spec(hints=Hints(same_host=(leader.id,))))
    put_server(cloud, "b", spec=build.spec(hints=Hints(different_host=(shunned.id,))))
    assert propose_rebalance(cloud).moves == ()
