import pytest
from msgspec.structs import replace

from conductor.audit.report import audit
from conductor.lifecycle.events import TimedOut
from conductor.lifecycle.transitions import ServerEvent
from conductor.servers.commands import CommandBuilder
from hostler.ledger import schema
from hostler.ledger.claims import bookings
from hostler.ledger.servers import events, leftovers
from hostler.model.allocations import Amounts
from hostler.model.guests import Operation, Power, PowerReport
from hostler.model.leases import LeaseState
from hostler.model.quotas import Usage
from hostler.model.servers import Action, State, Task
from hostler.model.tasks import ResultStatus
from tests.support import values
from tests.support.manual import (
    MEMBER,
    cloud_with_hosts,
    finish_task,
    get_host,
    get_server,
    quota_usage,
)
from tests.unit.conductor.leases.steps import (
    change_lease,
    finish_tasks,
    get_lease,
    preempt,
    reserve_lease,
    run_due,
    running_lease,
    servers_of,
    start_lease,
    submit_lease,
    suspended_lease,
    tasks_of,
)


def verbs(cloud, lease_id):
    return [
        c.operation
        for c in cloud.read(CommandBuilder(cloud.conf).compose, servers_of(cloud, lease_id))
    ]


def losses(cloud, server):
    return [
        e for e in cloud.read(events.of_server, server.id) if e.action is Action.DISKS_DESTROYED
    ]


def assert_keeps_only_its_disks(cloud, lease_id):
    assert get_lease(cloud, lease_id).state is LeaseState.SUSPENDED
    saved = [s for s in servers_of(cloud, lease_id) if s.power is Power.SUSPENDED]
    disk = Amounts(disk_mb=2048 + sum(server.spec.flavor.memory_mb for server in saved))
    assert (get_host(cloud, "a").used, get_host(cloud, "a").claims) == (disk, 2)
    assert not any(losses(cloud, server) for server in servers_of(cloud, lease_id))


def assert_requeued_once_destroyed(cloud, lease_id):
    assert get_lease(cloud, lease_id).state is LeaseState.VACATING
    finish_tasks(cloud, lease_id, None)
    lease = get_lease(cloud, lease_id)
    assert (lease.state, lease.time_left, lease.eviction, lease.due_at) == (
        "queued",
        100,
        None,
        None,
    )
    members = servers_of(cloud, lease_id)
    assert {(s.state, s.task, s.host, s.launched_at) for s in members} == {
        (State.BUILDING, None, None, None)
    }
    assert (get_host(cloud, "a").claims, quota_usage(cloud).instances) == (0, len(members))


def test_a_suspended_lease_keeps_its_disks_and_the_rest_of_its_time(make_cloud, any_ledger):
    cloud = cloud_with_hosts(make_cloud, any_ledger)
    lease_id = preempt(cloud, running_lease(cloud))
    assert verbs(cloud, lease_id) == [Operation.SUSPEND] * 2
    finish_task(cloud, servers_of(cloud, lease_id)[0], power=Power.SUSPENDED)
    run_due(cloud)
    assert get_lease(cloud, lease_id).state is LeaseState.VACATING
    finish_tasks(cloud, lease_id, Power.SUSPENDED)
    lease = get_lease(cloud, lease_id)
    assert (lease.state, lease.time_left, lease.preemptions) == (LeaseState.SUSPENDED, 70, 1)
    assert (lease.eviction, lease.ends_at, lease.due_at) == (None, None, None)
    assert (get_host(cloud, "a").used, get_host(cloud, "a").claims) == (Amounts(0, 0, 4096), 2)

    start_lease(cloud, lease_id)
    assert verbs(cloud, lease_id) == [Operation.WAKE] * 2
    finish_tasks(cloud, lease_id, Power.RUNNING)
    assert {server.state for server in servers_of(cloud, lease_id)} == {State.ACTIVE}
    run_due(cloud, 70)
    assert get_lease(cloud, lease_id).state is LeaseState.ENDED


def test_a_host_that_has_shrunk_below_its_claims_can_still_suspend(cloud):
    lease_id = preempt(cloud, running_lease(cloud))
    cloud.ledger.write(lambda tx: tx.execute(schema.hosts.update().values(capacity_disk_mb=1)))
    finish_tasks(cloud, lease_id, Power.SUSPENDED)
    assert get_lease(cloud, lease_id).state is LeaseState.SUSPENDED


