import pytest
from msgspec.structs import replace

from conductor.lifecycle.events import TimedOut
from conductor.lifecycle.transitions import ServerEvent
from conductor.servers.commands import CommandBuilder
from hostler.ledger import schema
from hostler.ledger.claims import bookings
from hostler.ledger.servers import events, leftovers
from hostler.model.allocations import Amounts
from hostler.model.guests import Operation, Power, PowerReport, ResultStatus
from hostler.model.leases import LeaseState
from hostler.model.quotas import Usage
from hostler.model.servers import Action, State, Task
from tests.support import values
from tests.support.conductors import MEMBER
from tests.unit.conductor.leases.bench import LeaseBench


def verbs(bench, lease_id):
    return [
        c.operation for c in bench.read(CommandBuilder(bench.conf).compose, bench.members(lease_id))
    ]


def losses(bench, server):
    return [
        e for e in bench.read(events.of_server, server.id) if e.action is Action.DISKS_DESTROYED
    ]


def assert_keeps_only_its_disks(bench, lease_id):
    assert bench.lease(lease_id).state is LeaseState.SUSPENDED
    assert (bench.host("a").used, bench.host("a").claims) == (Amounts(0, 0, 2048), 2)
    assert not any(losses(bench, server) for server in bench.members(lease_id))


def assert_requeued_once_destroyed(bench, lease_id):
    assert bench.lease(lease_id).state is LeaseState.VACATING
    bench.answer(lease_id, None)
    lease = bench.lease(lease_id)
    assert (lease.state, lease.time_left, lease.eviction, lease.due_at) == (
        "queued",
        100,
        None,
        None,
    )
    members = bench.members(lease_id)
    assert {(s.state, s.task, s.host, s.launched_at) for s in members} == {
        (State.BUILDING, None, None, None)
    }
    assert (bench.host("a").claims, bench.usage().instances) == (0, len(members))


def test_a_suspended_lease_keeps_its_disks_and_the_rest_of_its_time(any_ledger):
    bench = LeaseBench(any_ledger)
    lease_id = bench.preempt(bench.running())
    assert verbs(bench, lease_id) == [Operation.SUSPEND] * 2
    bench.finish(bench.members(lease_id)[0], power=Power.SUSPENDED)
    bench.tend()
    assert bench.lease(lease_id).state is LeaseState.VACATING
    bench.answer(lease_id, Power.SUSPENDED)
    lease = bench.lease(lease_id)
    assert (lease.state, lease.time_left, lease.preemptions) == (LeaseState.SUSPENDED, 70, 1)
    assert (lease.eviction, lease.ends_at, lease.due_at) == (None, None, None)
    assert (bench.host("a").used, bench.host("a").claims) == (Amounts(0, 0, 2048), 2)

    bench.start(lease_id)
    assert verbs(bench, lease_id) == [Operation.WAKE] * 2
    bench.answer(lease_id, Power.RUNNING)
    assert {server.state for server in bench.members(lease_id)} == {State.ACTIVE}
    bench.tend(70)
    assert bench.lease(lease_id).state is LeaseState.ENDED


def test_a_host_that_has_shrunk_below_its_claims_can_still_suspend(bench):
    lease_id = bench.preempt(bench.running())
    bench.ledger.write(lambda tx: tx.execute(schema.hosts.update().values(capacity_disk_mb=1)))
    bench.answer(lease_id, Power.SUSPENDED)
    assert bench.lease(lease_id).state is LeaseState.SUSPENDED


def test_a_guest_that_was_off_wakes_as_it_was(bench):
    [server] = bench.members(lease_id := bench.running(count=1))
    bench.operations.servers.act(MEMBER, server.id, Operation.STOP)
    bench.answer(bench.preempt(lease_id), Power.OFF)
    assert (bench.server(server).state, bench.host("a").used.memory_mb) == (State.SUSPENDED, 0)
    bench.answer(bench.start(lease_id), Power.OFF)
    assert (bench.server(server).state, bench.lease(lease_id).state) == (State.STOPPED, "running")


def test_a_requeued_lease_keeps_its_place_and_runs_again(bench):
    lease_id = bench.preempt(bench.running(), suspend=False, requeue=True)
    assert verbs(bench, lease_id) == [Operation.DESTROY] * 2
    assert_requeued_once_destroyed(bench, lease_id)
    assert bench.lease(lease_id).created_at == 1000
    bench.answer(bench.start(lease_id), Power.RUNNING)
    assert {server.state for server in bench.members(lease_id)} == {State.ACTIVE}


