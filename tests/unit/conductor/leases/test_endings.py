import pytest

from conductor.leases import service as lease_service
from conductor.lifecycle.events import Requested
from conductor.lifecycle.transitions import ServerEvent
from conductor.purge import Purger
from hostler.ledger import claims, leases, schema
from hostler.ledger.claims import bookings
from hostler.model.errors import Conflict, NotFound
from hostler.model.guests import Operation, Power, ResultStatus
from hostler.model.leases import LeaseState
from hostler.model.quotas import Usage
from hostler.model.servers import Locker, State, Task
from tests.support import values
from tests.support.conductors import MEMBER
from tests.unit.conductor.leases.bench import LeaseBench

DAY = 86_400


def test_a_lease_ends_on_time_whatever_its_locks_and_is_purged(any_ledger):
    bench = LeaseBench(any_ledger)
    lease_id = bench.running()
    bench.ledger.write(
        lambda tx: tx.execute(schema.servers.update().values(locked_by=Locker.OWNER))
    )
    assert not bench.read(leases.any_for_a_scheduler)
    bench.tend(99)
    assert bench.tasks(lease_id) == [None, None]
    bench.tend(1)
    lease = bench.lease(lease_id)
    assert (lease.state, lease.closed_at, lease.due_at) == (LeaseState.ENDED, bench.now, None)
    assert [task for _, task in bench.driven[-2:]] == [Task.DELETING] * 2

    bench.now += 31 * DAY
    assert "closed leases" not in Purger(bench.conf, any_ledger).purge()
    bench.answer(lease_id, None)
    assert (bench.host("a").claims, bench.usage()) == (0, Usage())
    assert Purger(bench.conf, any_ledger).purge()["closed leases"] == 1


def test_a_delete_that_fails_at_the_end_is_tried_again(bench):
    lease_id = bench.running(count=1)
    bench.tend(100)
    bench.finish(*bench.members(lease_id), ResultStatus.FAILED)
    bench.tend(59)
    assert bench.tasks(lease_id) == [None]
    bench.tend(1)
    assert bench.tasks(lease_id) == [Task.DELETING]


def test_a_cancelled_reservation_holds_nothing(bench):
    bench.reserve(lease_id := bench.submit())
    bench.operations.leases.cancel(MEMBER, lease_id)
    cancelled = bench.lease(lease_id)
    assert (cancelled.state, cancelled.due_at) == (LeaseState.CANCELLED, None)
    assert (bench.read(bookings.of_leases, [lease_id]), bench.usage()) == ([], Usage())
    bench.now += 1
    bench.operations.leases.cancel(MEMBER, lease_id)
    assert bench.lease(lease_id) == cancelled
    with pytest.raises(NotFound):
        bench.operations.leases.cancel(MEMBER, values.new_id())


def test_deleting_servers_shrinks_a_lease_and_then_closes_it(bench):
    bench.reserve(lease_id := bench.submit(3))
    first, *others = bench.members(lease_id)
    bench.operations.servers.act(MEMBER, first.id, Operation.DESTROY)
    assert (bench.lease(lease_id).count, len(bench.read(bookings.of_leases, [lease_id]))) == (2, 2)
    together = [ServerEvent(server.id, Requested(Operation.DESTROY, MEMBER)) for server in others]
    bench.ledger.write(lambda tx: bench.operations.transitions.apply(tx, together))
    assert bench.lease(lease_id).state is LeaseState.CANCELLED


@pytest.mark.parametrize("keeps_errors", [False, True])
def test_one_failed_build_fails_the_whole_lease(ledger, keeps_errors):
    bench = LeaseBench(ledger, scheduler={"max_attempts": 1})
    lease_id = bench.start(bench.submit(keeps_errors=keeps_errors))
    bench.finish(bench.members(lease_id)[0], ResultStatus.FAILED, None)
    lease = bench.lease(lease_id)
    assert (lease.state, lease.fault.message[:8]) == (LeaseState.FAILED, "Exceeded")
    bench.tend()
    bench.answer(lease_id, None)
    assert [server.state for server in bench.members(lease_id)] == [State.ERROR] * keeps_errors
    assert bench.usage() == Usage()


def failed_by_hints(ledger):
    """Its first server is being abandoned, and its second deleted."""
    bench = LeaseBench(ledger)
    lease_id = bench.start(bench.submit(keeps_errors=True))
    bench.finish(bench.members(lease_id)[0], ResultStatus.FAILED, Power.OFF)
    bench.tend()
    assert bench.tasks(lease_id) == [Task.ABANDONING, Task.DELETING]
    return bench, lease_id


def test_a_failed_lease_keeps_a_server_for_its_fault_once_its_guest_is_gone(ledger):
    bench, lease_id = failed_by_hints(ledger)
    bench.answer(lease_id, None)
    bench.tend(DAY)
    assert [(s.state, s.host) for s in bench.members(lease_id)] == [(State.ERROR, None)]


