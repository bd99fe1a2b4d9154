"""Deletes, other actions, leases, reboots and power reports, while a server moves."""

import pytest

from hostler.model.errors import Conflict
from hostler.model.guests import Operation, Power
from hostler.model.servers import Task
from tests.support.manual import MEMBER, driven_tasks, get_server
from tests.unit.conductor.leases.steps import get_lease, preempt, run_due
from tests.unit.conductor.leases.test_preemption import losses
from tests.unit.conductor.moves.steps import (
    COLD,
    EVACUATION,
    LIVE,
    RESIZE,
    begin_move,
    boot,
    boot_leased,
    claims_of,
    delete,
    end_of_move,
    force_down,
    get_leftovers,
    last_move,
    next_command,
    perform,
    reboot_host,
    register_with_guests,
    request_action,
    run_all,
    run_to,
    shut_down_inside,
    take_step,
)

each = pytest.mark.parametrize
BOTH = "destroy a, destroy b"


@each(
    ("kind", "task", "commands"),
    [
        (RESIZE, Task.MOVE_SCHEDULING, "destroy a"),
        (RESIZE, Task.PREPARING, BOTH),
        (RESIZE, Task.SENDING, BOTH),
        (RESIZE, Task.ARRIVING, BOTH),
        (RESIZE, None, BOTH),
        (RESIZE, Task.DISCARDING, BOTH),
        (RESIZE, Task.COMMITTING, "destroy b"),
        (RESIZE, Task.HALTING, BOTH),
        (RESIZE, Task.RESTORING, BOTH),
        (LIVE, Task.SENDING, BOTH),
        (LIVE, Task.ARRIVING, BOTH),
        (EVACUATION, Task.MOVE_SCHEDULING, ""),
        (EVACUATION, Task.ARRIVING, "destroy b"),
    ],
)
def test_a_delete_clears_both_ends_whatever_answer_was_on_its_way(cloud, kind, task, commands):
    x = run_to(cloud, begin_move(cloud, boot(cloud), kind), task)
    late = perform(cloud, x)
    cloud.agents.done.clear()
    request_action(cloud, x, Operation.DESTROY)
    if late:
        cloud.endpoint.report_result(late)
    cloud.placer.place([[x]])
    assert run_all(cloud, x) == commands
    assert end_of_move(cloud, x)[1:] == (None, "deleted")


@each("task", [Task.PREPARING, None, Task.COMMITTING])
def test_a_delete_of_a_resize_in_place_destroys_once(cloud, task):
    x = run_to(cloud, begin_move(cloud, boot(cloud), RESIZE, host="a"), task)
    assert (delete(cloud, x), get_server(cloud, x).state) == ("destroy a", "deleted")


@each("lost", ["a", "b", "ab"])
def test_a_delete_does_not_wait_for_an_end_that_is_forced_down(cloud, lost):
    x = run_to(cloud, begin_move(cloud, boot(cloud), RESIZE), None)
    request_action(cloud, x, Operation.DESTROY)
    for name in lost:
        force_down(cloud, name)
    run_all(cloud, x)
    assert get_server(cloud, x).state == "deleted"
    assert sorted((c.host, c.operation) for c in get_leftovers(cloud)) == [
        (h, "destroy") for h in lost
    ]


def test_a_delete_keeps_each_claim_until_that_guest_is_gone(cloud):
    x = run_to(cloud, begin_move(cloud, boot(cloud), RESIZE), None)
    request_action(cloud, x, Operation.DESTROY)
    take_step(cloud, x, fail=True)
    assert set(claims_of(cloud, x)) == {"a", "b"}
    take_step(cloud, x)
    take_step(cloud, x, fail=True)
    assert (end_of_move(cloud, x)[1:], set(claims_of(cloud, x))) == (("b", "error"), {"b"})
    delete(cloud, x)


@each("task", [Task.MOVE_SCHEDULING, Task.SENDING, None, Task.COMMITTING, Task.RESTORING])
def test_nothing_else_is_done_to_a_server_until_its_move_is_settled(cloud, task):
    x = run_to(cloud, begin_move(cloud, boot(cloud), RESIZE), task)
    before = get_server(cloud, x)
    for operation in (
        Operation.START,
        Operation.STOP,
        Operation.REBOOT,
        Operation.HARD_REBOOT,
        Operation.REBUILD,
    ):
        with pytest.raises(Conflict):
            request_action(cloud, x, operation)
    for kind in (COLD, RESIZE, LIVE):
        with pytest.raises(Conflict):
            begin_move(cloud, x, kind, host="c")
    for decide in (cloud.operations.moves.confirm, cloud.operations.moves.revert) if task else ():
        with pytest.raises(Conflict):
            decide(MEMBER, x)
    assert get_server(cloud, x) == before
    delete(cloud, x)