def test_a_guest_that_was_off_wakes_as_it_was(cloud):
    [server] = servers_of(cloud, lease_id := running_lease(cloud, count=1))
    cloud.operations.servers.act(MEMBER, server.id, Operation.STOP)
    finish_tasks(cloud, preempt(cloud, lease_id), Power.OFF)
    assert (get_server(cloud, server).state, get_host(cloud, "a").used.memory_mb) == (
        State.SUSPENDED,
        0,
    )
    finish_tasks(cloud, start_lease(cloud, lease_id), Power.OFF)
    assert (get_server(cloud, server).state, get_lease(cloud, lease_id).state) == (
        State.STOPPED,
        "running",
    )


def test_a_requeued_lease_keeps_its_place_and_runs_again(cloud):
    lease_id = preempt(cloud, running_lease(cloud), suspend=False, requeue=True)
    assert verbs(cloud, lease_id) == [Operation.DESTROY] * 2
    assert_requeued_once_destroyed(cloud, lease_id)
    assert get_lease(cloud, lease_id).created_at == 1000
    finish_tasks(cloud, start_lease(cloud, lease_id), Power.RUNNING)
    assert {server.state for server in servers_of(cloud, lease_id)} == {State.ACTIVE}


def test_a_lease_that_is_still_being_built_is_requeued(cloud):
    lease_id = start_lease(cloud, submit_lease(cloud))
    building, unlucky = servers_of(cloud, lease_id)
    finish_task(cloud, unlucky, ResultStatus.FAILED, None)
    preempt(cloud, lease_id)
    finish_task(cloud, building)  # too late
    assert tasks_of(cloud, lease_id) == [Task.REQUEUEING, None]
    assert_requeued_once_destroyed(cloud, lease_id)


@pytest.mark.parametrize("trouble", ["fails", "outlasts its time", "is not answered"])
def test_a_guest_whose_suspension_goes_wrong_is_shut_down_and_booted_later(cloud, trouble):
    lease_id = preempt(cloud, running_lease(cloud))
    first, second = servers_of(cloud, lease_id)
    finish_task(cloud, first, power=Power.SUSPENDED)
    if trouble == "fails":
        finish_task(cloud, second, ResultStatus.FAILED, Power.RUNNING)
    elif trouble == "is not answered":
        overdue = [ServerEvent(second.id, TimedOut())]
        cloud.ledger.write(lambda tx: cloud.operations.transitions.apply(tx, overdue))
    else:
        run_due(cloud, 19)
        assert tasks_of(cloud, lease_id) == [None, Task.SUSPENDING]
        cloud.now += 1
    run_due(cloud)
    assert verbs(cloud, lease_id) == [Operation.STOP]
    finish_tasks(cloud, lease_id, Power.OFF)
    assert_keeps_only_its_disks(cloud, lease_id)
    first, second = servers_of(cloud, start_lease(cloud, lease_id))
    finish_task(cloud, first, power=Power.RUNNING)
    finish_task(cloud, second, power=Power.OFF)
    assert verbs(cloud, lease_id) == [Operation.START]


def test_a_lease_that_is_shut_down_keeps_its_room_until_its_guests_are_off(cloud):
    lease_id = preempt(cloud, running_lease(cloud), suspend=False)
    finish_task(cloud, servers_of(cloud, lease_id)[0], ResultStatus.FAILED, Power.RUNNING)
    assert (verbs(cloud, lease_id), get_host(cloud, "a").used.cpu_milli) == (
        [Operation.STOP] * 2,
        2000,
    )
    finish_tasks(cloud, lease_id, Power.OFF)
    assert_keeps_only_its_disks(cloud, lease_id)
    finish_tasks(cloud, start_lease(cloud, lease_id), Power.OFF)
    finish_tasks(cloud, lease_id, Power.RUNNING)
    assert {server.state for server in servers_of(cloud, lease_id)} == {State.ACTIVE}


@pytest.mark.parametrize("answered", [True, False])
def test_a_guest_that_does_not_wake_is_booted_from_its_disks(cloud, answered):
    lease_id = start_lease(cloud, suspended_lease(cloud))
    first, second = servers_of(cloud, lease_id)
    finish_task(cloud, first, power=Power.RUNNING)
    if answered:
        finish_task(cloud, second, ResultStatus.FAILED, Power.SUSPENDED)
    else:
        overdue = [ServerEvent(second.id, TimedOut())]
        cloud.ledger.write(lambda tx: cloud.operations.transitions.apply(tx, overdue))
    run_due(cloud)
    assert (verbs(cloud, lease_id), get_lease(cloud, lease_id).state) == (
        [Operation.HARD_REBOOT],
        "running",
    )