@pytest.mark.parametrize("stuck", [0, 1], ids=["abandoned", "deleted"])
def test_a_failed_lease_keeps_no_guest_that_it_could_not_destroy(ledger, stuck):
    bench, lease_id = failed_by_hints(ledger)
    servers = bench.members(lease_id)
    bench.finish(servers[1 - stuck], power=None)
    bench.finish(servers[stuck], ResultStatus.FAILED, Power.RUNNING)
    bench.tend(60)
    assert bench.server(servers[stuck]).task is Task.DELETING


def test_a_failed_lease_deletes_a_server_that_was_in_error_with_its_guest(ledger):
    bench = LeaseBench(ledger, scheduler={"max_attempts": 1})
    lease_id = bench.start(bench.submit(keeps_errors=True))
    built, unbuilt = bench.members(lease_id)
    bench.finish(built, power=Power.RUNNING)
    bench.operations.servers.act(MEMBER, built.id, Operation.DESTROY)
    bench.finish(bench.server(built), ResultStatus.FAILED, Power.RUNNING)
    bench.finish(unbuilt, ResultStatus.FAILED, None)
    bench.tend()
    assert bench.tasks(lease_id) == [Task.DELETING, None]


def test_a_build_that_is_placed_again_leaves_the_lease_running(bench):
    lease_id = bench.start(bench.submit(1))
    commits = []
    bench.ledger.watchers.append(commits.append)
    bench.finish(*bench.members(lease_id), ResultStatus.FAILED, None)
    assert (bench.lease(lease_id).state, bench.tasks(lease_id)) == ("running", [Task.SCHEDULING])
    assert [tx.changed_leases for tx in commits] == [{lease_id}]


def test_deleting_an_image_fails_only_the_leases_that_have_yet_to_be_built(bench):
    suspended, reserved = bench.suspended(), bench.submit()
    bench.reserve(reserved)
    bench.operations.images.delete(values.IMAGE.id)
    assert "was deleted" in bench.lease(reserved).fault.message
    assert [bench.lease(each).state for each in (suspended, reserved)] == ["suspended", "failed"]
    assert (bench.read(bookings.of_leases, [reserved]), bench.usage().instances) == ([], 2)


def test_a_waiting_or_suspended_server_takes_no_action_but_a_delete(bench):
    for lease_id in (bench.submit(), bench.suspended()):
        for verb in (
            Operation.START,
            Operation.STOP,
            Operation.REBOOT,
            Operation.HARD_REBOOT,
            Operation.REBUILD,
        ):
            with pytest.raises(Conflict):
                bench.operations.servers.act(MEMBER, bench.members(lease_id)[0].id, verb)


@pytest.mark.parametrize(
    ("power", "state", "whole"),
    [(Power.SUSPENDED, State.SUSPENDED, False), (Power.RUNNING, State.ERROR, True)],
)
def test_a_failed_delete_during_a_wake_leaves_the_claim_that_the_guest_needs(
    bench, power, state, whole
):
    server = bench.members(bench.start(bench.suspended()))[0]
    bench.operations.servers.act(MEMBER, server.id, Operation.DESTROY)
    bench.finish(bench.server(server), ResultStatus.FAILED, power)
    (claim,) = bench.read(claims.of_servers, [server.id])
    assert (bench.server(server).state, claim.amounts.memory_mb > 0) == (state, whole)


def test_a_failed_delete_opens_no_way_to_start_a_suspended_guest(bench):
    server = bench.members(lease_id := bench.suspended())[0]
    bench.operations.servers.act(MEMBER, server.id, Operation.DESTROY)
    bench.finish(bench.server(server), ResultStatus.FAILED, Power.SUSPENDED)
    assert (bench.server(server).state, bench.lease(lease_id).count) == (State.SUSPENDED, 2)


@pytest.mark.parametrize("ending", ["ends", "is cancelled", "is preempted"])
def test_a_large_lease_is_changed_a_few_servers_to_a_transaction(bench, monkeypatch, ending):
    monkeypatch.setattr(lease_service, "MOST_SERVERS", 2)
    lease_id, sizes, apply = bench.running(count=3), [], bench.operations.transitions.apply
    monkeypatch.setattr(
        bench.operations.transitions,
        "apply",
        lambda tx, happenings: sizes.append(len(happenings)) or apply(tx, happenings),
    )
    if ending == "ends":
        bench.tend(100)
    elif ending == "is cancelled":
        bench.operations.leases.cancel(MEMBER, lease_id)
        bench.tend()
    else:
        bench.preempt(lease_id)
    assert [size for size in sizes if size] == [2, 1]
    assert None not in bench.tasks(lease_id)


@pytest.mark.parametrize("answered", [True, False])
def test_more_guests_are_told_to_go_once_the_first_answer_or_take_long(
    bench, monkeypatch, answered
):
    monkeypatch.setattr(lease_service, "MOST_SERVERS", 2)
    monkeypatch.setattr(lease_service, "COMMANDS_A_SECOND", 2)
    lease_id = bench.preempt(bench.running(count=3))
    assert bench.tasks(lease_id) == [Task.SUSPENDING, Task.SUSPENDING, None]
    if answered:
        bench.answer(lease_id, Power.SUSPENDED)
    else:
        bench.tend(1)
    assert bench.tasks(lease_id)[2] is Task.SUSPENDING
