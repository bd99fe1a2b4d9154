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
from tests.support.manual import finish_task, get_host, get_server
from tests.unit.conductor.plans.steps import (
    ADMIN,
    advance_plan,
    begin_drain,
    finish_moves,
    hosts_of,
    run_on,
    run_plan,
    share_storage,
)


def losses(cloud, server):
    history = cloud.read(events.of_server, server.id)
    return [event.failure for event in history if event.action is Action.DISKS_REPLACED]


@pytest.mark.parametrize(("sharing", "count"), [("", 1), ("ab", 0)])
def test_an_evacuation_that_replaces_disks_leaves_an_event(cloud, sharing, count):
    share_storage(cloud, *sharing)
    server = run_on(cloud, "a")
    cloud.operations.hosts.set_forced_down("a", True)

    cloud.operations.moves.begin(ADMIN, server.id, MoveRequest(kind=MoveKind.EVACUATION))
    finish_moves(cloud)

    assert hosts_of(cloud, server) != ["a"]
    assert ["replaced with fresh ones" in cause for cause in losses(cloud, server)] == [
        True
    ] * count


def as_first_release_stored_it(cloud, plan):
    """Its drain of a forced-down host lost disks, and neither the plan nor its moves said so."""
    with cloud.ledger.transaction() as tx:
        raw = json.loads(msgspec.json.encode(plans.get(tx, plan.id)))
        del raw["aim"]["lose_disks"]
        raw["aim"]["keep_disks"] = False
        plans.save(tx, msgspec.json.decode(json.dumps(raw), type=Plan))
        moving = [
            replace(s, move=replace(s.move, request=replace(s.move.request, fresh_disk=False)))
            for s in servers.on_hosts(tx, ["a"])
            if s.move
        ]
        moves.save(tx, moving)


@pytest.mark.parametrize("task", [None, Task.MOVE_SCHEDULING, Task.PREPARING, Task.ARRIVING])
def test_a_drain_that_the_first_release_left_under_way_loses_no_disk(cloud, task):
    server = run_on(cloud, "a")
    cloud.operations.hosts.set_forced_down("a", True)
    plan = begin_drain(cloud, lose_disks=True)
    if task:
        advance_plan(cloud, plan)
    if task in (Task.PREPARING, Task.ARRIVING):
        cloud.placer.place([[server.id]])
    if task is Task.ARRIVING:
        moving = get_server(cloud, server)
        finish_task(cloud, replace(moving, host=moving.addressee), power=None)
    assert get_server(cloud, server).task is task
    as_first_release_stored_it(cloud, plan)

    plan = run_plan(cloud, plan)

    assert (plan.state, hosts_of(cloud, server)) == (PlanState.INCOMPLETE, ["a"])
    assert (losses(cloud, server), cloud.read(leftovers.on_hosts, ["a"])) == ([], [])
    assert [get_host(cloud, name).claims for name in "abc"] == [1, 0, 0]


def test_the_latest_request_decides_whether_a_running_drain_loses_disks(cloud):
    server = run_on(cloud, "a")
    cloud.operations.hosts.set_forced_down("a", True)
    plan = begin_drain(cloud, lose_disks=True)
    assert begin_drain(cloud).id == plan.id
    assert (run_plan(cloud, plan).state, hosts_of(cloud, server)) == (PlanState.INCOMPLETE, ["a"])

    plan = begin_drain(cloud)
    assert begin_drain(cloud, lose_disks=True).id == plan.id
    assert (run_plan(cloud, plan).state, len(losses(cloud, server))) == (PlanState.DONE, 1)
