"""A drain, from its request to an empty host."""

import pytest

from hostler.ledger import moves
from hostler.model.errors import NotFound, Unavailable
from hostler.model.guests import Operation
from hostler.model.moves import MoveKind
from hostler.model.plans import PlanState, StepState
from tests.support.manual import MEMBER, add_group, finish_task, get_host, get_server, place_server
from tests.unit.conductor.plans.steps import (
    advance_plan,
    begin_drain,
    cloud_for_plans,
    finish_moves,
    hosts_of,
    moving_names,
    new_runner,
    run_on,
    run_plan,
    set_disabled,
    share_storage,
    states,
)


def test_it_disables_its_host_and_moves_each_server_as_its_state_allows(make_cloud, any_ledger):
    cloud = cloud_for_plans(make_cloud, any_ledger)
    running, stopped = run_on(cloud, "a", "running"), run_on(cloud, "a", "stopped")
    cloud.operations.servers.act(MEMBER, stopped.id, Operation.STOP)
    finish_moves(cloud)

    plan = run_plan(cloud, begin_drain(cloud))

    assert plan.state is PlanState.DONE
    kinds = {step.move.name: step.move.kind for step in plan.steps}
    assert kinds == {"running": MoveKind.LIVE, "stopped": MoveKind.COLD}
    assert [get_server(cloud, each).state for each in (running, stopped)] == ["active", "stopped"]
    assert sorted(hosts_of(cloud, running, stopped)) == ["b", "c"]
    assert (get_host(cloud, "a").disabled, get_host(cloud, "a").disabled_reason) == (
        True,
        "drained",
    )
    assert cloud.operations.plans.running() == []


def test_a_dry_run_names_what_cannot_move_and_changes_nothing(cloud):
    for host in "bc":
        run_on(cloud, host, gib=8)
    run_on(cloud, "a", "large", gib=10)
    run_on(cloud, "a", "small")

    plan = begin_drain(cloud, dry_run=True)

    assert states(plan) == [("small", "waiting")]
    assert [(each.name, "10240 MiB" in each.reason) for each in plan.stuck] == [("large", True)]
    assert (
        get_host(cloud, "a").disabled,
        cloud.operations.plans.running(),
        moving_names(cloud),
    ) == (False, [], [])


def test_it_moves_what_it_can_and_ends_incomplete(cloud, caplog):
    for host in "bc":
        run_on(cloud, host, gib=8)
    large, _ = run_on(cloud, "a", "large", gib=10), run_on(cloud, "a", "small")

    plan = run_plan(cloud, begin_drain(cloud))

    assert (plan.state, states(plan)) == (PlanState.INCOMPLETE, [("small", "done")])
    assert [each.server_id for each in plan.stuck] == [large.id]
    warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert any("is incomplete: 1 moved, 1 stuck" in each for each in warnings)


def test_a_request_that_fails_leaves_the_host_enabled(cloud):
    with pytest.raises(NotFound, match="host z could not be found"):
        begin_drain(cloud, "z")

    def silent(_aim):
        raise Unavailable("No scheduler.")

    cloud.dispatcher.scheduler.propose = silent
    with pytest.raises(Unavailable):
        begin_drain(cloud)
    assert (get_host(cloud, "a").disabled, cloud.operations.plans.running()) == (False, [])


def test_an_operators_reason_for_disabling_is_kept(cloud):
    set_disabled(cloud, "a", reason="new fans")
    assert run_plan(cloud, begin_drain(cloud)).state is PlanState.DONE
    assert get_host(cloud, "a").disabled_reason == "new fans"


def test_only_a_few_move_at_once(cloud):
    for _ in range(5):
        run_on(cloud, "a")
    plan, waves = begin_drain(cloud), []

    while advance_plan(cloud, plan).state is PlanState.RUNNING:
        waves.append(len(moving_names(cloud)))
        finish_moves(cloud)

    assert waves == [2, 2, 1]


