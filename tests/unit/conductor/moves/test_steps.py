"""Each kind of move, when its steps succeed, fail or outlast their limits."""

import pytest

from hostler.model.errors import Conflict, Invalid
from hostler.model.guests import Operation, Power, Progress, ResultStatus
from hostler.model.servers import Task
from tests.support.conductors import MEMBER
from tests.unit.conductor.moves.bench import COLD, EVACUATION, LIVE, RESIZE, MoveBench

each = pytest.mark.parametrize


def test_a_live_migration_clears_its_source_last(any_ledger):
    bench = MoveBench(any_ledger)
    x = bench.begin(bench.boot(), LIVE)
    assert bench.run(x) == "prepare b, send a, arrive b, discard a"
    assert bench.end(x) == ("completed", "b", "active")
    assert bench.check_at_rest() == []


@each("kind", [COLD, RESIZE])
@each("stopped", [False, True])
@each(
    ("decision", "commands", "ending"),
    [
        ("confirm", "discard a, commit b", ("confirmed", "b")),
        ("revert", "stop b, restore a, discard b", ("reverted", "a")),
    ],
)
def test_a_cold_move_awaits_a_decision(bench, kind, stopped, decision, commands, ending):
    x = bench.boot()
    if stopped:
        bench.shut_down_inside(x, "a")
    assert bench.run(bench.begin(x, kind)) == "prepare b, send a, arrive b"
    assert (bench[x].state, bench[x].host, set(bench.claims(x))) == ("resized", "b", {"a", "b"})
    getattr(bench.moves, decision)(MEMBER, bench.run_to(x, None))
    assert bench.run(x) == commands
    assert bench.end(x) == (*ending, "stopped" if stopped else "active")


def test_the_source_is_told_what_the_destination_prepared(bench):
    x = bench.run_to(bench.begin(bench.boot(), LIVE), Task.SENDING)
    transfer = bench.command(x).transfer
    assert (transfer.destination, transfer.handoff, transfer.seconds) == ("b", "door", 800)


def test_a_named_host_binds_one_move(bench):
    x = bench.begin(bench.boot(), COLD, auto_confirm=True)
    bench.force_down("c")
    bench.run(x)
    bench.run(bench.begin(x, LIVE, host=None))
    assert bench.end(x) == ("completed", "a", "active")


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
def test_a_failed_step_leaves_the_server_as_it_was(bench, kind, task, commands):
    x = bench.run_to(bench.begin(bench.boot(), kind), task)
    bench.step(x, fail=True)
    assert bench.run(x) == commands
    assert bench.end(x) == ("error", "a", "active")
    assert bench.last_move(x).fault.message == f"Could not {commands.split()[0]}."


@each(("kind", "task"), [(LIVE, Task.PREPARING), (EVACUATION, Task.ARRIVING)])
def test_another_destination_is_tried(bench, kind, task):
    x = bench.run_to(bench.begin(bench.boot(), kind, host=None, preferred_host="b"), task)
    bench.step(x, fail=True)
    assert bench.run(x).split(", ")[1:3] == ["discard b", "prepare c"]
    assert bench.end(x)[1:] == ("c", "active")


def test_a_move_ends_when_every_destination_has_failed(bench):
    x = bench.begin(bench.boot(), RESIZE, host=None)
    while bench[x].task:
        bench.step(x, fail=bench[x].task is Task.PREPARING)
    assert sorted(c for c in bench.done if "prepare" in c) == [f"prepare {h}" for h in "abc"]
    assert bench.end(x) == ("error", "a", "active")


def test_a_guest_that_started_in_a_failed_arrival_is_stopped_first(bench):
    x = bench.run_to(bench.begin(bench.boot(), COLD), Task.ARRIVING)
    bench.step(x, status=ResultStatus.FAILED, message="Half.")
    assert bench.run(x) == "arrive b, stop b, restore a, discard b"


def test_a_live_guest_that_left_is_kept_though_its_source_reports_a_failure(bench):
    x = bench.run_to(bench.begin(bench.boot(), LIVE), Task.SENDING)
    bench.step(x, status=ResultStatus.FAILED, message="The connection broke.")
    bench.run(x)
    assert bench.end(x) == ("completed", "b", "active")


def test_a_live_guest_is_kept_though_its_arrival_keeps_failing(bench):
    x = bench.run_to(bench.begin(bench.boot(), LIVE), Task.ARRIVING)
    for _ in range(3):
        bench.step(x, fail=True)
    assert bench.run(x) == "arrive b, arrive b, arrive b, discard a"


@each(("task", "then"), [(Task.ARRIVING, "restore a"), (Task.RESTORING, "restore a")])
def test_a_success_with_no_guest_removes_no_copy(bench, task, then):
    x = bench.run_to(bench.begin(bench.boot(), COLD, auto_confirm=task is Task.ARRIVING), task)
    bench.step(x, fail=True, status=ResultStatus.DONE, power=None, message="")
    assert bench.run(x).split(", ")[1] == then
    assert bench.end(x)[1:] == ("a", "active")


@each("task", [Task.DISCARDING, Task.HALTING])
def test_a_guest_that_will_not_go_is_tried_again_at_the_pace_of_resending(bench, task):
    x = bench.run_to(bench.begin(bench.boot(), COLD), task)
    bench.driven.clear()
    for _ in range(5):
        bench.step(x, fail=True)
    assert (bench[x].task, bench.driven) == (task, [])
    bench.wait(60)
    assert bench.driven == [(x, task)]