def test_a_leased_server_moves_and_its_lease_runs_on(cloud):
    lease_id, x = boot_leased(cloud)
    run_all(cloud, begin_move(cloud, x, LIVE))
    assert (end_of_move(cloud, x), get_lease(cloud, lease_id).state) == (
        ("completed", "b", "active"),
        "running",
    )


LEASED = [
    (LIVE, Task.MOVE_SCHEDULING),
    (LIVE, Task.SENDING),
    (COLD, None),
    (COLD, Task.COMMITTING),
]


@each(("kind", "task"), LEASED)
def test_a_lease_that_ends_takes_its_moving_server_with_it(cloud, kind, task):
    lease_id, x = boot_leased(cloud)
    run_to(cloud, begin_move(cloud, x, kind), task)
    run_due(cloud, 100)
    run_all(cloud, x)
    assert (get_lease(cloud, lease_id).state, get_server(cloud, x).state) == ("ended", "deleted")


@each(("kind", "task"), LEASED)
def test_a_lease_that_is_requeued_during_a_move_starts_afresh(cloud, kind, task):
    lease_id, x, y = boot_leased(cloud, 2)
    run_to(cloud, begin_move(cloud, x, kind), task)
    preempt(cloud, lease_id, suspend=False, requeue=True)
    run_all(cloud, x, y)
    run_due(cloud)
    assert get_lease(cloud, lease_id).state == "queued"
    assert [(get_server(cloud, s).state, get_server(cloud, s).host) for s in (x, y)] == [
        ("building", None)
    ] * 2


@each(("kind", "task"), [*LEASED, (EVACUATION, Task.ARRIVING)])
def test_a_preempted_server_finishes_its_move_and_keeps_its_disks(cloud, kind, task):
    lease_id, x = boot_leased(cloud)
    run_to(cloud, begin_move(cloud, x, kind), task)
    preempt(cloud, lease_id, suspend=False)
    for _ in range(3):  # the move, its confirm, and the shutdown
        run_all(cloud, x)
        run_due(cloud)
    assert (get_lease(cloud, lease_id).state, get_server(cloud, x).state) == (
        "suspended",
        "suspended",
    )
    assert (get_server(cloud, x).host, get_server(cloud, x).power) == ("b", "off")
    cloud.operations.leases.cancel(MEMBER, lease_id)
    run_all(cloud, x)


def test_a_lease_that_is_requeued_during_an_evacuation_fails(cloud):
    lease_id, x = boot_leased(cloud)
    run_to(cloud, begin_move(cloud, x, EVACUATION), Task.ARRIVING)
    preempt(cloud, lease_id, suspend=False, requeue=True)
    run_all(cloud, x)
    run_due(cloud)
    assert (get_lease(cloud, lease_id).state, get_server(cloud, x).host) == ("failed", None)
    assert len(losses(cloud, get_server(cloud, x))) == 1


def test_disks_that_a_requeue_destroys_at_its_second_try_leave_an_event(cloud):
    lease_id, x = boot_leased(cloud)
    preempt(cloud, lease_id, suspend=False, requeue=True)
    take_step(cloud, x, fail=True)
    assert losses(cloud, get_server(cloud, x)) == []
    run_all(cloud, x)
    run_due(cloud)
    (loss,) = losses(cloud, get_server(cloud, x))
    assert "preempted" in loss.failure


STEPS = [
    *((LIVE, t) for t in (Task.MOVE_SCHEDULING, Task.PREPARING, Task.SENDING, Task.ARRIVING)),
    (LIVE, Task.DISCARDING),
    *((RESIZE, t) for t in (Task.PREPARING, Task.SENDING, Task.ARRIVING, None, Task.DISCARDING)),
    *((RESIZE, t) for t in (Task.COMMITTING, Task.HALTING, Task.RESTORING)),
    (EVACUATION, Task.ARRIVING),
]


@each(("kind", "task"), STEPS)
def test_a_guest_runs_again_whichever_end_reboots_with_an_answer_on_its_way(cloud, kind, task):
    for host in "b" if kind is EVACUATION else "ab":
        x = run_to(cloud, begin_move(cloud, boot(cloud), kind), task)
        late = perform(cloud, x)
        reboot_host(cloud, host)
        if late:
            cloud.endpoint.report_result(late)
        run_all(cloud, x)
        assert cloud.agents.of(x)[get_server(cloud, x).host].power is Power.RUNNING, host
        delete(cloud, x)


