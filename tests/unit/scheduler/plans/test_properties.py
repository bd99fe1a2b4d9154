"""Plans for fleets drawn by chance, against plain arithmetic and the real placing of moves."""

from itertools import groupby
from random import Random

import pytest

from hostler.ledger import hosts
from hostler.model.plans import Goal
from tests.unit.scheduler.plans.random_fleet import RandomFleet
from tests.unit.scheduler.plans.steps import add_plan, carry_out, propose_drain, propose_rebalance


@pytest.mark.parametrize("seed", range(25))
def test_a_drain_strands_no_more_than_the_best_of_all_ways(cloud, seed):
    fleet = RandomFleet(cloud, Random(seed), hosts=4, count=22, tidy=True)
    for host in fleet.sizes:
        plan = propose_drain(cloud, host)
        assert len(plan.moves) + len(plan.stuck) == list(fleet.where.values()).count(host)
        assert len(plan.stuck) == fleet.fewest_stranded({host})
    carry_out(cloud, propose_drain(cloud, "h0"))


@pytest.mark.parametrize("seed", range(20))
def test_headroom_agrees_with_forcing_each_host_down(cloud, seed):
    rng = Random(seed)
    fleet = RandomFleet(
        cloud, rng, hosts=rng.randint(3, 10), count=rng.randint(8, 40), tidy=seed % 2
    )
    told = {
        loss.name: loss.stranded for loss in cloud.placer.plan_service().headroom().hosts.losses
    }
    for host in fleet.sizes:
        cloud.ledger.write(lambda tx, host=host: hosts.set_forced_down(tx, host, True))
        assert len(propose_drain(cloud, host, lose_disks=True).stuck) == told.get(host, 0)
        cloud.ledger.write(lambda tx, host=host: hosts.set_forced_down(tx, host, False))


@pytest.mark.parametrize("seed", range(15))
def test_a_rack_can_be_lost_just_if_some_way_places_all_of_its_servers(cloud, seed):
    fleet = RandomFleet(cloud, Random(seed), hosts=4, count=7, tidy=True)
    failing = {loss.name for loss in cloud.placer.plan_service().headroom().racks.losses}
    lost = {"r0": {"h0", "h1"}, "r1": {"h2", "h3"}}
    assert failing == {rack for rack, some in lost.items() if fleet.fewest_stranded(some)}


@pytest.mark.parametrize("goal", [Goal.SPREAD, Goal.PACK])
@pytest.mark.parametrize("seed", range(15))
def test_every_move_is_legal_and_a_gain_so_repeated_runs_end(cloud, seed, goal):
    rng = Random(seed)
    fleet = RandomFleet(cloud, rng, hosts=8, count=rng.randint(10, 30))
    sign, budget = (1 if goal is Goal.SPREAD else -1), rng.randint(2, 8)

    def measure():
        loads = fleet.loads(fleet.where).items()
        cost = sum(fleet.sizes[host][1] * load**2 for host, load in loads)
        return *fleet.breaches(fleet.where), round(sign * cost, 9)

    visited = set(fleet.where.items())
    plan_id = add_plan(cloud, goal)
    while (plan := propose_rebalance(cloud, goal, budget)).moves:
        assert len({move.server_id for move in plan.moves}) == len(plan.moves) <= budget
        for _, unit in groupby(plan.moves, lambda move: move.group_move or move.server_id):
            before, moved = measure(), {move.server_id: move.destination for move in unit}
            fleet.where |= moved
            assert measure() < before
            assert visited.isdisjoint(moved.items()) or measure()[0] < before[0]
            visited.update(moved.items())
        carry_out(cloud, plan, plan_id)
        assert plan.after.highest == pytest.approx(max(fleet.loads(fleet.where).values()), abs=1e-4)
    assert (
        bool(plan.before.broken_groups) == bool(fleet.breaches(fleet.where)[0]) == bool(plan.stuck)
    )
