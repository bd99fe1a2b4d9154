"""An end of a move is forced down, and comes back."""

import pytest
from msgspec.structs import replace

from hostler.model.errors import Conflict, Invalid
from hostler.model.guests import Operation, Power, ResultStatus
from hostler.model.moves import MoveRequest
from hostler.model.servers import Task
from tests.support.conductors import MEMBER
from tests.unit.conductor.moves.bench import COLD, EVACUATION, LIVE, RESIZE, delete

each = pytest.mark.parametrize


@each(
    ("kind", "task", "lost", "commands", "status", "host"),
    [
        (LIVE, Task.MOVE_SCHEDULING, "a", "", "error", "a"),
        (LIVE, Task.PREPARING, "a", "discard b", "error", "a"),
        (LIVE, Task.PREPARING, "b", "", "error", "a"),
        (LIVE, Task.SENDING, "a", "arrive b, discard b", "error", "a"),
        (LIVE, Task.SENDING, "b", "send a", "error", "a"),
        (LIVE, Task.ARRIVING, "a", "arrive b", "completed", "b"),
        (LIVE, Task.ARRIVING, "b", "discard a", "completed", "b"),
        (LIVE, Task.DISCARDING, "a", "", "completed", "b"),
        (LIVE, Task.DISCARDING, "b", "discard a", "completed", "b"),
        (RESIZE, Task.SENDING, "a", "discard b", "error", "a"),
        (RESIZE, Task.SENDING, "b", "send a, restore a", "error", "a"),
        (RESIZE, Task.ARRIVING, "b", "restore a", "error", "a"),
        (RESIZE, Task.ARRIVING, "ab", "", "error", "a"),
        (RESIZE, Task.DISCARDING, "a", "commit b", "confirmed", "b"),
        (RESIZE, Task.DISCARDING, "b", "discard a", "confirmed", "b"),
        (RESIZE, Task.COMMITTING, "b", "", "confirmed", "b"),
        (RESIZE, Task.HALTING, "b", "restore a", "reverted", "a"),
        (RESIZE, Task.RESTORING, "b", "restore a", "reverted", "a"),
        (RESIZE, Task.RESTORING, "ba", "", "reverted", "a"),
        (EVACUATION, Task.PREPARING, "b", "", "error", "a"),
        (EVACUATION, Task.ARRIVING, "b", "", "error", "a"),
    ],
)
def test_a_move_ends_without_the_host(bench, kind, task, lost, commands, status, host):
    x = bench.run_to(bench.begin(bench.boot(), kind), task)
    for name in lost:
        bench.force_down(name)
    assert bench.run(x) == commands
    assert bench.end(x) == (status, host, "active")


@each("task", [Task.ARRIVING, None, Task.HALTING, Task.RESTORING])
def test_a_resize_that_loses_its_source_can_only_be_confirmed(bench, task):
    x = bench.run_to(bench.begin(bench.boot(), RESIZE), task)
    bench.force_down("a")
    bench.run(x)
    assert (bench[x].state, bench[x].power) == ("resized", "running")
    with pytest.raises(Conflict, match="forced down"):
        bench.moves.revert(MEMBER, x)
    bench.moves.confirm(MEMBER, x)
    bench.run(x)
    assert bench.end(x) == ("confirmed", "b", "active")


def test_a_resize_that_loses_its_destination_can_only_be_reverted(bench):
    x = bench.run_to(bench.begin(bench.boot(), RESIZE), None)
    bench.force_down("b")
    with pytest.raises(Conflict, match="forced down"):
        bench.moves.confirm(MEMBER, x)
    bench.moves.revert(MEMBER, x)
    assert bench.run(x) == "restore a"
    assert bench.end(x) == ("reverted", "a", "active")


