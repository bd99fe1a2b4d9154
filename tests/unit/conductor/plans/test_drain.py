"""A drain, from its request to an empty host."""

import pytest

from hostler.ledger import moves
from hostler.model.errors import NotFound, Unavailable
from hostler.model.guests import Operation
from hostler.model.moves import MoveKind
from hostler.model.plans import PlanState, StepState
from tests.support.conductors import MEMBER
from tests.unit.conductor.plans.yard import Yard, states


def test_it_disables_its_host_and_moves_each_server_as_its_state_allows(any_ledger):
    yard = Yard(any_ledger)
    running, stopped = yard.run_on("a", "running"), yard.run_on("a", "stopped")
    yard.operations.servers.act(MEMBER, stopped.id, Operation.STOP)
    yard.work()

    plan = yard.conclude(yard.drain())

    assert plan.state is PlanState.DONE
    kinds = {step.leg.name: step.leg.kind for step in plan.steps}
    assert kinds == {"running": MoveKind.LIVE, "stopped": MoveKind.COLD}
    assert [yard.server(each).state for each in (running, stopped)] == ["active", "stopped"]
    assert sorted(yard.hosts_of(running, stopped)) == ["b", "c"]
    assert (yard.host("a").disabled, yard.host("a").disabled_reason) == (True, "drained")
    assert yard.plans.running() == []


def test_a_dry_run_names_what_cannot_move_and_changes_nothing(yard):
    for host in "bc":
        yard.run_on(host, gib=8)
    yard.run_on("a", "large", gib=10)
    yard.run_on("a", "small")

    plan = yard.drain(dry_run=True)

    assert states(plan) == [("small", "waiting")]
    assert [(each.name, "10240 MiB" in each.reason) for each in plan.stuck] == [("large", True)]
    assert (yard.host("a").disabled, yard.plans.running(), yard.moving()) == (False, [], [])


def test_it_moves_what_it_can_and_ends_incomplete(yard, caplog):
    for host in "bc":
        yard.run_on(host, gib=8)
    large, _ = yard.run_on("a", "large", gib=10), yard.run_on("a", "small")

    plan = yard.conclude(yard.drain())

    assert (plan.state, states(plan)) == (PlanState.INCOMPLETE, [("small", "done")])
    assert [each.server_id for each in plan.stuck] == [large.id]
    warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert any("is incomplete: 1 moved, 1 stuck" in each for each in warnings)


def test_a_request_that_fails_leaves_the_host_enabled(yard):
    with pytest.raises(NotFound, match="host z could not be found"):
        yard.drain("z")

    def silent(_aim):
        raise Unavailable("No scheduler.")

    yard.propose = silent
    with pytest.raises(Unavailable):
        yard.drain()
    assert (yard.host("a").disabled, yard.plans.running()) == (False, [])


def test_an_operators_reason_for_disabling_is_kept(yard):
    yard.set_disabled("a", reason="new fans")
    assert yard.conclude(yard.drain()).state is PlanState.DONE
    assert yard.host("a").disabled_reason == "new fans"


def test_only_a_few_move_at_once(yard):
    for _ in range(5):
        yard.run_on("a")
    plan, waves = yard.drain(), []

    while yard.advance(plan).state is PlanState.RUNNING:
        waves.append(len(yard.moving()))
        yard.work()

    assert waves == [2, 2, 1]


def test_an_affinity_group_goes_whole_though_it_is_larger_than_the_limit(yard):
    group = yard.group("affinity")
    members = [yard.run_on("a", "member", group_id=group) for _ in range(3)]
    yard.run_on("a", "other")
    plan, waves = yard.drain(), []

    while yard.advance(plan).state is PlanState.RUNNING:
        waves.append(yard.moving())
        yard.work()

    assert sorted(waves) == [["member"] * 3, ["other"]]
    assert set(yard.hosts_of(*members)) in ({"b"}, {"c"})


def test_a_member_that_lands_while_the_plan_is_made_moves_with_its_group(yard):
    group, propose = yard.group("affinity"), yard.propose
    members = [yard.run_on("a", "first", group_id=group)]

    def overtaken(aim):
        yard.propose, proposal = propose, propose(aim)
        members.append(yard.run_on("a", "second", group_id=group))
        return proposal

    yard.propose = overtaken
    plan = yard.conclude(yard.drain())

    assert sorted(states(plan)) == [("first", "done"), ("first", "failed"), ("second", "done")]
    assert plan.state is PlanState.DONE
    assert set(yard.hosts_of(*members)) in ({"b"}, {"c"})


def test_two_conductors_that_saw_the_same_row_begin_each_move_once(yard):
    server = yard.run_on("a")
    seen = yard.drain()

    yard.runner.advance(seen)
    yard.new_runner().advance(seen)

    assert states(yard.conclude(seen)) == [("vm", "done")]
    assert len(yard.read(moves.of_server, server.id)) == 1


def test_asking_again_joins_the_drain_that_runs(yard):
    yard.run_on("a")
    first = yard.advance(yard.drain())
    assert yard.drain() == first
    assert yard.drain("b").id != first.id


def test_it_waits_for_a_build_without_asking_the_scheduler_again(yard):
    building = yard.place("a")
    plan = yard.advance(yard.drain())
    asked = len(yard.aims)

    assert yard.advance(plan).state is PlanState.RUNNING
    assert len(yard.aims) == asked

    yard.finish(building)
    assert states(yard.conclude(plan)) == [("vm", "done")]


