"""No drain destroys a disk unasked, and an owner hears of each one that is replaced."""

import json

import msgspec
import pytest
from msgspec.structs import replace

from hostler.ledger import moves, plans, servers
from hostler.ledger.servers import events, leftovers
from hostler.model.moves import MoveKind, MoveRequest
from hostler.model.plans import Plan, PlanState
from hostler.model.servers import Action, Task
from tests.unit.conductor.plans.yard import ADMIN


def losses(yard, server):
    history = yard.read(events.of_server, server.id)
    return [event.failure for event in history if event.action is Action.DISKS_REPLACED]


@pytest.mark.parametrize(("sharing", "count"), [("", 1), ("ab", 0)])
def test_an_evacuation_that_replaces_disks_leaves_an_event(yard, sharing, count):
    yard.share_storage(*sharing)
    server = yard.run_on("a")
    yard.operations.hosts.set_forced_down("a", True)

    yard.operations.moves.begin(ADMIN, server.id, MoveRequest(kind=MoveKind.EVACUATION))
    yard.work()

    assert yard.hosts_of(server) != ["a"]
    assert ["replaced with fresh ones" in cause for cause in losses(yard, server)] == [True] * count


def as_first_release_stored_it(yard, plan):
    """Its drain of a forced-down host lost disks, and neither the plan nor its moves said so."""
    with yard.ledger.transaction() as tx:
        raw = json.loads(msgspec.json.encode(plans.get(tx, plan.id)))
        del raw["aim"]["lose_disks"]
        raw["aim"]["keep_disks"] = False
        plans.save(tx, msgspec.json.decode(json.dumps(raw), type=Plan))
        moving = [
            replace(s, move=replace(s.move, wish=replace(s.move.wish, fresh_disk=False)))
            for s in servers.on_hosts(tx, ["a"])
            if s.move
        ]
        moves.save(tx, moving)


@pytest.mark.parametrize("task", [None, Task.MOVE_SCHEDULING, Task.PREPARING, Task.ARRIVING])
def test_a_drain_that_the_first_release_left_under_way_loses_no_disk(yard, task):
    server = yard.run_on("a")
    yard.operations.hosts.set_forced_down("a", True)
    plan = yard.drain(lose_disks=True)
    if task:
        yard.advance(plan)
    if task in (Task.PREPARING, Task.ARRIVING):
        yard.placer.place([[server.id]])
    if task is Task.ARRIVING:
        moving = yard.server(server)
        yard.finish(replace(moving, host=moving.addressee), power=None)
    assert yard.server(server).task is task
    as_first_release_stored_it(yard, plan)

    plan = yard.conclude(plan)

    assert (plan.state, yard.hosts_of(server)) == (PlanState.INCOMPLETE, ["a"])
    assert (losses(yard, server), yard.read(leftovers.on_hosts, ["a"])) == ([], [])
    assert [yard.host(name).claims for name in "abc"] == [1, 0, 0]


def test_the_latest_request_decides_whether_a_running_drain_loses_disks(yard):
    server = yard.run_on("a")
    yard.operations.hosts.set_forced_down("a", True)
    plan = yard.drain(lose_disks=True)
    assert yard.drain().id == plan.id
    assert (yard.conclude(plan).state, yard.hosts_of(server)) == (PlanState.INCOMPLETE, ["a"])

    plan = yard.drain()
    assert yard.drain(lose_disks=True).id == plan.id
    assert (yard.conclude(plan).state, len(losses(yard, server))) == (PlanState.DONE, 1)