@each(("back", "decision", "status"), [("a", "revert", "reverted"), ("b", "confirm", "confirmed")])
def test_a_resize_that_loses_both_ends_keeps_the_copy_that_comes_back(
    bench, back, decision, status
):
    x = bench.run_to(bench.begin(bench.boot(), RESIZE), None)
    bench.force_down("a")
    bench.force_down("b")
    assert (bench[x].state, bench.leftovers()) == ("resized", [])
    bench.bring_back(back)
    getattr(bench.moves, decision)(MEMBER, x)
    bench.run(x)
    assert bench.end(x)[:2] == (status, back)


def test_a_resize_that_loses_both_ends_is_evacuated_once_it_is_confirmed(bench):
    x = bench.run_to(bench.begin(bench.boot(), RESIZE), None)
    bench.force_down("a")
    bench.force_down("b")
    bench.moves.confirm(MEMBER, x)
    assert (bench.run(x), bench.end(x)) == ("", ("confirmed", "b", "active"))
    bench.run(bench.begin(x, EVACUATION, host="c"))
    assert bench.end(x) == ("done", "c", "active")


def test_a_resize_with_one_set_of_disks_is_confirmed_when_its_host_is_lost(bench):
    x = bench.run_to(bench.begin(bench.boot(), RESIZE, host="a"), None)
    bench.force_down("a")
    assert (bench.run(x), bench.end(x)) == ("", ("confirmed", "a", "active"))


def test_a_lost_source_and_a_guest_that_will_not_start_make_no_busy_loop(bench):
    x = bench.run_to(bench.begin(bench.boot(), RESIZE), Task.RESTORING)
    bench.force_down("a")
    bench.driven.clear()
    for _ in range(10):
        bench.step(x, fail=True)
    assert (bench.driven, bench[x].state, bench[x].task) == ([], "resized", None)
    bench.moves.confirm(MEMBER, x)


def test_a_lost_destination_is_replaced(bench):
    x = bench.begin(bench.boot(), LIVE, host=None, preferred_host="b")
    bench.run_to(x, Task.PREPARING)
    bench.force_down("b")
    assert bench.driven[-1] == (x, Task.MOVE_SCHEDULING)
    bench.run(x)
    assert bench.end(x) == ("completed", "c", "active")


def test_a_live_guest_that_left_unreported_stays_on_its_destination(bench):
    x = bench.run_to(bench.begin(bench.boot(), LIVE), Task.SENDING)
    bench.perform(x)
    bench.force_down("a")
    bench.run(x)
    assert bench.end(x) == ("completed", "b", "active")


@each("shown", [Power.PAUSED, Power.OFF])
@each(("left", "end"), [(True, ("completed", "b", "active")), (False, ("error", "a", "active"))])
def test_a_source_that_is_unsure_of_a_live_guest_has_the_destination_asked(bench, shown, left, end):
    x = bench.run_to(bench.begin(bench.boot(), LIVE), Task.SENDING)
    outcome = bench.perform(x, fail=not left)
    bench.hosts.copies["a"][x].power = shown
    bench.endpoint.report_result(replace(outcome, status=ResultStatus.UNSURE, power=shown))
    bench.run(x)
    assert bench.end(x) == end
    assert {host: copy.power for host, copy in bench.hosts.of(x).items()} == {end[1]: "running"}


def sending_live(bench, storage):
    bench.storage = storage
    for host in "ab":
        bench.register(host)
    x = bench.run_to(bench.begin(bench.boot(), LIVE), Task.SENDING)
    assert bench[x].move.shared == bool(storage)
    return x


@each("storage", [None, "nfs"])
def test_a_live_guest_that_left_as_its_send_failed_is_kept_by_a_lost_destination(bench, storage):
    x = sending_live(bench, storage)
    bench.step(x, status=ResultStatus.FAILED)
    bench.force_down("b")
    bench.run(x)
    bench.bring_back("b")
    bench.run(x)
    assert (bench.end(x)[:2], list(bench.hosts.of(x))) == (("completed", "b"), ["b"])


