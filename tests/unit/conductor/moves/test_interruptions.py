"""Deletes, other actions, leases, reboots and sightings, while a server moves."""

import pytest

from hostler.model.errors import Conflict
from hostler.model.guests import Operation, Power
from hostler.model.servers import Task
from tests.support.conductors import MEMBER
from tests.unit.conductor.leases.test_preemption import losses
from tests.unit.conductor.moves.bench import COLD, EVACUATION, LIVE, RESIZE, delete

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
def test_a_delete_clears_both_ends_whatever_answer_was_on_its_way(bench, kind, task, commands):
    x = bench.run_to(bench.begin(bench.boot(), kind), task)
    late = bench.perform(x)
    bench.done.clear()
    bench.act(x, Operation.DESTROY)
    if late:
        bench.endpoint.report_result(late)
    bench.placer.place([[x]])
    assert bench.run(x) == commands
    assert bench.end(x)[1:] == (None, "deleted")


@each("task", [Task.PREPARING, None, Task.COMMITTING])
def test_a_delete_of_a_resize_in_place_destroys_once(bench, task):
    x = bench.run_to(bench.begin(bench.boot(), RESIZE, host="a"), task)
    assert (delete(bench, x), bench[x].state) == ("destroy a", "deleted")


@each("lost", ["a", "b", "ab"])
def test_a_delete_does_not_wait_for_an_end_that_is_forced_down(bench, lost):
    x = bench.run_to(bench.begin(bench.boot(), RESIZE), None)
    bench.act(x, Operation.DESTROY)
    for name in lost:
        bench.force_down(name)
    bench.run(x)
    assert bench[x].state == "deleted"
    assert sorted((c.host, c.operation) for c in bench.leftovers()) == [
        (h, "destroy") for h in lost
    ]


def test_a_delete_keeps_each_claim_until_that_guest_is_gone(bench):
    x = bench.run_to(bench.begin(bench.boot(), RESIZE), None)
    bench.act(x, Operation.DESTROY)
    bench.step(x, fail=True)
    assert set(bench.claims(x)) == {"a", "b"}
    bench.step(x)
    bench.step(x, fail=True)
    assert (bench.end(x)[1:], set(bench.claims(x))) == (("b", "error"), {"b"})
    delete(bench, x)


@each("task", [Task.MOVE_SCHEDULING, Task.SENDING, None, Task.COMMITTING, Task.RESTORING])
def test_nothing_else_is_done_to_a_server_until_its_move_is_settled(bench, task):
    x = bench.run_to(bench.begin(bench.boot(), RESIZE), task)
    before = bench[x]
    for verb in (
        Operation.START,
        Operation.STOP,
        Operation.REBOOT,
        Operation.HARD_REBOOT,
        Operation.REBUILD,
    ):
        with pytest.raises(Conflict):
            bench.act(x, verb)
    for kind in (COLD, RESIZE, LIVE):
        with pytest.raises(Conflict):
            bench.begin(x, kind, host="c")
    for decide in (bench.moves.confirm, bench.moves.revert) if task else ():
        with pytest.raises(Conflict):
            decide(MEMBER, x)
    assert bench[x] == before
    delete(bench, x)


def test_a_leased_server_moves_but_keeps_its_size(bench):
    lease_id, x = bench.boot_leased()
    with pytest.raises(Conflict, match="part of lease"):
        bench.begin(x, RESIZE)
    bench.run(bench.begin(x, LIVE))
    assert (bench.end(x), bench.lease(lease_id).state) == (("completed", "b", "active"), "running")


LEASED = [
    (LIVE, Task.MOVE_SCHEDULING),
    (LIVE, Task.SENDING),
    (COLD, None),
    (COLD, Task.COMMITTING),
]


@each(("kind", "task"), LEASED)
def test_a_lease_that_ends_takes_its_moving_server_with_it(bench, kind, task):
    lease_id, x = bench.boot_leased()
    bench.run_to(bench.begin(x, kind), task)
    bench.tend(100)
    bench.run(x)
    assert (bench.lease(lease_id).state, bench[x].state) == ("ended", "deleted")


@each(("kind", "task"), LEASED)
def test_a_lease_that_is_requeued_during_a_move_starts_afresh(bench, kind, task):
    lease_id, x, y = bench.boot_leased(2)
    bench.run_to(bench.begin(x, kind), task)
    bench.preempt(lease_id, suspend=False, requeue=True)
    bench.run(x, y)
    bench.tend()
    assert bench.lease(lease_id).state == "queued"
    assert [(bench[s].state, bench[s].host) for s in (x, y)] == [("building", None)] * 2


@each(("kind", "task"), [*LEASED, (EVACUATION, Task.ARRIVING)])
def test_a_preempted_server_finishes_its_move_and_keeps_its_disks(bench, kind, task):
    lease_id, x = bench.boot_leased()
    bench.run_to(bench.begin(x, kind), task)
    bench.preempt(lease_id, suspend=False)
    for _ in range(3):  # the move, its confirm, and the shutdown
        bench.run(x)
        bench.tend()
    assert (bench.lease(lease_id).state, bench[x].state) == ("suspended", "suspended")
    assert (bench[x].host, bench[x].power) == ("b", "off")
    bench.operations.leases.cancel(MEMBER, lease_id)
    bench.run(x)


