from collections import Counter

from msgspec.structs import replace

from hostler.ledger import claims
from hostler.ledger.servers.states import save_states
from hostler.model.needs import Hints
from hostler.model.plans import Goal
from tests.support import values
from tests.unit.scheduler import build
from tests.unit.scheduler.moves.estate import carry_out, routes


def test_a_lopsided_fleet_is_mended_first_and_then_evened_out(estate):
    estate.add_hosts("a", "b", "c", "d")
    group_id = estate.group("anti-affinity")
    for number in range(8):
        estate.put("a", group_id=group_id if number > 5 else None)
    (leg,) = estate.rebalance(budget=1).legs
    assert leg.why == "mends anti-affinity group group"
    plan = estate.rebalance()
    assert (len(plan.legs), plan.before.broken_groups, plan.after.broken_groups) == (6, 1, 0)
    assert (plan.before.loads["a"], set(plan.after.loads.values())) == (1, {0.25})
    carry_out(estate, plan)
    assert estate.rebalance().legs == ()


def test_the_strays_of_an_affinity_group_move_as_one_or_say_what_it_takes(estate):
    estate.add_hosts("a", "b", "c")
    group_id = estate.group("affinity")
    for host in "aaabc":
        estate.put(host, group_id=group_id)
    assert "takes 2 moves; the budget has 1" in estate.rebalance(budget=1).stuck[0].reason
    plan = estate.rebalance()
    assert [(leg.destination, leg.unit) for leg in plan.legs] == [("a", group_id)] * 2


def test_packing_begins_only_on_a_host_that_it_can_empty(estate):
    estate.add_hosts("a", "b", "c", "spare")
    for host, vcpus in [("a", 6), ("b", 3), ("b", 3), ("c", 1), ("c", 1), ("c", 1)]:
        estate.put(host, values.flavor(vcpus))
    assert Counter(leg.source for leg in estate.rebalance(Goal.PACK, budget=2).legs) == {"c": 2}
    plan = estate.rebalance(Goal.PACK)
    assert (len(plan.legs), plan.before.hosts_in_use, plan.after.hosts_in_use) == (3, 3, 2)


def test_a_server_is_not_sent_back_to_where_a_rebalance_took_it_from(estate):
    estate.add_hosts("a", "b")
    first, second = estate.put("a"), estate.put("a")
    carry_out(estate, plan := estate.rebalance(), estate.plan(Goal.SPREAD))
    assert [leg.server_id for leg in plan.legs] == [first.id]
    with estate.ledger.transaction() as tx:
        claims.release(tx, [(second.id, "a")])
        save_states(tx, [replace(second, host=None)])
    estate.put("b", name="newer")
    assert routes(estate.rebalance()) == {"newer": "a"}


def test_hints_hold_in_both_directions(estate):
    estate.add_hosts("a", "b")
    leader, shunned = estate.put("a"), estate.put("a", values.flavor(2))
    estate.put("a", spec=build.spec(hints=Hints(same_host=(leader.id,))))
    estate.put("b", spec=build.spec(hints=Hints(different_host=(shunned.id,))))
    assert estate.rebalance().legs == ()
