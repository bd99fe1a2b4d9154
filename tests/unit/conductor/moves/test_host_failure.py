"""An end of a move is forced down, and comes back."""

import pytest
from msgspec.structs import replace

from hostler.model.errors import Conflict, Invalid
from hostler.model.guests import Operation, Power
from hostler.model.moves import MoveRequest
from hostler.model.servers import Task
from hostler.model.tasks import ResultStatus
from tests.support.manual import MEMBER, driven_tasks, get_server
from tests.unit.conductor.moves.steps import (
    COLD,
    EVACUATION,
    LIVE,
    RESIZE,
    begin_move,
    boot,
    bring_back,
    clear_leftovers,
    delete,
    end_of_move,
    force_down,
    get_leftovers,
    perform,
    reboot_host,
    register_with_guests,
    run_all,
    run_to,
    take_step,
)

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
def test_a_move_ends_without_the_host(cloud, kind, task, lost, commands, status, host):
    x = run_to(cloud, begin_move(cloud, boot(cloud), kind), task)
    for name in lost:
        force_down(cloud, name)
    assert run_all(cloud, x) == commands
    assert end_of_move(cloud, x) == (status, host, "active")


@each("task", [Task.ARRIVING, None, Task.HALTING, Task.RESTORING])
def test_a_resize_that_loses_its_source_can_only_be_confirmed(cloud, task):
    x = run_to(cloud, begin_move(cloud, boot(cloud), RESIZE), task)
    force_down(cloud, "a")
    run_all(cloud, x)
    assert (get_server(cloud, x).state, get_server(cloud, x).power) == ("resized", "running")
    with pytest.raises(Conflict, match="forced down"):
        cloud.operations.moves.revert(MEMBER, x)
    cloud.operations.moves.confirm(MEMBER, x)
    run_all(cloud, x)
    assert end_of_move(cloud, x) == ("confirmed", "b", "active")


def test_a_resize_that_loses_its_destination_can_only_be_reverted(cloud):
    x = run_to(cloud, begin_move(cloud, boot(cloud), RESIZE), None)
    force_down(cloud, "b")
    with pytest.raises(Conflict, match="forced down"):
        cloud.operations.moves.confirm(MEMBER, x)
    cloud.operations.moves.revert(MEMBER, x)
    assert run_all(cloud, x) == "restore a"
    assert end_of_move(cloud, x) == ("reverted", "a", "active")


@each(("back", "decision", "status"), [("a", "revert", "reverted"), ("b", "confirm", "confirmed")])
def test_a_resize_that_loses_both_ends_keeps_the_copy_that_comes_back(
    cloud, back, decision, status
):
    x = run_to(cloud, begin_move(cloud, boot(cloud), RESIZE), None)
    force_down(cloud, "a")
    force_down(cloud, "b")
    assert (get_server(cloud, x).state, get_leftovers(cloud)) == ("resized", [])
    bring_back(cloud, back)
    getattr(cloud.operations.moves, decision)(MEMBER, x)
    run_all(cloud, x)
    assert end_of_move(cloud, x)[:2] == (status, back)


def test_a_resize_that_loses_both_ends_is_evacuated_once_it_is_confirmed(cloud):
    x = run_to(cloud, begin_move(cloud, boot(cloud), RESIZE), None)
    force_down(cloud, "a")
    force_down(cloud, "b")
    cloud.operations.moves.confirm(MEMBER, x)
    assert (run_all(cloud, x), end_of_move(cloud, x)) == ("", ("confirmed", "b", "active"))
    run_all(cloud, begin_move(cloud, x, EVACUATION, host="c"))
    assert end_of_move(cloud, x) == ("done", "c", "active")


def test_a_resize_with_one_set_of_disks_is_confirmed_when_its_host_is_lost(cloud):
    x = run_to(cloud, begin_move(cloud, boot(cloud), RESIZE, host="a"), None)
    force_down(cloud, "a")
    assert (run_all(cloud, x), end_of_move(cloud, x)) == ("", ("confirmed", "a", "active"))