def test_a_lease_that_is_requeued_during_an_evacuation_fails(bench):
    lease_id, x = bench.boot_leased()
    bench.run_to(bench.begin(x, EVACUATION), Task.ARRIVING)
    bench.preempt(lease_id, suspend=False, requeue=True)
    bench.run(x)
    bench.tend()
    assert (bench.lease(lease_id).state, bench[x].host) == ("failed", None)
    assert len(losses(bench, bench[x])) == 1


def test_disks_that_a_requeue_destroys_at_its_second_try_leave_an_event(bench):
    lease_id, x = bench.boot_leased()
    bench.preempt(lease_id, suspend=False, requeue=True)
    bench.step(x, fail=True)
    assert losses(bench, bench[x]) == []
    bench.run(x)
    bench.tend()
    (loss,) = losses(bench, bench[x])
    assert "preempted" in loss.failure


STEPS = [
    *((LIVE, t) for t in (Task.MOVE_SCHEDULING, Task.PREPARING, Task.SENDING, Task.ARRIVING)),
    (LIVE, Task.DISCARDING),
    *((RESIZE, t) for t in (Task.PREPARING, Task.SENDING, Task.ARRIVING, None, Task.DISCARDING)),
    *((RESIZE, t) for t in (Task.COMMITTING, Task.HALTING, Task.RESTORING)),
    (EVACUATION, Task.ARRIVING),
]


@each(("kind", "task"), STEPS)
def test_a_guest_runs_again_whichever_end_reboots_with_an_answer_on_its_way(bench, kind, task):
    for host in "b" if kind is EVACUATION else "ab":
        x = bench.run_to(bench.begin(bench.boot(), kind), task)
        late = bench.perform(x)
        bench.reboot(host)
        if late:
            bench.endpoint.report_result(late)
        bench.run(x)
        assert bench.hosts.of(x)[bench[x].host].power is Power.RUNNING, host
        delete(bench, x)


def test_a_guest_runs_again_after_a_reboot_and_a_failed_send(bench):
    x = bench.run_to(bench.begin(bench.boot(), LIVE), Task.SENDING)
    late = bench.perform(x, fail=True)
    bench.reboot("a")
    bench.endpoint.report_result(late)
    assert bench.run(x) == "send a, discard b, start a"


def test_a_guest_runs_again_after_a_reboot_though_no_other_destination_is_found(bench):
    bench.force_down("c")
    x = bench.run_to(bench.begin(bench.boot(), COLD, host=None), Task.PREPARING)
    bench.reboot("a")
    bench.step(x, fail=True)
    bench.run(x)
    assert bench.end(x) == ("error", "a", "active")


def test_a_start_after_a_reboot_that_is_given_up_leaves_the_server_stopped(bench):
    x = bench.begin(bench.boot(), LIVE)
    bench.reboot("a")
    assert bench[x].task is Task.AUTOSTARTING
    bench.force_down("a")
    assert bench.end(x) == ("error", "a", "stopped")


def test_a_reboot_starts_no_guest_that_was_off(bench):
    x = bench.boot()
    bench.shut_down_inside(x, "a")
    bench.run_to(bench.begin(x, COLD, auto_confirm=True), Task.ARRIVING)
    bench.reboot("a")
    bench.reboot("b")
    bench.run(x)
    assert bench.end(x) == ("confirmed", "b", "stopped")


def test_an_agent_that_restarts_is_sent_its_step_again_and_changes_nothing(bench):
    x = bench.begin(bench.boot(), LIVE)
    bench.step(x)
    while server := bench[x].task and bench[x]:
        bench.perform(x)
        bench.driven.clear()
        bench.register("a")
        bench.register("b")
        assert (bench.driven, bench[x].generation) == ([(x, server.task)], server.generation)
        bench.step(x)
    assert bench.end(x) == ("completed", "b", "active")


@each("host", ["a", "b"])
@each("task", [Task.MOVE_SCHEDULING, Task.PREPARING])
def test_a_guest_that_shuts_down_before_it_is_sent_stays_off(bench, task, host):
    x = bench.run_to(bench.begin(bench.boot(), RESIZE, host=host, auto_confirm=True), task)
    bench.shut_down_inside(x, "a")
    bench.run(x)
    assert bench.end(x) == ("confirmed", host, "stopped")


def test_a_guest_that_shuts_down_before_its_confirm_stays_off(bench):
    x = bench.run_to(bench.begin(bench.boot(), COLD), None)
    bench.shut_down_inside(x, "b")
    assert bench[x].state == "resized"
    bench.moves.confirm(MEMBER, x)
    bench.run(x)
    assert bench.end(x) == ("confirmed", "b", "stopped")


def test_a_sighting_waits_for_the_outcome_that_it_follows(bench):
    x = bench.run_to(bench.begin(bench.boot(), LIVE), Task.ARRIVING)
    bench.perform(x)
    with pytest.raises(Conflict, match="still due"):
        bench.shut_down_inside(x, "b")
    bench.step(x)
    bench.shut_down_inside(x, "b")
    bench.run(x)
    assert bench.end(x) == ("completed", "b", "stopped")
