"""Each kind of move, when its steps succeed, fail or outlast their limits."""

import pytest

from hostler.model.errors import Conflict, Invalid
from hostler.model.guests import Operation, Power
from hostler.model.servers import Task
from hostler.model.tasks import Progress, ResultStatus
from tests.support.manual import MEMBER, driven_tasks, get_server
from tests.unit.conductor.moves.steps import (
    COLD,
    EVACUATION,
    LIVE,
    RESIZE,
    abort,
    begin_move,
    boot,
    check_at_rest,
    claims_of,
    clear_leftovers,
    cloud_for_moves,
    end_of_move,
    force_down,
    get_leftovers,
    last_move,
    next_command,
    perform,
    run_all,
    run_to,
    shut_down_inside,
    take_step,
    time_passes,
)

each = pytest.mark.parametrize


def test_a_live_migration_clears_its_source_last(make_cloud, any_ledger):
    cloud = cloud_for_moves(make_cloud, any_ledger)
    x = begin_move(cloud, boot(cloud), LIVE)
    assert run_all(cloud, x) == "prepare b, send a, arrive b, discard a"
    assert end_of_move(cloud, x) == ("completed", "b", "active")
    assert check_at_rest(cloud) == []


@each("kind", [COLD, RESIZE])
@each("stopped", [False, True])
@each(
    ("decision", "commands", "ending"),
    [
        ("confirm", "discard a, commit b", ("confirmed", "b")),
        ("revert", "stop b, restore a, discard b", ("reverted", "a")),
    ],
)
def test_a_cold_move_awaits_a_decision(cloud, kind, stopped, decision, commands, ending):
    x = boot(cloud)
    if stopped:
        shut_down_inside(cloud, x, "a")
    assert run_all(cloud, begin_move(cloud, x, kind)) == "prepare b, send a, arrive b"
    assert (get_server(cloud, x).state, get_server(cloud, x).host, set(claims_of(cloud, x))) == (
        "resized",
        "b",
        {"a", "b"},
    )
    getattr(cloud.operations.moves, decision)(MEMBER, run_to(cloud, x, None))
    assert run_all(cloud, x) == commands
    assert end_of_move(cloud, x) == (*ending, "stopped" if stopped else "active")


def test_the_source_is_told_what_the_destination_prepared(cloud):
    x = run_to(cloud, begin_move(cloud, boot(cloud), LIVE), Task.SENDING)
    transfer = next_command(cloud, x).transfer
    assert (transfer.destination, transfer.handoff, transfer.seconds) == ("b", "door", 800)


def test_a_named_host_binds_one_move(cloud):
    x = begin_move(cloud, boot(cloud), COLD, auto_confirm=True)
    force_down(cloud, "c")
    run_all(cloud, x)
    run_all(cloud, begin_move(cloud, x, LIVE, host=None))
    assert end_of_move(cloud, x) == ("completed", "a", "active")


@each(
    ("kind", "task", "commands"),
    [
        (LIVE, Task.PREPARING, "prepare b, discard b"),
        (LIVE, Task.SENDING, "send a, discard b"),
        (RESIZE, Task.PREPARING, "prepare b, discard b"),
        (RESIZE, Task.SENDING, "send a, restore a, discard b"),
        (RESIZE, Task.ARRIVING, "arrive b, restore a, discard b"),
        (EVACUATION, Task.PREPARING, "prepare b, discard b"),
        (EVACUATION, Task.ARRIVING, "arrive b, discard b"),
    ],
)
def test_a_failed_step_leaves_the_server_as_it_was(cloud, kind, task, commands):
    x = run_to(cloud, begin_move(cloud, boot(cloud), kind), task)
    take_step(cloud, x, fail=True)
    assert run_all(cloud, x) == commands
    assert end_of_move(cloud, x) == ("error", "a", "active")
    assert last_move(cloud, x).fault.message == f"Could not {commands.split()[0]}."


@each(("kind", "task"), [(LIVE, Task.PREPARING), (EVACUATION, Task.ARRIVING)])
def test_another_destination_is_tried(cloud, kind, task):
    x = run_to(cloud, begin_move(cloud, boot(cloud), kind, host=None, preferred_host="b"), task)
    take_step(cloud, x, fail=True)
    assert run_all(cloud, x).split(", ")[1:3] == ["discard b", "prepare c"]
    assert end_of_move(cloud, x)[1:] == ("c", "active")


def test_a_move_ends_when_every_destination_has_failed(cloud):
    x = begin_move(cloud, boot(cloud), RESIZE, host=None)
    while get_server(cloud, x).task:
        take_step(cloud, x, fail=get_server(cloud, x).task is Task.PREPARING)
    assert sorted(c for c in cloud.agents.done if "prepare" in c) == [f"prepare {h}" for h in "abc"]
    assert end_of_move(cloud, x) == ("error", "a", "active")