def test_an_affinity_group_goes_whole_though_it_is_larger_than_the_limit(cloud):
    group = add_group(cloud, "affinity")
    members = [run_on(cloud, "a", "member", group_id=group) for _ in range(3)]
    run_on(cloud, "a", "other")
    plan, waves = begin_drain(cloud), []

    while advance_plan(cloud, plan).state is PlanState.RUNNING:
        waves.append(moving_names(cloud))
        finish_moves(cloud)

    assert sorted(waves) == [["member"] * 3, ["other"]]
    assert set(hosts_of(cloud, *members)) in ({"b"}, {"c"})


def test_a_member_that_lands_while_the_plan_is_made_moves_with_its_group(cloud):
    group, propose = add_group(cloud, "affinity"), cloud.dispatcher.scheduler.propose
    members = [run_on(cloud, "a", "first", group_id=group)]

    def overtaken(request):
        cloud.dispatcher.scheduler.propose, proposal = propose, propose(request)
        members.append(run_on(cloud, "a", "second", group_id=group))
        return proposal

    cloud.dispatcher.scheduler.propose = overtaken
    plan = run_plan(cloud, begin_drain(cloud))

    assert sorted(states(plan)) == [("first", "done"), ("first", "failed"), ("second", "done")]
    assert plan.state is PlanState.DONE
    assert set(hosts_of(cloud, *members)) in ({"b"}, {"c"})


def test_two_conductors_that_saw_the_same_row_begin_each_move_once(cloud):
    server = run_on(cloud, "a")
    seen = begin_drain(cloud)

    cloud.runner.advance(seen)
    new_runner(cloud).advance(seen)

    assert states(run_plan(cloud, seen)) == [("vm", "done")]
    assert len(cloud.read(moves.of_server, server.id)) == 1


def test_asking_again_joins_the_drain_that_runs(cloud):
    run_on(cloud, "a")
    first = advance_plan(cloud, begin_drain(cloud))
    assert begin_drain(cloud) == first
    assert begin_drain(cloud, "b").id != first.id


def test_it_waits_for_a_build_without_asking_the_scheduler_again(cloud):
    building = place_server(cloud, "a")
    plan = advance_plan(cloud, begin_drain(cloud))
    asked = len(cloud.plan_requests)

    assert advance_plan(cloud, plan).state is PlanState.RUNNING
    assert len(cloud.plan_requests) == asked

    finish_task(cloud, building)
    assert states(run_plan(cloud, plan)) == [("vm", "done")]


def test_it_gives_up_on_a_server_that_stays_busy(cloud):
    place_server(cloud, "a")
    plan = advance_plan(cloud, begin_drain(cloud))
    cloud.now += 99
    assert advance_plan(cloud, plan).state is PlanState.RUNNING

    cloud.now += 1
    plan = advance_plan(cloud, plan)

    assert plan.state is PlanState.INCOMPLETE
    assert [each.reason for each in plan.stuck] == [
        "It is busy (spawning). The drain waited 100 s for it."
    ]


def test_a_server_whose_moves_fail_is_tried_three_times_and_holds_up_no_other(cloud):
    bad, _ = run_on(cloud, "a", "bad"), run_on(cloud, "a", "good")
    cloud.failing_sends.add(bad.id)

    plan = run_plan(cloud, begin_drain(cloud))

    assert sorted(states(plan)) == [("bad", "failed")] * 3 + [("good", "done")]
    assert (plan.state, hosts_of(cloud, bad)) == (PlanState.INCOMPLETE, ["a"])
    assert plan.stuck[0].reason.startswith("Its move failed 3 times.")


def test_an_affinity_group_with_a_member_that_cannot_be_sent_stays_together(cloud):
    group = add_group(cloud, "affinity")
    members = [run_on(cloud, "a", name, group_id=group) for name in ("bad", "good")]
    cloud.failing_sends.add(members[0].id)

    plan = run_plan(cloud, begin_drain(cloud))

    assert (plan.state, hosts_of(cloud, *members)) == (PlanState.INCOMPLETE, ["a", "a"])
    assert {each.name for each in plan.stuck} == {"bad", "good"}