@pytest.mark.parametrize("answered", [True, False])
def test_a_guest_that_neither_wakes_nor_boots_splits_no_lease(cloud, answered):
    lease_id = start_lease(cloud, suspended_lease(cloud))
    peer, stuck = servers_of(cloud, lease_id)
    finish_task(cloud, peer, power=Power.RUNNING)
    finish_task(cloud, stuck, ResultStatus.FAILED, Power.SUSPENDED)
    if answered:
        finish_task(cloud, get_server(cloud, stuck), ResultStatus.FAILED, Power.SUSPENDED)
    else:
        overdue = [ServerEvent(stuck.id, TimedOut())]
        cloud.ledger.write(lambda tx: cloud.operations.transitions.apply(tx, overdue))
    cloud.operations.servers.act(MEMBER, peer.id, Operation.STOP)
    finish_task(cloud, get_server(cloud, peer), power=Power.OFF)
    assert get_server(cloud, stuck).state is State.STOPPED
    assert audit(cloud.ledger, cloud.conf).violations == []

    cloud.operations.servers.act(MEMBER, stuck.id, Operation.START)
    finish_task(cloud, get_server(cloud, stuck), power=Power.RUNNING)
    assert get_server(cloud, stuck).state is State.ACTIVE


@pytest.mark.parametrize("result", [ResultStatus.DONE, ResultStatus.FAILED])
def test_a_preemption_waits_for_a_rebuild(cloud, result):
    rebuilt = servers_of(cloud, lease_id := running_lease(cloud))[0]
    cloud.operations.servers.act(MEMBER, rebuilt.id, Operation.REBUILD)
    assert tasks_of(cloud, preempt(cloud, lease_id)) == [Task.REBUILDING, Task.SUSPENDING]
    finish_task(cloud, get_server(cloud, rebuilt), result, Power.RUNNING)
    run_due(cloud)
    finish_tasks(cloud, lease_id, Power.OFF)
    assert_keeps_only_its_disks(cloud, lease_id)


def test_a_preemption_waits_for_a_build_once_a_sibling_has_run(cloud):
    built, building = servers_of(cloud, lease_id := start_lease(cloud, submit_lease(cloud)))
    finish_task(cloud, built, power=Power.RUNNING)
    assert tasks_of(cloud, preempt(cloud, lease_id)) == [Task.SUSPENDING, Task.SPAWNING]
    finish_task(cloud, building, power=Power.RUNNING)
    run_due(cloud)
    finish_tasks(cloud, lease_id, Power.SUSPENDED)
    assert_keeps_only_its_disks(cloud, lease_id)


@pytest.mark.parametrize("suspend", [False, True])
def test_a_host_that_is_forced_down_in_a_preemption_keeps_the_disks(cloud, suspend):
    lease_id = preempt(cloud, running_lease(cloud), suspend)
    cloud.operations.hosts.set_forced_down("a", True)
    run_due(cloud)
    assert cloud.read(leftovers.on_hosts, ["a"]) == []
    cloud.operations.hosts.set_forced_down("a", False)
    finish_tasks(cloud, lease_id, Power.OFF)
    assert_keeps_only_its_disks(cloud, lease_id)


@pytest.mark.parametrize("cause", ["requeues", "came to its end", "was cancelled"])
def test_each_loss_of_a_disk_is_an_event_with_its_cause(cloud, cause):
    [server] = servers_of(cloud, lease_id := running_lease(cloud, count=1))
    if cause == "requeues":
        preempt(cloud, lease_id, suspend=False, requeue=True)
    elif cause == "was cancelled":
        cloud.operations.leases.cancel(MEMBER, lease_id)
    else:
        run_due(cloud, 100)
    finish_tasks(cloud, lease_id, None)
    (loss,) = losses(cloud, server)
    assert cause in loss.failure


def test_a_lease_whose_end_passed_in_an_outage_is_not_preempted(cloud):
    lease = get_lease(cloud, preempt(cloud, running_lease(cloud), after=500))
    assert (lease.state, lease.preemptions) == (LeaseState.ENDED, 0)