def test_a_guest_that_started_in_a_failed_arrival_is_stopped_first(cloud):
    x = run_to(cloud, begin_move(cloud, boot(cloud), COLD), Task.ARRIVING)
    take_step(cloud, x, status=ResultStatus.FAILED, message="Half.")
    assert run_all(cloud, x) == "arrive b, stop b, restore a, discard b"


def test_a_live_guest_that_left_is_kept_though_its_source_reports_a_failure(cloud):
    x = run_to(cloud, begin_move(cloud, boot(cloud), LIVE), Task.SENDING)
    take_step(cloud, x, status=ResultStatus.FAILED, message="The connection broke.")
    run_all(cloud, x)
    assert end_of_move(cloud, x) == ("completed", "b", "active")


def test_a_live_guest_is_kept_though_its_arrival_keeps_failing(cloud):
    x = run_to(cloud, begin_move(cloud, boot(cloud), LIVE), Task.ARRIVING)
    for _ in range(3):
        take_step(cloud, x, fail=True)
    assert run_all(cloud, x) == "arrive b, arrive b, arrive b, discard a"


@each(("task", "then"), [(Task.ARRIVING, "restore a"), (Task.RESTORING, "restore a")])
def test_a_success_with_no_guest_removes_no_copy(cloud, task, then):
    x = run_to(
        cloud, begin_move(cloud, boot(cloud), COLD, auto_confirm=task is Task.ARRIVING), task
    )
    take_step(cloud, x, fail=True, status=ResultStatus.DONE, power=None, message="")
    assert run_all(cloud, x).split(", ")[1] == then
    assert end_of_move(cloud, x)[1:] == ("a", "active")


@each("task", [Task.DISCARDING, Task.HALTING])
def test_a_guest_that_will_not_go_is_tried_again_at_the_pace_of_resending(cloud, task):
    x = run_to(cloud, begin_move(cloud, boot(cloud), COLD), task)
    cloud.driven.clear()
    for _ in range(5):
        take_step(cloud, x, fail=True)
    assert (get_server(cloud, x).task, driven_tasks(cloud)) == (task, [])
    time_passes(cloud, 60)
    assert driven_tasks(cloud) == [(x, task)]


def test_files_that_will_not_go_are_left_for_later(cloud):
    x = run_to(cloud, begin_move(cloud, boot(cloud), LIVE), Task.DISCARDING)
    for _ in range(3):
        take_step(cloud, x, fail=True)
    assert end_of_move(cloud, x) == ("completed", "b", "active")
    assert [(c.host, c.operation) for c in get_leftovers(cloud)] == [("a", Operation.DISCARD)]
    clear_leftovers(cloud)  # answered from the journal


def test_a_commit_that_keeps_failing_confirms_all_the_same(cloud):
    x = run_to(cloud, begin_move(cloud, boot(cloud), RESIZE), Task.COMMITTING)
    for _ in range(3):
        take_step(cloud, x, fail=True)
    assert end_of_move(cloud, x) == ("confirmed", "b", "active")


def fail_to_restore(cloud, **said):
    x = run_to(cloud, begin_move(cloud, boot(cloud), RESIZE), Task.RESTORING)
    for _ in range(3):
        take_step(cloud, x, **(said or {"fail": True}))
    cloud.agents.done.clear()
    return x


def test_a_revert_that_cannot_restore_leaves_the_server_on_its_destination(cloud):
    x = fail_to_restore(cloud)
    assert run_all(cloud, x) == "arrive b"
    assert (get_server(cloud, x).state, get_server(cloud, x).host, get_server(cloud, x).power) == (
        "resized",
        "b",
        "running",
    )
    cloud.operations.moves.confirm(MEMBER, x)


def test_a_restore_that_failed_with_its_guest_running_starts_no_second_one(cloud):
    x = fail_to_restore(cloud, status=ResultStatus.FAILED, message="Half.")
    assert run_all(cloud, x) == "discard b"
    assert end_of_move(cloud, x) == ("reverted", "a", "active")


def test_a_guest_that_starts_on_neither_end_awaits_a_decision(cloud):
    x = fail_to_restore(cloud)
    for _ in range(3):
        take_step(cloud, x, fail=True)
    assert (get_server(cloud, x).state, get_server(cloud, x).task, get_server(cloud, x).power) == (
        "resized",
        None,
        "off",
    )
    cloud.operations.moves.revert(MEMBER, x)
    run_all(cloud, x)
    assert end_of_move(cloud, x) == ("reverted", "a", "active")


def test_a_failed_move_whose_guest_will_not_start_again_leaves_it_stopped(cloud):
    x = run_to(cloud, begin_move(cloud, boot(cloud), COLD), Task.ARRIVING)
    for _ in range(4):
        take_step(cloud, x, fail=True)
    run_all(cloud, x)
    assert end_of_move(cloud, x) == ("error", "a", "stopped")