def test_a_lost_source_and_a_guest_that_will_not_start_make_no_busy_loop(cloud):
    x = run_to(cloud, begin_move(cloud, boot(cloud), RESIZE), Task.RESTORING)
    force_down(cloud, "a")
    cloud.driven.clear()
    for _ in range(10):
        take_step(cloud, x, fail=True)
    assert (driven_tasks(cloud), get_server(cloud, x).state, get_server(cloud, x).task) == (
        [],
        "resized",
        None,
    )
    cloud.operations.moves.confirm(MEMBER, x)


def test_a_lost_destination_is_replaced(cloud):
    x = begin_move(cloud, boot(cloud), LIVE, host=None, preferred_host="b")
    run_to(cloud, x, Task.PREPARING)
    force_down(cloud, "b")
    assert driven_tasks(cloud)[-1] == (x, Task.MOVE_SCHEDULING)
    run_all(cloud, x)
    assert end_of_move(cloud, x) == ("completed", "c", "active")


def test_a_live_guest_that_left_unreported_stays_on_its_destination(cloud):
    x = run_to(cloud, begin_move(cloud, boot(cloud), LIVE), Task.SENDING)
    perform(cloud, x)
    force_down(cloud, "a")
    run_all(cloud, x)
    assert end_of_move(cloud, x) == ("completed", "b", "active")


@each("shown", [Power.PAUSED, Power.OFF])
@each(("left", "end"), [(True, ("completed", "b", "active")), (False, ("error", "a", "active"))])
def test_a_source_that_is_unsure_of_a_live_guest_has_the_destination_asked(cloud, shown, left, end):
    x = run_to(cloud, begin_move(cloud, boot(cloud), LIVE), Task.SENDING)
    result = perform(cloud, x, fail=not left)
    cloud.agents.copies["a"][x].power = shown
    cloud.endpoint.report_result(replace(result, status=ResultStatus.UNSURE, power=shown))
    run_all(cloud, x)
    assert end_of_move(cloud, x) == end
    assert {host: copy.power for host, copy in cloud.agents.of(x).items()} == {end[1]: "running"}


def sending_live(cloud, storage):
    cloud.agents.storage = storage
    for host in "ab":
        register_with_guests(cloud, host)
    x = run_to(cloud, begin_move(cloud, boot(cloud), LIVE), Task.SENDING)
    assert get_server(cloud, x).move.shared == bool(storage)
    return x


@each("storage", [None, "nfs"])
def test_a_live_guest_that_left_as_its_send_failed_is_kept_by_a_lost_destination(cloud, storage):
    x = sending_live(cloud, storage)
    take_step(cloud, x, status=ResultStatus.FAILED)
    force_down(cloud, "b")
    run_all(cloud, x)
    bring_back(cloud, "b")
    run_all(cloud, x)
    assert (end_of_move(cloud, x)[:2], list(cloud.agents.of(x))) == (("completed", "b"), ["b"])


@each("storage", [None, "nfs"])
@each(("left", "host"), [(True, "b"), (False, "a")])
def test_a_live_migration_that_loses_both_ends_waits_to_learn_where_its_guest_is(
    cloud, left, host, storage
):
    x = sending_live(cloud, storage)
    if left:
        perform(cloud, x)
    force_down(cloud, "a")
    force_down(cloud, "b")
    assert (get_server(cloud, x).task, get_leftovers(cloud)) == (Task.ARRIVING, [])
    bring_back(cloud, "b")
    run_all(cloud, x)
    assert end_of_move(cloud, x)[1] == host