@each("storage", [None, "nfs"])
@each(("left", "host"), [(True, "b"), (False, "a")])
def test_a_live_migration_that_loses_both_ends_waits_to_learn_where_its_guest_is(
    bench, left, host, storage
):
    x = sending_live(bench, storage)
    if left:
        bench.perform(x)
    bench.force_down("a")
    bench.force_down("b")
    assert (bench[x].task, bench.leftovers()) == (Task.ARRIVING, [])
    bench.bring_back("b")
    bench.run(x)
    assert bench.end(x)[1] == host


def test_a_resize_in_place_that_loses_its_host_says_that_the_size_is_unknown(bench):
    x = bench.run_to(bench.begin(bench.boot(), RESIZE, host="a"), Task.ARRIVING)
    bench.perform(x)
    bench.force_down("a")
    assert bench.end(x) == ("error", "a", "error")
    assert "either flavor" in bench[x].fault.message
    bench.run(bench.begin(x, EVACUATION))
    assert (*bench.end(x), bench[x].fault) == ("done", "b", "active", None)


def evacuated(bench, **wish):
    x = bench.begin(bench.boot(), EVACUATION, **wish)
    assert bench.run(x) == "prepare b, arrive b"
    return x


@each(("stay_off", "state"), [(False, "active"), (True, "stopped")])
def test_a_host_that_returns_removes_its_evacuated_guest(bench, stay_off, state):
    x = evacuated(bench, stay_off=stay_off)
    (discard,) = bench.reboot("a").destroy
    assert (discard.operation, discard.server_id, discard.transfer) == (Operation.DISCARD, x, None)
    assert bench.end(x) == ("done", "b", state)


def test_nothing_is_removed_for_an_evacuation_that_found_no_host(bench):
    x = bench.boot()
    bench.force_down("b")
    bench.force_down("c")
    bench.run(bench.begin(x, EVACUATION, host=None))
    assert bench.end(x) == ("error", "a", "active")
    assert (bench.reboot("a").destroy, bench[x].task) == ((), None)


def test_an_evacuation_needs_its_host_forced_down_until_it_ends(bench):
    x = bench.boot()
    with pytest.raises(Invalid, match="not forced down"):
        bench.moves.begin(MEMBER, x, MoveRequest(kind=EVACUATION))
    bench.run_to(bench.begin(x, EVACUATION), Task.ARRIVING)
    assert (bench.reboot("a").destroy, bench[x].task) == ((), Task.ARRIVING)
    with pytest.raises(Conflict, match="evacuations end"):
        bench.bring_back("a")
    bench.run(x)


def test_a_server_moves_back_only_once_its_old_copy_is_gone(bench):
    x = evacuated(bench)
    bench.bring_back("a", fail=True)
    for _ in range(5):
        bench.clear_leftovers(fail=True)
    bench.run(bench.begin(x, LIVE, host="a"))
    assert bench.end(x) == ("error", "b", "active")

    (discard,) = bench.leftovers()
    answer = bench.hosts.perform(discard)
    bench.endpoint.report_result(answer)
    bench.run(bench.begin(x, LIVE, host="a"))
    assert bench.hosts.perform(discard) is None
    bench.endpoint.report_result(answer)
    assert (*bench.end(x), bench.reboot("a").destroy) == ("completed", "a", "active", ())


def test_a_server_that_was_deleted_since_is_removed_from_its_old_host(bench):
    x = evacuated(bench)
    assert delete(bench, x).endswith("destroy b")
    bench.bring_back("a", fail=True)
    assert bench.hosts.of(x)["a"].power is Power.OFF
    bench.clear_leftovers()
    assert bench.hosts.of(x) == {}


def test_a_server_can_be_evacuated_twice_before_any_host_returns(bench):
    x = evacuated(bench)
    bench.run(bench.begin(x, EVACUATION, host=None))
    assert bench.end(x) == ("done", "c", "active")
    assert sorted(command.host for command in bench.leftovers()) == ["a", "b"]


@each("kind", [LIVE, COLD])
def test_no_other_move_leaves_a_host_that_is_forced_down(bench, kind):
    x = bench.boot()
    bench.force_down("a")
    with pytest.raises(Conflict, match="forced down"):
        bench.begin(x, kind)