def test_a_server_deleted_during_a_suspension_leaves_the_rest_suspended(cloud):
    lease_id = preempt(cloud, running_lease(cloud))
    doomed, other = servers_of(cloud, lease_id)
    cloud.operations.servers.act(MEMBER, doomed.id, Operation.DESTROY)
    finish_task(cloud, other, power=Power.SUSPENDED)
    finish_tasks(cloud, lease_id, None)
    assert (get_lease(cloud, lease_id).state, get_lease(cloud, lease_id).count) == (
        LeaseState.SUSPENDED,
        1,
    )


def test_a_server_whose_rebuild_left_no_guest_keeps_its_disks_when_it_is_preempted(cloud):
    lost = servers_of(cloud, lease_id := running_lease(cloud))[0]
    cloud.operations.servers.act(MEMBER, lost.id, Operation.REBUILD)
    finish_task(cloud, get_server(cloud, lost), ResultStatus.FAILED, None)
    preempt(cloud, lease_id)
    finish_task(cloud, get_server(cloud, lost), ResultStatus.FAILED, None)
    finish_tasks(cloud, lease_id, Power.SUSPENDED)
    assert (get_lease(cloud, lease_id).state, get_lease(cloud, lease_id).count) == (
        LeaseState.SUSPENDED,
        2,
    )
    assert get_server(cloud, lost).host == lost.host


@pytest.mark.parametrize("beforehand", [False, True])
def test_a_guest_on_a_forced_down_host_is_never_built_a_second_time(cloud, beforehand):
    lease_id = running_lease(cloud)
    cloud.operations.hosts.set_forced_down("a", beforehand)
    preempt(cloud, lease_id, suspend=False, requeue=True)
    cloud.operations.hosts.set_forced_down("a", True)
    run_due(cloud)
    assert "forced down" in get_lease(cloud, lease_id).fault.message
    assert (get_host(cloud, "a").claims, quota_usage(cloud), servers_of(cloud, lease_id)) == (
        0,
        Usage(),
        [],
    )
    assert len(cloud.read(leftovers.on_hosts, ["a"])) == 2


def test_a_guest_that_cannot_be_destroyed_keeps_its_claim_and_fails_the_lease(cloud):
    lease_id = preempt(cloud, running_lease(cloud, count=1), suspend=False, requeue=True)
    finish_task(cloud, *servers_of(cloud, lease_id), ResultStatus.FAILED)
    assert (get_lease(cloud, lease_id).state, get_host(cloud, "a").claims) == (LeaseState.FAILED, 1)


def test_a_hosts_reboot_starts_a_guest_that_was_waking_and_none_that_is_suspended(cloud):
    host = values.registration("a", "agent-a", values.inventory(), ())
    cloud.endpoint.register(replace(host, boot_id="first"))
    both = suspended_lease(cloud), start_lease(cloud, suspended_lease(cloud))
    off = tuple(PowerReport(s.id, Power.OFF, 2) for each in both for s in servers_of(cloud, each))
    cloud.endpoint.register(replace(host, boot_id="second", guests=off, serial=host.serial + 1))
    assert [tasks_of(cloud, each) for each in both] == [[None] * 2, [Task.AUTOSTARTING] * 2]
    assert {server.state for server in servers_of(cloud, both[0])} == {State.SUSPENDED}


def test_a_server_that_outlives_its_delete_is_not_left_asleep_in_a_lease_that_runs(cloud):
    lease_id = start_lease(cloud, suspended_lease(cloud))
    doomed, other = servers_of(cloud, lease_id)
    cloud.operations.servers.act(MEMBER, doomed.id, Operation.DESTROY)
    finish_task(cloud, other, power=Power.RUNNING)
    finish_task(cloud, get_server(cloud, doomed), ResultStatus.FAILED, Power.SUSPENDED)
    run_due(cloud)
    finish_tasks(cloud, lease_id, Power.SUSPENDED)
    assert_keeps_only_its_disks(cloud, lease_id)


def test_a_suspended_lease_gives_up_its_whole_slot_when_a_server_is_deleted(cloud):
    reserve_lease(cloud, lease_id := suspended_lease(cloud))
    change_lease(cloud, lease_id, state=LeaseState.SUSPENDED, due_at=None)
    cloud.operations.servers.act(MEMBER, servers_of(cloud, lease_id)[0].id, Operation.DESTROY)
    assert cloud.read(bookings.of_leases, [lease_id]) == []