def test_a_guest_runs_again_after_a_reboot_and_a_failed_send(cloud):
    x = run_to(cloud, begin_move(cloud, boot(cloud), LIVE), Task.SENDING)
    late = perform(cloud, x, fail=True)
    reboot_host(cloud, "a")
    cloud.endpoint.report_result(late)
    assert run_all(cloud, x) == "send a, discard b, start a"


def test_a_guest_runs_again_after_a_reboot_though_no_other_destination_is_found(cloud):
    force_down(cloud, "c")
    x = run_to(cloud, begin_move(cloud, boot(cloud), COLD, host=None), Task.PREPARING)
    reboot_host(cloud, "a")
    take_step(cloud, x, fail=True)
    run_all(cloud, x)
    assert end_of_move(cloud, x) == ("error", "a", "active")


def test_a_start_after_a_reboot_that_is_given_up_leaves_the_server_stopped(cloud):
    x = begin_move(cloud, boot(cloud), LIVE)
    reboot_host(cloud, "a")
    assert get_server(cloud, x).task is Task.AUTOSTARTING
    force_down(cloud, "a")
    assert end_of_move(cloud, x) == ("error", "a", "stopped")


def test_a_reboot_starts_no_guest_that_was_off(cloud):
    x = boot(cloud)
    shut_down_inside(cloud, x, "a")
    run_to(cloud, begin_move(cloud, x, COLD, auto_confirm=True), Task.ARRIVING)
    reboot_host(cloud, "a")
    reboot_host(cloud, "b")
    run_all(cloud, x)
    assert end_of_move(cloud, x) == ("confirmed", "b", "stopped")


def test_an_agent_that_restarts_is_sent_its_step_again_and_changes_nothing(cloud):
    x = begin_move(cloud, boot(cloud), LIVE)
    take_step(cloud, x)
    while server := get_server(cloud, x).task and get_server(cloud, x):
        perform(cloud, x)
        cloud.driven.clear()
        register_with_guests(cloud, "a")
        register_with_guests(cloud, "b")
        assert (driven_tasks(cloud), get_server(cloud, x).generation) == (
            [(x, server.task)],
            server.generation,
        )
        take_step(cloud, x)
    assert end_of_move(cloud, x) == ("completed", "b", "active")


@each("host", ["a", "b"])
@each("task", [Task.MOVE_SCHEDULING, Task.PREPARING])
def test_a_guest_that_shuts_down_before_it_is_sent_stays_off(cloud, task, host):
    x = run_to(cloud, begin_move(cloud, boot(cloud), RESIZE, host=host, auto_confirm=True), task)
    shut_down_inside(cloud, x, "a")
    run_all(cloud, x)
    assert end_of_move(cloud, x) == ("confirmed", host, "stopped")


def test_a_guest_that_shuts_down_before_its_confirm_stays_off(cloud):
    x = run_to(cloud, begin_move(cloud, boot(cloud), COLD), None)
    shut_down_inside(cloud, x, "b")
    assert get_server(cloud, x).state == "resized"
    cloud.operations.moves.confirm(MEMBER, x)
    run_all(cloud, x)
    assert end_of_move(cloud, x) == ("confirmed", "b", "stopped")


def test_a_sighting_waits_for_the_outcome_that_it_follows(cloud):
    x = run_to(cloud, begin_move(cloud, boot(cloud), LIVE), Task.ARRIVING)
    perform(cloud, x)
    with pytest.raises(Conflict, match="still due"):
        shut_down_inside(cloud, x, "b")
    take_step(cloud, x)
    shut_down_inside(cloud, x, "b")
    run_all(cloud, x)
    assert end_of_move(cloud, x) == ("completed", "b", "stopped")


@each("max_attempts", [1, 3])
def test_a_forced_send_that_fails_with_its_guest_paused_is_sent_again_to_run_it(
    cloud, max_attempts
):
    cloud.operations.transitions._max_attempts = max_attempts
    x = run_to(cloud, begin_move(cloud, boot(cloud), LIVE), Task.SENDING)
    cloud.operations.moves.force(MEMBER, x, last_move(cloud, x).uuid)
    take_step(cloud, x, fail=True, power=Power.PAUSED)
    transfer = next_command(cloud, x).transfer
    assert (transfer.force, transfer.abort) == (True, True)
    assert (run_all(cloud, x), end_of_move(cloud, x)) == (
        "send a, send a, discard b",
        ("error", "a", "active"),
    )