def test_a_resize_in_place_that_loses_its_host_says_that_the_size_is_unknown(cloud):
    x = run_to(cloud, begin_move(cloud, boot(cloud), RESIZE, host="a"), Task.ARRIVING)
    perform(cloud, x)
    force_down(cloud, "a")
    assert end_of_move(cloud, x) == ("error", "a", "error")
    assert "either flavor" in get_server(cloud, x).fault.message
    run_all(cloud, begin_move(cloud, x, EVACUATION))
    assert (*end_of_move(cloud, x), get_server(cloud, x).fault) == ("done", "b", "active", None)


def evacuated(cloud, **fields):
    x = begin_move(cloud, boot(cloud), EVACUATION, **fields)
    assert run_all(cloud, x) == "prepare b, arrive b"
    return x


@each(("stay_off", "state"), [(False, "active"), (True, "stopped")])
def test_a_host_that_returns_removes_its_evacuated_guest(cloud, stay_off, state):
    x = evacuated(cloud, stay_off=stay_off)
    (discard,) = reboot_host(cloud, "a").destroy
    assert (discard.operation, discard.server_id, discard.transfer) == (Operation.DISCARD, x, None)
    assert end_of_move(cloud, x) == ("done", "b", state)


def test_nothing_is_removed_for_an_evacuation_that_found_no_host(cloud):
    x = boot(cloud)
    force_down(cloud, "b")
    force_down(cloud, "c")
    run_all(cloud, begin_move(cloud, x, EVACUATION, host=None))
    assert end_of_move(cloud, x) == ("error", "a", "active")
    assert (reboot_host(cloud, "a").destroy, get_server(cloud, x).task) == ((), None)


def test_an_evacuation_needs_its_host_forced_down_until_it_ends(cloud):
    x = boot(cloud)
    with pytest.raises(Invalid, match="not forced down"):
        cloud.operations.moves.begin(MEMBER, x, MoveRequest(kind=EVACUATION))
    run_to(cloud, begin_move(cloud, x, EVACUATION), Task.ARRIVING)
    assert (reboot_host(cloud, "a").destroy, get_server(cloud, x).task) == ((), Task.ARRIVING)
    with pytest.raises(Conflict, match="evacuations end"):
        bring_back(cloud, "a")
    run_all(cloud, x)


def test_a_server_moves_back_only_once_its_old_copy_is_gone(cloud):
    x = evacuated(cloud)
    bring_back(cloud, "a", fail=True)
    for _ in range(5):
        clear_leftovers(cloud, fail=True)
    run_all(cloud, begin_move(cloud, x, LIVE, host="a"))
    assert end_of_move(cloud, x) == ("error", "b", "active")

    (discard,) = get_leftovers(cloud)
    answer = cloud.agents.perform(discard)
    cloud.endpoint.report_result(answer)
    run_all(cloud, begin_move(cloud, x, LIVE, host="a"))
    assert cloud.agents.perform(discard) is None
    cloud.endpoint.report_result(answer)
    assert (*end_of_move(cloud, x), reboot_host(cloud, "a").destroy) == (
        "completed",
        "a",
        "active",
        (),
    )


def test_a_server_that_was_deleted_since_is_removed_from_its_old_host(cloud):
    x = evacuated(cloud)
    assert delete(cloud, x).endswith("destroy b")
    bring_back(cloud, "a", fail=True)
    assert cloud.agents.of(x)["a"].power is Power.OFF
    clear_leftovers(cloud)
    assert cloud.agents.of(x) == {}


def test_a_server_can_be_evacuated_twice_before_any_host_returns(cloud):
    x = evacuated(cloud)
    run_all(cloud, begin_move(cloud, x, EVACUATION, host=None))
    assert end_of_move(cloud, x) == ("done", "c", "active")
    assert sorted(command.host for command in get_leftovers(cloud)) == ["a", "b"]


@each("kind", [LIVE, COLD])
def test_no_other_move_leaves_a_host_that_is_forced_down(cloud, kind):
    x = boot(cloud)
    force_down(cloud, "a")
    with pytest.raises(Conflict, match="forced down"):
        begin_move(cloud, x, kind)