def test_files_that_will_not_go_are_left_for_later(bench):
    x = bench.run_to(bench.begin(bench.boot(), LIVE), Task.DISCARDING)
    for _ in range(3):
        bench.step(x, fail=True)
    assert bench.end(x) == ("completed", "b", "active")
    assert [(c.host, c.operation) for c in bench.leftovers()] == [("a", Operation.DISCARD)]
    bench.clear_leftovers()  # answered from the journal


def test_a_commit_that_keeps_failing_confirms_all_the_same(bench):
    x = bench.run_to(bench.begin(bench.boot(), RESIZE), Task.COMMITTING)
    for _ in range(3):
        bench.step(x, fail=True)
    assert bench.end(x) == ("confirmed", "b", "active")


def fail_to_restore(bench, **said):
    x = bench.run_to(bench.begin(bench.boot(), RESIZE), Task.RESTORING)
    for _ in range(3):
        bench.step(x, **(said or {"fail": True}))
    bench.done.clear()
    return x


def test_a_revert_that_cannot_restore_leaves_the_server_on_its_destination(bench):
    x = fail_to_restore(bench)
    assert bench.run(x) == "arrive b"
    assert (bench[x].state, bench[x].host, bench[x].power) == ("resized", "b", "running")
    bench.moves.confirm(MEMBER, x)


def test_a_restore_that_failed_with_its_guest_running_starts_no_second_one(bench):
    x = fail_to_restore(bench, status=ResultStatus.FAILED, message="Half.")
    assert bench.run(x) == "discard b"
    assert bench.end(x) == ("reverted", "a", "active")


def test_a_guest_that_starts_on_neither_end_awaits_a_decision(bench):
    x = fail_to_restore(bench)
    for _ in range(3):
        bench.step(x, fail=True)
    assert (bench[x].state, bench[x].task, bench[x].power) == ("resized", None, "off")
    bench.moves.revert(MEMBER, x)
    bench.run(x)
    assert bench.end(x) == ("reverted", "a", "active")


def test_a_failed_move_whose_guest_will_not_start_again_leaves_it_stopped(bench):
    x = bench.run_to(bench.begin(bench.boot(), COLD), Task.ARRIVING)
    for _ in range(4):
        bench.step(x, fail=True)
    bench.run(x)
    assert bench.end(x) == ("error", "a", "stopped")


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
def test_a_step_that_times_out_is_undone(bench, kind, task, commands):
    x = bench.run_to(bench.begin(bench.boot(), kind), task)
    bench.wait(1e6)
    assert bench.run(x) == commands
    assert bench.end(x) == ("error", "a", "active")
    assert "timed out" in bench.last_move(x).fault.message


@each("kind", [LIVE, COLD])
def test_sending_may_take_longer_than_a_build(bench, kind):
    x = bench.run_to(bench.begin(bench.boot(), kind, auto_confirm=True), Task.SENDING)
    bench.wait(bench.conf.instance_build_timeout + 60)
    assert not bench.command(x).transfer.abort


@each("kind", [LIVE, COLD])
def test_sending_is_aborted_only_when_it_stops_advancing(bench, kind):
    x = bench.run_to(bench.begin(bench.boot(), kind, auto_confirm=True), Task.SENDING)
    sent = bench.command(x)
    for _ in range(10):
        bench.wait(1000)
        bench.endpoint.report_progress([Progress(sent.host, sent.server_id, sent.generation)])
    assert not bench.command(x).transfer.abort
    bench.wait(bench.conf.moves.copy_timeout)
    assert bench.command(x).transfer.abort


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
def test_a_step_that_cannot_be_undone_has_no_time_limit(bench, kind, task):
    x = bench.run_to(bench.begin(bench.boot(), kind), task)
    generation = bench[x].generation
    bench.wait(1e6)
    assert (bench.driven[-1], bench[x].generation) == ((x, task), generation)


def test_an_answer_that_comes_after_its_time_limit_is_ignored(bench):
    x = bench.run_to(bench.begin(bench.boot(), COLD), Task.ARRIVING)
    late = bench.perform(x)
    bench.wait(1e6)
    bench.endpoint.report_result(late)
    assert bench.run(x) == "arrive b, stop b, restore a, discard b"


@each(
    ("task", "commands"),
    [
        (Task.MOVE_SCHEDULING, ""),
        (Task.PREPARING, "discard b"),
        (Task.SENDING, "send a, discard b"),
    ],
)
def test_an_abort_leaves_the_guest_running_where_it_was(bench, task, commands):
    x = bench.run_to(bench.begin(bench.boot(), LIVE), task)
    bench.driven.clear()
    bench.abort(x)
    assert len(bench.driven) == bool(commands)
    assert bench.run(x) == commands
    assert (*bench.end(x), bench[x].power) == ("cancelled", "a", "active", Power.RUNNING)


def test_an_abort_between_two_destinations_tries_no_other(bench):
    x = bench.run_to(bench.begin(bench.boot(), LIVE, host=None), Task.PREPARING)
    bench.step(x, fail=True)
    bench.abort(x)
    bench.run(x)
    assert bench.end(x) == ("cancelled", "a", "active")


def test_an_abort_that_comes_too_late_changes_nothing(bench):
    x = bench.run_to(bench.begin(bench.boot(), LIVE), Task.SENDING)
    bench.perform(x)
    bench.abort(x)
    bench.step(x)
    with pytest.raises(Invalid, match="already left"):
        bench.abort(x)
    bench.run(x)
    assert bench.end(x) == ("completed", "b", "active")
    with pytest.raises(Conflict, match="not moving"):
        bench.abort(x)


def test_only_a_live_migration_can_be_aborted(bench):
    x = bench.begin(bench.boot(), COLD, auto_confirm=True)
    with pytest.raises(Invalid, match="not a live migration"):
        bench.abort(x)