@each(
    ("kind", "task", "commands"),
    [
        (LIVE, Task.PREPARING, "discard b"),
        (LIVE, Task.SENDING, "send a, discard b"),
        (COLD, Task.SENDING, "send a, restore a, discard b"),
        (COLD, Task.ARRIVING, "stop b, restore a, discard b"),
        (EVACUATION, Task.ARRIVING, "discard b"),
    ],
)
def test_a_step_that_times_out_is_undone(cloud, kind, task, commands):
    x = run_to(cloud, begin_move(cloud, boot(cloud), kind), task)
    time_passes(cloud, 1e6)
    assert run_all(cloud, x) == commands
    assert end_of_move(cloud, x) == ("error", "a", "active")
    assert "timed out" in last_move(cloud, x).fault.message


@each("kind", [LIVE, COLD])
def test_sending_may_take_longer_than_a_build(cloud, kind):
    x = run_to(cloud, begin_move(cloud, boot(cloud), kind, auto_confirm=True), Task.SENDING)
    time_passes(cloud, cloud.conf.instance_build_timeout + 60)
    assert not next_command(cloud, x).transfer.abort


@each("kind", [LIVE, COLD])
def test_sending_is_aborted_only_when_it_stops_advancing(cloud, kind):
    x = run_to(cloud, begin_move(cloud, boot(cloud), kind, auto_confirm=True), Task.SENDING)
    sent = next_command(cloud, x)
    for _ in range(10):
        time_passes(cloud, 1000)
        cloud.endpoint.report_progress([Progress(sent.host, sent.server_id, sent.generation)])
    assert not next_command(cloud, x).transfer.abort
    time_passes(cloud, cloud.conf.moves.copy_timeout)
    assert next_command(cloud, x).transfer.abort


@each(
    ("kind", "task"),
    [
        (LIVE, Task.MOVE_SCHEDULING),
        (LIVE, Task.ARRIVING),
        (LIVE, Task.DISCARDING),
        (COLD, Task.COMMITTING),
        (COLD, Task.HALTING),
        (COLD, Task.RESTORING),
    ],
)
def test_a_step_that_cannot_be_undone_has_no_time_limit(cloud, kind, task):
    x = run_to(cloud, begin_move(cloud, boot(cloud), kind), task)
    generation = get_server(cloud, x).generation
    time_passes(cloud, 1e6)
    assert (driven_tasks(cloud)[-1], get_server(cloud, x).generation) == ((x, task), generation)


def test_an_answer_that_comes_after_its_time_limit_is_ignored(cloud):
    x = run_to(cloud, begin_move(cloud, boot(cloud), COLD), Task.ARRIVING)
    late = perform(cloud, x)
    time_passes(cloud, 1e6)
    cloud.endpoint.report_result(late)
    assert run_all(cloud, x) == "arrive b, stop b, restore a, discard b"


@each(
    ("task", "commands"),
    [
        (Task.MOVE_SCHEDULING, ""),
        (Task.PREPARING, "discard b"),
        (Task.SENDING, "send a, discard b"),
    ],
)
def test_an_abort_leaves_the_guest_running_where_it_was(cloud, task, commands):
    x = run_to(cloud, begin_move(cloud, boot(cloud), LIVE), task)
    cloud.driven.clear()
    abort(cloud, x)
    assert len(driven_tasks(cloud)) == bool(commands)
    assert run_all(cloud, x) == commands
    assert (*end_of_move(cloud, x), get_server(cloud, x).power) == (
        "cancelled",
        "a",
        "active",
        Power.RUNNING,
    )


def test_an_abort_between_two_destinations_tries_no_other(cloud):
    x = run_to(cloud, begin_move(cloud, boot(cloud), LIVE, host=None), Task.PREPARING)
    take_step(cloud, x, fail=True)
    abort(cloud, x)
    run_all(cloud, x)
    assert end_of_move(cloud, x) == ("cancelled", "a", "active")


def test_an_abort_that_comes_too_late_changes_nothing(cloud):
    x = run_to(cloud, begin_move(cloud, boot(cloud), LIVE), Task.SENDING)
    perform(cloud, x)
    abort(cloud, x)
    take_step(cloud, x)
    with pytest.raises(Invalid, match="already left"):
        abort(cloud, x)
    run_all(cloud, x)
    assert end_of_move(cloud, x) == ("completed", "b", "active")
    with pytest.raises(Conflict, match="not moving"):
        abort(cloud, x)


def test_only_a_live_migration_can_be_aborted(cloud):
    x = begin_move(cloud, boot(cloud), COLD, auto_confirm=True)
    with pytest.raises(Invalid, match="not a live migration"):
        abort(cloud, x)
