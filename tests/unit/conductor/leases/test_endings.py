import pytest

from conductor.leases import service as lease_service
from conductor.lifecycle.events import Requested
from conductor.lifecycle.transitions import ServerEvent
from conductor.purge import Purger
from hostler.ledger import claims, leases, schema
from hostler.ledger.claims import bookings
from hostler.model.errors import Conflict, NotFound
from hostler.model.guests import Operation, Power
from hostler.model.leases import LeaseState
from hostler.model.quotas import Usage
from hostler.model.servers import Locker, State, Task
from hostler.model.tasks import ResultStatus
from tests.support import values
from tests.support.manual import (
    MEMBER,
    cloud_with_hosts,
    driven_tasks,
    finish_task,
    get_host,
    get_server,
    quota_usage,
)
from tests.unit.conductor.leases.steps import (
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

DAY = 86_400


def test_a_lease_ends_on_time_whatever_its_locks_and_is_purged(make_cloud, any_ledger):
    cloud = cloud_with_hosts(make_cloud, any_ledger)
    lease_id = running_lease(cloud)
    cloud.ledger.write(
        lambda tx: tx.execute(schema.servers.update().values(locked_by=Locker.OWNER))
    )
    assert not cloud.read(leases.any_for_a_scheduler)
    run_due(cloud, 99)
    assert tasks_of(cloud, lease_id) == [None, None]
    run_due(cloud, 1)
    lease = get_lease(cloud, lease_id)
    assert (lease.state, lease.closed_at, lease.due_at) == (LeaseState.ENDED, cloud.now, None)
    assert [task for _, task in driven_tasks(cloud)[-2:]] == [Task.DELETING] * 2

    cloud.now += 31 * DAY
    assert "closed leases" not in Purger(cloud.conf, any_ledger).purge()
    finish_tasks(cloud, lease_id, None)
    assert (get_host(cloud, "a").claims, quota_usage(cloud)) == (0, Usage())
    assert Purger(cloud.conf, any_ledger).purge()["closed leases"] == 1


def test_a_delete_that_fails_at_the_end_is_tried_again(cloud):
    lease_id = running_lease(cloud, count=1)
    run_due(cloud, 100)
    finish_task(cloud, *servers_of(cloud, lease_id), ResultStatus.FAILED)
    run_due(cloud, 59)
    assert tasks_of(cloud, lease_id) == [None]
    run_due(cloud, 1)
    assert tasks_of(cloud, lease_id) == [Task.DELETING]


def test_a_cancelled_reservation_holds_nothing(cloud):
    reserve_lease(cloud, lease_id := submit_lease(cloud))
    cloud.operations.leases.cancel(MEMBER, lease_id)
    cancelled = get_lease(cloud, lease_id)
    assert (cancelled.state, cancelled.due_at) == (LeaseState.CANCELLED, None)
    assert (cloud.read(bookings.of_leases, [lease_id]), quota_usage(cloud)) == ([], Usage())
    cloud.now += 1
    cloud.operations.leases.cancel(MEMBER, lease_id)
    assert get_lease(cloud, lease_id) == cancelled
    with pytest.raises(NotFound):
        cloud.operations.leases.cancel(MEMBER, values.new_id())


def test_deleting_servers_shrinks_a_lease_and_then_closes_it(cloud):
    reserve_lease(cloud, lease_id := submit_lease(cloud, 3))
    first, *others = servers_of(cloud, lease_id)
    cloud.operations.servers.act(MEMBER, first.id, Operation.DESTROY)
    assert (get_lease(cloud, lease_id).count, len(cloud.read(bookings.of_leases, [lease_id]))) == (
        2,
        2,
    )
    together = [ServerEvent(server.id, Requested(Operation.DESTROY, MEMBER)) for server in others]
    cloud.ledger.write(lambda tx: cloud.operations.transitions.apply(tx, together))
    assert get_lease(cloud, lease_id).state is LeaseState.CANCELLED


@pytest.mark.parametrize("keeps_errors", [False, True])
def test_one_failed_build_fails_the_whole_lease(make_cloud, keeps_errors):
    cloud = cloud_with_hosts(make_cloud, scheduler={"max_attempts": 1})
    lease_id = start_lease(cloud, submit_lease(cloud, keeps_errors=keeps_errors))
    finish_task(cloud, servers_of(cloud, lease_id)[0], ResultStatus.FAILED, None)
    lease = get_lease(cloud, lease_id)
    assert (lease.state, lease.fault.message[:8]) == (LeaseState.FAILED, "Exceeded")
    run_due(cloud)
    finish_tasks(cloud, lease_id, None)
    assert [server.state for server in servers_of(cloud, lease_id)] == [State.ERROR] * keeps_errors
    assert quota_usage(cloud) == Usage()


def failed_by_hints(make_cloud):
    """Its first server is being abandoned, and its second deleted."""
    cloud = cloud_with_hosts(make_cloud)
    lease_id = start_lease(cloud, submit_lease(cloud, keeps_errors=True))
    finish_task(cloud, servers_of(cloud, lease_id)[0], ResultStatus.FAILED, Power.OFF)
    run_due(cloud)
    assert tasks_of(cloud, lease_id) == [Task.ABANDONING, Task.DELETING]
    return cloud, lease_id


def test_a_failed_lease_keeps_a_server_for_its_fault_once_its_guest_is_gone(make_cloud):
    cloud, lease_id = failed_by_hints(make_cloud)
    finish_tasks(cloud, lease_id, None)
    run_due(cloud, DAY)
    assert [(s.state, s.host) for s in servers_of(cloud, lease_id)] == [(State.ERROR, None)]


@pytest.mark.parametrize("stuck", [0, 1], ids=["abandoned", "deleted"])
def test_a_failed_lease_keeps_no_guest_that_it_could_not_destroy(make_cloud, stuck):
    cloud, lease_id = failed_by_hints(make_cloud)
    servers = servers_of(cloud, lease_id)
    finish_task(cloud, servers[1 - stuck], power=None)
    finish_task(cloud, servers[stuck], ResultStatus.FAILED, Power.RUNNING)
    run_due(cloud, 60)
    assert get_server(cloud, servers[stuck]).task is Task.DELETING


def test_a_failed_lease_deletes_a_server_that_was_in_error_with_its_guest(make_cloud):
    cloud = cloud_with_hosts(make_cloud, scheduler={"max_attempts": 1})
    lease_id = start_lease(cloud, submit_lease(cloud, keeps_errors=True))
    built, unbuilt = servers_of(cloud, lease_id)
    finish_task(cloud, built, power=Power.RUNNING)
    cloud.operations.servers.act(MEMBER, built.id, Operation.DESTROY)
    finish_task(cloud, get_server(cloud, built), ResultStatus.FAILED, Power.RUNNING)
    finish_task(cloud, unbuilt, ResultStatus.FAILED, None)
    run_due(cloud)
    assert tasks_of(cloud, lease_id) == [Task.DELETING, None]


def test_a_build_that_is_placed_again_leaves_the_lease_running(cloud):
    lease_id = start_lease(cloud, submit_lease(cloud, 1))
    commits = []
    cloud.ledger.watchers.append(commits.append)
    finish_task(cloud, *servers_of(cloud, lease_id), ResultStatus.FAILED, None)
    assert (get_lease(cloud, lease_id).state, tasks_of(cloud, lease_id)) == (
        "running",
        [Task.SCHEDULING],
    )
    assert [tx.changed_leases for tx in commits] == [{lease_id}]


def test_deleting_an_image_fails_only_the_leases_that_have_yet_to_be_built(cloud):
    suspended, reserved = suspended_lease(cloud), submit_lease(cloud)
    reserve_lease(cloud, reserved)
    cloud.operations.delete_image(values.IMAGE.id)
    assert "was deleted" in get_lease(cloud, reserved).fault.message
    assert [get_lease(cloud, each).state for each in (suspended, reserved)] == [
        "suspended",
        "failed",
    ]
    assert (cloud.read(bookings.of_leases, [reserved]), quota_usage(cloud).instances) == ([], 2)


def test_a_waiting_or_suspended_server_takes_no_action_but_a_delete(cloud):
    for lease_id in (submit_lease(cloud), suspended_lease(cloud)):
        for operation in (
            Operation.START,
            Operation.STOP,
            Operation.REBOOT,
            Operation.HARD_REBOOT,
            Operation.REBUILD,
        ):
            with pytest.raises(Conflict):
                cloud.operations.servers.act(MEMBER, servers_of(cloud, lease_id)[0].id, operation)


@pytest.mark.parametrize(
    ("power", "state", "whole"),
    [(Power.SUSPENDED, State.SUSPENDED, False), (Power.RUNNING, State.ERROR, True)],
)
def test_a_failed_delete_during_a_wake_leaves_the_claim_that_the_guest_needs(
    cloud, power, state, whole
):
    server = servers_of(cloud, start_lease(cloud, suspended_lease(cloud)))[0]
    cloud.operations.servers.act(MEMBER, server.id, Operation.DESTROY)
    finish_task(cloud, get_server(cloud, server), ResultStatus.FAILED, power)
    (claim,) = cloud.read(claims.of_servers, [server.id])
    assert (get_server(cloud, server).state, claim.amounts.memory_mb > 0) == (state, whole)


def test_a_failed_delete_opens_no_way_to_start_a_suspended_guest(cloud):
    server = servers_of(cloud, lease_id := suspended_lease(cloud))[0]
    cloud.operations.servers.act(MEMBER, server.id, Operation.DESTROY)
    finish_task(cloud, get_server(cloud, server), ResultStatus.FAILED, Power.SUSPENDED)
    assert (get_server(cloud, server).state, get_lease(cloud, lease_id).count) == (
        State.SUSPENDED,
        2,
    )


@pytest.mark.parametrize("ending", ["ends", "is cancelled", "is preempted"])
def test_a_large_lease_is_changed_a_few_servers_to_a_transaction(cloud, monkeypatch, ending):
    monkeypatch.setattr(lease_service, "MOST_SERVERS", 2)
    lease_id, sizes, apply = running_lease(cloud, count=3), [], cloud.operations.transitions.apply
    monkeypatch.setattr(
        cloud.operations.transitions,
        "apply",
        lambda tx, events: sizes.append(len(events)) or apply(tx, events),
    )
    if ending == "ends":
        run_due(cloud, 100)
    elif ending == "is cancelled":
        cloud.operations.leases.cancel(MEMBER, lease_id)
        run_due(cloud)
    else:
        preempt(cloud, lease_id)
    assert [size for size in sizes if size] == [2, 1]
    assert None not in tasks_of(cloud, lease_id)


@pytest.mark.parametrize("answered", [True, False])
def test_more_guests_are_told_to_go_once_the_first_answer_or_take_long(
    cloud, monkeypatch, answered
):
    monkeypatch.setattr(lease_service, "MOST_SERVERS", 2)
    monkeypatch.setattr(lease_service, "COMMANDS_A_SECOND", 2)
    lease_id = preempt(cloud, running_lease(cloud, count=3))
    assert tasks_of(cloud, lease_id) == [Task.SUSPENDING, Task.SUSPENDING, None]
    if answered:
        finish_tasks(cloud, lease_id, Power.SUSPENDED)
    else:
        run_due(cloud, 1)
    assert tasks_of(cloud, lease_id)[2] is Task.SUSPENDING