def test_it_gives_up_on_a_server_that_stays_busy(yard):
    yard.place("a")
    plan = yard.advance(yard.drain())
    yard.now += 99
    assert yard.advance(plan).state is PlanState.RUNNING

    yard.now += 1
    plan = yard.advance(plan)

    assert plan.state is PlanState.INCOMPLETE
    assert [each.reason for each in plan.stuck] == [
        "It is busy (spawning). The drain waited 100 s for it."
    ]


def test_a_server_whose_moves_fail_is_tried_three_times_and_holds_up_no_other(yard):
    bad, _ = yard.run_on("a", "bad"), yard.run_on("a", "good")
    yard.failing.add(bad.id)

    plan = yard.conclude(yard.drain())

    assert sorted(states(plan)) == [("bad", "failed")] * 3 + [("good", "done")]
    assert (plan.state, yard.hosts_of(bad)) == (PlanState.INCOMPLETE, ["a"])
    assert plan.stuck[0].reason.startswith("Its move failed 3 times.")


def test_an_affinity_group_with_a_member_that_cannot_be_sent_stays_together(yard):
    group = yard.group("affinity")
    members = [yard.run_on("a", name, group_id=group) for name in ("bad", "good")]
    yard.failing.add(members[0].id)

    plan = yard.conclude(yard.drain())

    assert (plan.state, yard.hosts_of(*members)) == (PlanState.INCOMPLETE, ["a", "a"])
    assert {each.name for each in plan.stuck} == {"bad", "good"}


def test_a_server_goes_elsewhere_if_its_planned_host_has_filled(yard):
    server = yard.run_on("a", gib=8)
    plan = yard.drain()
    planned = plan.steps[0].leg.destination
    yard.run_on(planned, gib=10)

    (step,) = yard.conclude(plan).steps

    assert step.state is StepState.DONE
    assert [step.leg.destination] == yard.hosts_of(server) == list({"b", "c"} - {planned})


def test_a_server_that_is_deleted_meanwhile_is_no_failure(yard):
    server = yard.run_on("a")
    plan = yard.drain()
    yard.operations.servers.act(MEMBER, server.id, Operation.DESTROY)

    plan = yard.conclude(plan)

    assert (plan.state, plan.steps_in(StepState.FAILED, StepState.DONE)) == (PlanState.DONE, [])


@pytest.mark.parametrize("by_enabling", [False, True])
def test_once_it_is_cancelled_moves_in_flight_finish_and_no_more_begin(yard, by_enabling):
    for _ in range(3):
        yard.run_on("a")
    plan = yard.advance(yard.drain())

    if by_enabling:
        yard.set_disabled("a", False)
    else:
        yard.plans.cancel(plan.id)
    yard.advance(plan)
    yard.work()
    plan = yard.advance(plan)

    assert plan.state is PlanState.CANCELLED
    assert [state for _, state in states(plan)] == ["done", "done", "skipped"]
    assert yard.host("a").disabled is not by_enabling


def test_a_forced_down_host_is_evacuated(yard):
    server = yard.run_on("a")
    yard.operations.hosts.set_forced_down("a", True)

    plan = yard.conclude(yard.drain(lose_disks=True))

    assert (plan.state, plan.steps[0].leg.kind) == (PlanState.DONE, MoveKind.EVACUATION)
    assert yard.hosts_of(server) != ["a"]


@pytest.mark.parametrize(
    ("sharing", "why"), [("", "loses its local disks"), ("a", "loses its local disks"), ("ab", "")]
)
def test_a_dry_run_says_which_servers_would_lose_their_disks(yard, sharing, why):
    yard.share_storage(*sharing)
    yard.run_on("a")
    assert [step.leg.why for step in yard.drain(dry_run=True).steps] == [""]
    yard.operations.hosts.set_forced_down("a", True)
    assert [step.leg.why for step in yard.drain(dry_run=True, lose_disks=True).steps] == [why]


def test_keeping_disks_spares_all_but_those_that_may_lose_them(yard):
    kept, willing = yard.run_on("a", "kept"), yard.run_on("a", "willing")
    yard.operations.hosts.set_forced_down("a", True)

    plan = yard.conclude(yard.drain(fresh_disk=(willing.id,)))

    assert states(plan) == [("willing", "done")]
    assert [each.server_id for each in plan.stuck] == [kept.id]


def test_an_evacuation_stays_on_shared_storage(yard):
    yard.share_storage("a", "c")
    yard.run_on("c", gib=10)
    server = yard.run_on("a")
    yard.operations.hosts.set_forced_down("a", True)

    yard.conclude(yard.drain())

    assert yard.hosts_of(server) == ["c"]


def test_a_host_that_dies_during_its_drain_loses_no_disk_unasked(yard):
    server = yard.run_on("a")
    plan = yard.drain()
    yard.operations.hosts.set_forced_down("a", True)

    plan = yard.conclude(plan)

    assert (plan.state, yard.hosts_of(server)) == (PlanState.INCOMPLETE, ["a"])
    assert "would lose its disks" in plan.stuck[0].reason
    assert yard.conclude(yard.drain(lose_disks=True)).state is PlanState.DONE