def test_a_lease_that_is_still_being_built_is_requeued(bench):
    lease_id = bench.start(bench.submit())
    building, unlucky = bench.members(lease_id)
    bench.finish(unlucky, ResultStatus.FAILED, None)
    bench.preempt(lease_id)
    bench.finish(building)  # too late
    assert bench.tasks(lease_id) == [Task.REQUEUEING, None]
    assert_requeued_once_destroyed(bench, lease_id)


@pytest.mark.parametrize("trouble", ["fails", "outlasts its time", "is not answered"])
def test_a_guest_whose_suspension_goes_wrong_is_shut_down_and_booted_later(bench, trouble):
    lease_id = bench.preempt(bench.running())
    first, second = bench.members(lease_id)
    bench.finish(first, power=Power.SUSPENDED)
    if trouble == "fails":
        bench.finish(second, ResultStatus.FAILED, Power.RUNNING)
    elif trouble == "is not answered":
        overdue = [ServerEvent(second.id, TimedOut())]
        bench.ledger.write(lambda tx: bench.operations.transitions.apply(tx, overdue))
    else:
        bench.tend(19)
        assert bench.tasks(lease_id) == [None, Task.SUSPENDING]
        bench.now += 1
    bench.tend()
    assert verbs(bench, lease_id) == [Operation.STOP]
    bench.answer(lease_id, Power.OFF)
    assert_keeps_only_its_disks(bench, lease_id)
    first, second = bench.members(bench.start(lease_id))
    bench.finish(first, power=Power.RUNNING)
    bench.finish(second, power=Power.OFF)
    assert verbs(bench, lease_id) == [Operation.START]


def test_a_lease_that_is_shut_down_keeps_its_room_until_its_guests_are_off(bench):
    lease_id = bench.preempt(bench.running(), suspend=False)
    bench.finish(bench.members(lease_id)[0], ResultStatus.FAILED, Power.RUNNING)
    assert (verbs(bench, lease_id), bench.host("a").used.cpu_milli) == ([Operation.STOP] * 2, 2000)
    bench.answer(lease_id, Power.OFF)
    assert_keeps_only_its_disks(bench, lease_id)
    bench.answer(bench.start(lease_id), Power.OFF)
    bench.answer(lease_id, Power.RUNNING)
    assert {server.state for server in bench.members(lease_id)} == {State.ACTIVE}


@pytest.mark.parametrize("answered", [True, False])
def test_a_guest_that_does_not_wake_is_booted_from_its_disks(bench, answered):
    lease_id = bench.start(bench.suspended())
    first, second = bench.members(lease_id)
    bench.finish(first, power=Power.RUNNING)
    if answered:
        bench.finish(second, ResultStatus.FAILED, Power.SUSPENDED)
    else:
        overdue = [ServerEvent(second.id, TimedOut())]
        bench.ledger.write(lambda tx: bench.operations.transitions.apply(tx, overdue))
    bench.tend()
    assert (verbs(bench, lease_id), bench.lease(lease_id).state) == (
        [Operation.HARD_REBOOT],
        "running",
    )


@pytest.mark.parametrize("result", [ResultStatus.DONE, ResultStatus.FAILED])
def test_a_preemption_waits_for_a_rebuild(bench, result):
    rebuilt = bench.members(lease_id := bench.running())[0]
    bench.operations.servers.act(MEMBER, rebuilt.id, Operation.REBUILD)
    assert bench.tasks(bench.preempt(lease_id)) == [Task.REBUILDING, Task.SUSPENDING]
    bench.finish(bench.server(rebuilt), result, Power.RUNNING)
    bench.tend()
    bench.answer(lease_id, Power.OFF)
    assert_keeps_only_its_disks(bench, lease_id)


def test_a_preemption_waits_for_a_build_once_a_sibling_has_run(bench):
    built, building = bench.members(lease_id := bench.start(bench.submit()))
    bench.finish(built, power=Power.RUNNING)
    assert bench.tasks(bench.preempt(lease_id)) == [Task.SUSPENDING, Task.SPAWNING]
    bench.finish(building, power=Power.RUNNING)
    bench.tend()
    bench.answer(lease_id, Power.SUSPENDED)
    assert_keeps_only_its_disks(bench, lease_id)


@pytest.mark.parametrize("suspend", [False, True])
def test_a_host_that_is_forced_down_in_a_preemption_keeps_the_disks(bench, suspend):
    lease_id = bench.preempt(bench.running(), suspend)
    bench.operations.hosts.set_forced_down("a", True)
    bench.tend()
    assert bench.read(leftovers.on_hosts, ["a"]) == []
    bench.operations.hosts.set_forced_down("a", False)
    bench.answer(lease_id, Power.OFF)
    assert_keeps_only_its_disks(bench, lease_id)