def test_a_server_goes_elsewhere_if_its_planned_host_has_filled(cloud):
    server = run_on(cloud, "a", gib=8)
    plan = begin_drain(cloud)
    planned = plan.steps[0].move.destination
    run_on(cloud, planned, gib=10)

    (step,) = run_plan(cloud, plan).steps

    assert step.state is StepState.DONE
    assert [step.move.destination] == hosts_of(cloud, server) == list({"b", "c"} - {planned})


def test_a_server_that_is_deleted_meanwhile_is_no_failure(cloud):
    server = run_on(cloud, "a")
    plan = begin_drain(cloud)
    cloud.operations.servers.act(MEMBER, server.id, Operation.DESTROY)

    plan = run_plan(cloud, plan)

    assert (plan.state, plan.steps_in(StepState.FAILED, StepState.DONE)) == (PlanState.DONE, [])


@pytest.mark.parametrize("by_enabling", [False, True])
def test_once_it_is_cancelled_moves_in_flight_finish_and_no_more_begin(cloud, by_enabling):
    for _ in range(3):
        run_on(cloud, "a")
    plan = advance_plan(cloud, begin_drain(cloud))

    if by_enabling:
        set_disabled(cloud, "a", False)
    else:
        cloud.operations.plans.cancel(plan.id)
    advance_plan(cloud, plan)
    finish_moves(cloud)
    plan = advance_plan(cloud, plan)

    assert plan.state is PlanState.CANCELLED
    assert [state for _, state in states(plan)] == ["done", "done", "skipped"]
    assert get_host(cloud, "a").disabled is not by_enabling


def test_a_forced_down_host_is_evacuated(cloud):
    server = run_on(cloud, "a")
    cloud.operations.hosts.set_forced_down("a", True)

    plan = run_plan(cloud, begin_drain(cloud, lose_disks=True))

    assert (plan.state, plan.steps[0].move.kind) == (PlanState.DONE, MoveKind.EVACUATION)
    assert hosts_of(cloud, server) != ["a"]


@pytest.mark.parametrize(
    ("sharing", "why"), [("", "loses its local disks"), ("a", "loses its local disks"), ("ab", "")]
)
def test_a_dry_run_says_which_servers_would_lose_their_disks(cloud, sharing, why):
    share_storage(cloud, *sharing)
    run_on(cloud, "a")
    assert [step.move.why for step in begin_drain(cloud, dry_run=True).steps] == [""]
    cloud.operations.hosts.set_forced_down("a", True)
    assert [step.move.why for step in begin_drain(cloud, dry_run=True, lose_disks=True).steps] == [
        why
    ]


def test_keeping_disks_spares_all_but_those_that_may_lose_them(cloud):
    kept, willing = run_on(cloud, "a", "kept"), run_on(cloud, "a", "willing")
    cloud.operations.hosts.set_forced_down("a", True)

    plan = run_plan(cloud, begin_drain(cloud, fresh_disk=(willing.id,)))

    assert states(plan) == [("willing", "done")]
    assert [each.server_id for each in plan.stuck] == [kept.id]


def test_an_evacuation_stays_on_shared_storage(cloud):
    share_storage(cloud, "a", "c")
    run_on(cloud, "c", gib=10)
    server = run_on(cloud, "a")
    cloud.operations.hosts.set_forced_down("a", True)

    run_plan(cloud, begin_drain(cloud))

    assert hosts_of(cloud, server) == ["c"]


def test_a_host_that_dies_during_its_drain_loses_no_disk_unasked(cloud):
    server = run_on(cloud, "a")
    plan = begin_drain(cloud)
    cloud.operations.hosts.set_forced_down("a", True)

    plan = run_plan(cloud, plan)

    assert (plan.state, hosts_of(cloud, server)) == (PlanState.INCOMPLETE, ["a"])
    assert "would lose its disks" in plan.stuck[0].reason
    assert run_plan(cloud, begin_drain(cloud, lose_disks=True)).state is PlanState.DONE