@pytest.mark.parametrize("cause", ["requeues", "came to its end", "was cancelled"])
def test_each_loss_of_a_disk_is_an_event_with_its_cause(bench, cause):
    [server] = bench.members(lease_id := bench.running(count=1))
    if cause == "requeues":
        bench.preempt(lease_id, suspend=False, requeue=True)
    elif cause == "was cancelled":
        bench.operations.leases.cancel(MEMBER, lease_id)
    else:
        bench.tend(100)
    bench.answer(lease_id, None)
    (loss,) = losses(bench, server)
    assert cause in loss.failure


def test_a_lease_whose_end_passed_in_an_outage_is_not_preempted(bench):
    lease = bench.lease(bench.preempt(bench.running(), after=500))
    assert (lease.state, lease.preemptions) == (LeaseState.ENDED, 0)


def test_a_server_deleted_during_a_suspension_leaves_the_rest_suspended(bench):
    lease_id = bench.preempt(bench.running())
    doomed, other = bench.members(lease_id)
    bench.operations.servers.act(MEMBER, doomed.id, Operation.DESTROY)
    bench.finish(other, power=Power.SUSPENDED)
    bench.answer(lease_id, None)
    assert (bench.lease(lease_id).state, bench.lease(lease_id).count) == (LeaseState.SUSPENDED, 1)


def test_a_server_whose_rebuild_left_no_guest_keeps_its_disks_when_it_is_preempted(bench):
    lost = bench.members(lease_id := bench.running())[0]
    bench.operations.servers.act(MEMBER, lost.id, Operation.REBUILD)
    bench.finish(bench.server(lost), ResultStatus.FAILED, None)
    bench.preempt(lease_id)
    bench.finish(bench.server(lost), ResultStatus.FAILED, None)
    bench.answer(lease_id, Power.SUSPENDED)
    assert (bench.lease(lease_id).state, bench.lease(lease_id).count) == (LeaseState.SUSPENDED, 2)
    assert bench.server(lost).host == lost.host


@pytest.mark.parametrize("beforehand", [False, True])
def test_a_guest_on_a_forced_down_host_is_never_built_a_second_time(bench, beforehand):
    lease_id = bench.running()
    bench.operations.hosts.set_forced_down("a", beforehand)
    bench.preempt(lease_id, suspend=False, requeue=True)
    bench.operations.hosts.set_forced_down("a", True)
    bench.tend()
    assert "forced down" in bench.lease(lease_id).fault.message
    assert (bench.host("a").claims, bench.usage(), bench.members(lease_id)) == (0, Usage(), [])
    assert len(bench.read(leftovers.on_hosts, ["a"])) == 2


def test_a_guest_that_cannot_be_destroyed_keeps_its_claim_and_fails_the_lease(bench):
    lease_id = bench.preempt(bench.running(count=1), suspend=False, requeue=True)
    bench.finish(*bench.members(lease_id), ResultStatus.FAILED)
    assert (bench.lease(lease_id).state, bench.host("a").claims) == (LeaseState.FAILED, 1)


def test_a_hosts_reboot_starts_a_guest_that_was_waking_and_none_that_is_suspended(bench):
    host = values.registration("a", "agent-a", values.inventory(), ())
    bench.operations.register(replace(host, boot_id="first"))
    both = bench.suspended(), bench.start(bench.suspended())
    off = tuple(PowerReport(s.id, Power.OFF, 2) for each in both for s in bench.members(each))
    bench.operations.register(replace(host, boot_id="second", guests=off, serial=host.serial + 1))
    assert [bench.tasks(each) for each in both] == [[None] * 2, [Task.AUTOSTARTING] * 2]
    assert {server.state for server in bench.members(both[0])} == {State.SUSPENDED}


def test_a_server_that_outlives_its_delete_is_not_left_asleep_in_a_lease_that_runs(bench):
    lease_id = bench.start(bench.suspended())
    doomed, other = bench.members(lease_id)
    bench.operations.servers.act(MEMBER, doomed.id, Operation.DESTROY)
    bench.finish(other, power=Power.RUNNING)
    bench.finish(bench.server(doomed), ResultStatus.FAILED, Power.SUSPENDED)
    bench.tend()
    bench.answer(lease_id, Power.SUSPENDED)
    assert_keeps_only_its_disks(bench, lease_id)


def test_a_suspended_lease_gives_up_its_whole_slot_when_a_server_is_deleted(bench):
    bench.reserve(lease_id := bench.suspended())
    bench.change(lease_id, state=LeaseState.SUSPENDED, due_at=None)
    bench.operations.servers.act(MEMBER, bench.members(lease_id)[0].id, Operation.DESTROY)
    assert bench.read(bookings.of_leases, [lease_id]) == []
