import itertools
from functools import partial

import pytest
from msgspec.structs import replace

from hostler.conf import defaults
from hostler.ledger import claims, hosts, leases, server_groups
from hostler.ledger.servers import leftovers
from hostler.ledger.servers.states import save_states
from hostler.model.allocations import Amounts, Claim
from hostler.model.guests import Operation, ServerCommand, ServerResult
from hostler.model.leases import EstimateRequest, Eviction, LeaseState
from hostler.model.servers import Retry, State, Task
from hostler.model.tasks import ResultStatus
from tests.support import values
from tests.unit.scheduler import build
from tests.unit.scheduler.leases.steps import (
    bookings_of,
    end_lease,
    estimate_of,
    get_lease,
    serve_leases,
    servers_of,
    submit_lease,
)
from tests.unit.scheduler.steps import add_hosts, boot_servers, hosts_of

PINNED = values.flavor(vcpus=2, extra_specs={"hw:cpu_policy": "dedicated"})
THIN = values.flavor(vcpus=16, cpu_milli=1000)


def test_a_boot_is_kept_out_of_booked_room_by_old_and_new_schedulers(cloud):
    add_hosts(cloud, "a", vcpus=2)
    boot_servers(cloud, cloud.placer)
    assert submit_lease(cloud, 1000, 60).state is LeaseState.RESERVED
    for placer in (cloud.placer, build.placer(cloud.ledger)):
        (refused,) = boot_servers(cloud, placer)
        assert "It needs 1 vCPU, and that room is booked from" in refused.fault.message


def test_a_lease_fits_before_a_reservation_only_if_it_ends_in_time(cloud):
    add_hosts(cloud, "a", vcpus=1)
    submit_lease(cloud, 100, 60)
    assert submit_lease(cloud, duration=101).state is LeaseState.REFUSED
    assert submit_lease(cloud, duration=100).state is LeaseState.RUNNING
    assert submit_lease(cloud, 160, 1).state is LeaseState.RESERVED
    assert submit_lease(cloud, 159, 1).state is LeaseState.REFUSED


def test_a_reservation_does_not_count_on_room_that_a_boot_has_just_taken(cloud):
    add_hosts(cloud, "a", vcpus=1)
    serve_leases(cloud)
    boot_servers(cloud, cloud.placer)
    assert submit_lease(cloud, 100, 60).state is LeaseState.REFUSED


def test_a_claim_that_went_by_another_way_frees_its_room_once(cloud):
    add_hosts(cloud, "a", vcpus=1)
    (server,) = servers_of(cloud, submit_lease(cloud, duration=50))
    cloud.ledger.write(lambda tx: claims.release(tx, [(server.id, "a")]))
    boot_servers(cloud, cloud.placer)
    assert submit_lease(cloud, 100, 60).state is LeaseState.REFUSED


@pytest.mark.parametrize("start", ["now", "queue", 100])
def test_a_small_share_does_not_let_a_guest_outgrow_its_host(cloud, start):
    add_hosts(cloud, "a", vcpus=2, cpu_allocation_ratio=16.0)
    lease = submit_lease(cloud, start, 60, size=THIN)
    assert lease.state is LeaseState.REFUSED
    assert "It needs 16 vCPUs, and the one host left offers 2 vCPUs" in lease.fault.message


def test_a_guest_with_a_small_share_waits_for_a_host_of_its_size(cloud):
    add_hosts(cloud, "large", vcpus=16, memory_mb=32_768)
    first = submit_lease(cloud, duration=50, count=16, size=THIN)
    assert first.state is LeaseState.RUNNING  # each claims only its share
    add_hosts(cloud, "small", vcpus=2)
    waiting = submit_lease(cloud, "queue", 60, size=THIN)
    assert (waiting.state, bookings_of(cloud, waiting)) == (LeaseState.QUEUED, [("large", 50)])
    assert "It needs 1 vCPU, and" in estimate_of(cloud, waiting).waits_for
    end_lease(cloud, first, at=50)
    assert servers_of(cloud, waiting)[0].host == "large"


def test_booked_pins_go_to_no_boot(cloud):
    inventory = values.inventory(vcpus=4).spelt_out()
    add_hosts(cloud, "a", vcpus=4, cells=inventory.cells, cpu_dedicated_set=(0, 1, 2, 3))
    pinned = {"size": PINNED, "spec": build.spec(PINNED)}
    lease = submit_lease(cloud, 100, 60, **pinned)
    boots = [boot_servers(cloud, cloud.placer, **pinned)[0] for _ in range(2)]
    assert [server.host for server in boots] == ["a", None]
    serve_leases(cloud, at=100)
    with cloud.ledger.read() as db:
        held = claims.of_servers(db, [boots[0].id, servers_of(cloud, lease)[0].id])
    assert sorted(cpu for claim in held for cpu in claim.fit.held_cpus) == [0, 1, 2, 3]


def test_a_booked_server_counts_in_its_group(cloud):
    add_hosts(cloud, "a")
    group = values.group("anti-affinity")
    cloud.ledger.write(lambda tx: server_groups.add(tx, group))
    lease = submit_lease(cloud, 100, 60, group_id=group.id)
    assert boot_servers(cloud, cloud.placer, group_id=group.id)[0].state is State.ERROR
    serve_leases(cloud, at=100)
    assert servers_of(cloud, lease)[0].host == "a"


def test_a_reservation_leaves_a_failed_host_or_is_at_risk(cloud):
    add_hosts(cloud, "a", "b", vcpus=1)
    lease = submit_lease(cloud, 100, 60)

    def force(host, down):
        cloud.ledger.write(lambda tx: hosts.set_forced_down(tx, host, down))
        serve_leases(cloud)
        return bookings_of(cloud, lease), get_lease(cloud, lease).at_risk

    assert force("a", True) == ([("b", 100)], False)
    assert force("b", True) == ([("b", 100)], True)
    assert "down or disabled" in estimate_of(cloud, lease).waits_for
    assert force("a", False) == ([("a", 100)], False)


def test_a_late_reservation_keeps_its_end_and_a_missed_one_fails(cloud):
    add_hosts(cloud, "a")
    late, missed = submit_lease(cloud, 100, 100), submit_lease(cloud, 100, 50)
    serve_leases(cloud, at=150)
    assert (get_lease(cloud, late).started_at, get_lease(cloud, late).ends_at) == (150, 200)
    assert get_lease(cloud, missed).state is LeaseState.FAILED
    assert bookings_of(cloud, missed) == []


def test_the_head_keeps_its_slot_when_the_guests_before_it_go_slowly(cloud):
    add_hosts(cloud, "a", vcpus=1)
    first, head = submit_lease(cloud, duration=100), submit_lease(cloud, "queue", 100)
    submit_lease(cloud, 200, 100)
    serve_leases(cloud, at=100.2)
    end_lease(cloud, first, at=100.5)
    assert (get_lease(cloud, head).started_at, get_lease(cloud, head).ends_at) == (100.5, 200)


@pytest.mark.parametrize(
    ("duration", "late", "starts"),
    [(100, 50, True), (100, 51, False), (200, 60, True), (200, 61, False)],
)
def test_a_late_head_loses_at_most_a_minute_and_half_its_time(cloud, duration, late, starts):
    add_hosts(cloud, "a", vcpus=1)
    first, head = submit_lease(cloud, duration=100), submit_lease(cloud, "queue", duration)
    submit_lease(cloud, 100 + duration, 100)
    end_lease(cloud, first, at=100 + late)
    assert get_lease(cloud, head).ends_at == (100 + duration if starts else None)
    assert bookings_of(cloud, head) == ([] if starts else [("a", 200 + duration)])


def test_a_head_with_no_start_in_sight_holds_others_up_for_a_while(cloud):
    add_hosts(cloud, "a", vcpus=2)
    boot_servers(cloud, cloud.placer)
    head = submit_lease(cloud, "queue", size=values.flavor(vcpus=2))
    small = submit_lease(cloud, "queue", 10)
    assert (
        "would delay the head of the queue. 1 lease is ahead" in estimate_of(cloud, small).waits_for
    )
    assert "It needs 2 vCPUs" in estimate_of(cloud, head).waits_for
    serve_leases(cloud, at=get_lease(cloud, head).due_at)
    assert (cloud.now, get_lease(cloud, small).state) == (3600, LeaseState.RUNNING)


def test_each_waiting_lease_has_a_place_and_an_expected_start(cloud):
    add_hosts(cloud, "a", vcpus=1)
    submit_lease(cloud, duration=100)
    line = [submit_lease(cloud, "queue", duration) for duration in (50, None, 10)]
    seen = [(p.position, p.expected_start, p.firm) for p in map(partial(estimate_of, cloud), line)]
    assert seen == [(1, 100, True), (2, 150, False), (3, None, False)]


def test_a_victim_is_spared_when_its_room_is_no_longer_needed(cloud):
    add_hosts(cloud, "a", vcpus=1)
    victim = submit_lease(cloud, preemptible=True)
    first, second = submit_lease(cloud, 1000, 100), submit_lease(cloud, 2000, 100)
    assert (
        get_lease(cloud, victim).eviction.done_by,
        get_lease(cloud, victim).eviction.suspend,
    ) == (
        1000,
        True,
    )
    end_lease(cloud, first)
    assert get_lease(cloud, victim).eviction.done_by == 2000
    end_lease(cloud, second)
    assert get_lease(cloud, victim).eviction is None


def _victim_of_a_slot(cloud):
    """The head books the room that a reservation has cleared, and that is then cancelled."""
    add_hosts(cloud, "a", vcpus=1)
    victim, reservation = submit_lease(cloud, preemptible=True), submit_lease(cloud, 1000, 100)
    head = submit_lease(cloud, "queue", 5000)
    end_lease(cloud, reservation)
    return victim, head


def test_a_preemption_is_only_put_off_while_the_head_has_been_promised_its_room(cloud):
    victim, head = _victim_of_a_slot(cloud)
    promise = estimate_of(cloud, head)
    assert (promise.expected_start, promise.firm) == (1100, True)
    assert get_lease(cloud, victim).eviction.done_by == 1100


@pytest.mark.parametrize("behind", [0, 1])
def test_it_is_called_off_when_that_head_is_cancelled(cloud, behind):
    victim, head = _victim_of_a_slot(cloud)
    for _ in range(behind):
        submit_lease(cloud, "queue", 50)
    end_lease(cloud, head)
    assert get_lease(cloud, victim).eviction is None


@pytest.mark.parametrize("behind", [0, 1])
def test_it_is_called_off_when_that_head_starts_elsewhere(cloud, behind):
    victim, head = _victim_of_a_slot(cloud)
    for _ in range(behind):
        submit_lease(cloud, "queue", 50)
    add_hosts(cloud, "b", vcpus=1)
    serve_leases(cloud)
    assert get_lease(cloud, head).state is LeaseState.RUNNING
    assert get_lease(cloud, victim).eviction is None


def test_it_is_called_off_when_its_reservation_starts_elsewhere(cloud):
    add_hosts(cloud, "a", vcpus=1)
    victim, reservation = submit_lease(cloud, preemptible=True), submit_lease(cloud, 1000, 100)
    add_hosts(cloud, "b", vcpus=1)
    serve_leases(cloud, at=1000)
    assert get_lease(cloud, reservation).state is LeaseState.RUNNING
    assert get_lease(cloud, victim).eviction is None


@pytest.mark.parametrize(("preemption", "state"), [("suspend", "refused"), ("requeue", "reserved")])
def test_only_a_requeue_takes_a_victims_disk(cloud, preemption, state):
    add_hosts(cloud, "a", disk_gb=1)
    cloud.placer = build.placer(cloud.ledger, defaults(leases={"preemption": preemption}))
    victim = submit_lease(cloud, preemptible=True)
    assert submit_lease(cloud, 1000, 100).state == state
    assert bool((eviction := get_lease(cloud, victim).eviction) and eviction.requeue) is (
        preemption == "requeue"
    )


def test_a_lease_is_no_victim_if_its_disk_would_stay_in_room_that_is_booked(cloud):
    add_hosts(cloud, "a", vcpus=1, disk_gb=2)
    victim = submit_lease(cloud, duration=2000, preemptible=True)
    assert (
        submit_lease(cloud, 3000, 100, size=values.flavor(root_gb=2)).state is LeaseState.RESERVED
    )
    assert submit_lease(cloud, 1000, 100).state is LeaseState.REFUSED
    assert get_lease(cloud, victim).eviction is None


def test_a_failed_build_is_placed_again_within_its_lease(cloud):
    add_hosts(cloud, "a", "b", vcpus=1)
    submit_lease(cloud, 100, 60, count=2)
    (server,) = servers_of(cloud, submit_lease(cloud, duration=100))
    retry = Retry(failed_hosts=("a",), named_hosts=(), last_failure="It failed.")
    with cloud.ledger.transaction() as tx:
        claims.release(tx, [(server.id, "a")])
        save_states(tx, [replace(server, task=Task.SCHEDULING, host=None, retry=retry)])
    assert cloud.placer.place([[server.id]]) == [[server.id]]
    assert hosts_of(cloud, [server.id]) == ["b"]


@pytest.mark.parametrize("size", [PINNED, values.flavor(extra_specs={"resources:CUSTOM_GPU": "2"})])
def test_a_guest_with_pins_or_devices_is_shut_down_and_wakes_on_the_same(cloud, size):
    cells = values.inventory(vcpus=4).spelt_out().cells
    cpus = {"cells": cells, "cpu_shared_set": (0, 1), "cpu_dedicated_set": (2, 3)}
    add_hosts(cloud, "a", vcpus=4, resources=(("CUSTOM_GPU", 2),), **cpus)
    wanted = {"size": size, "spec": build.spec(size)}
    victim = submit_lease(cloud, preemptible=True, **wanted)
    reservation = submit_lease(cloud, 1000, 100, **wanted)
    assert get_lease(cloud, victim).eviction == Eviction(begin_at=938, done_by=1000, suspend=False)

    (server,) = servers_of(cloud, victim)
    with cloud.ledger.transaction() as tx:
        held = claims.of_servers(tx, [server.id])
        claims.shrink(tx, [Claim(server.id, "a", Amounts(disk_mb=1024))])
        save_states(tx, [replace(server, state=State.SUSPENDED, task=None)])
        leases.save_progress(tx, [replace(victim, state=LeaseState.SUSPENDED)])
    serve_leases(cloud, at=1000)
    assert [get_lease(cloud, each).state for each in (victim, reservation)] == [
        "suspended",
        "running",
    ]
    end_lease(cloud, reservation, at=1100)
    with cloud.ledger.read() as db:
        assert claims.of_servers(db, [server.id]) == held


def leave_an_old_copy(cloud, server, host):
    removal = ServerCommand(
        host=host, server_id=server.id, generation=1, operation=Operation.DISCARD, request_id="r"
    )
    cloud.ledger.write(lambda tx: leftovers.add(tx, [removal]))
    return ServerResult(
        host=host, server_id=server.id, generation=1, status=ResultStatus.DONE, power=None
    )


def test_a_requeued_lease_waits_until_an_old_copy_of_its_server_is_gone(cloud):
    add_hosts(cloud, "a", vcpus=1)
    first = submit_lease(cloud)
    lease, other = submit_lease(cloud, "queue"), submit_lease(cloud, "queue")
    cloud.ledger.write(lambda tx: leases.save_progress(tx, [replace(lease, preemptions=1)]))
    removed = leave_an_old_copy(cloud, servers_of(cloud, lease)[0], "a")
    end_lease(cloud, first, at=1000)
    assert get_lease(cloud, lease).state is LeaseState.QUEUED
    assert get_lease(cloud, other).state is LeaseState.RUNNING  # though it asks for the same
    end_lease(cloud, get_lease(cloud, other))
    assert "no old copy of it" in estimate_of(cloud, lease).waits_for

    cloud.ledger.write(lambda tx: leftovers.settle(tx, [removed]))
    serve_leases(cloud)
    assert servers_of(cloud, lease)[0].host == "a"


def test_a_failed_build_is_not_placed_again_beside_an_old_copy(cloud):
    add_hosts(cloud, "a", vcpus=1)
    (server,) = servers_of(cloud, submit_lease(cloud))
    add_hosts(cloud, "b", vcpus=8)
    add_hosts(cloud, "c", vcpus=1)
    leave_an_old_copy(cloud, server, "b")
    retry = Retry(failed_hosts=("a",), named_hosts=(), last_failure="It failed.")
    with cloud.ledger.transaction() as tx:
        claims.release(tx, [(server.id, "a")])
        save_states(tx, [replace(server, task=Task.SCHEDULING, host=None, retry=retry)])
    cloud.placer.place([[server.id]])
    assert hosts_of(cloud, [server.id]) == ["c"]


def test_a_suspended_lease_waits_until_the_delete_of_one_of_its_servers_has_ended(cloud):
    add_hosts(cloud, "a", vcpus=2)
    lease = submit_lease(cloud, count=2, preemptible=True)
    kept, doomed = (replace(s, state=State.SUSPENDED, task=None) for s in servers_of(cloud, lease))
    with cloud.ledger.transaction() as tx:
        claims.shrink(tx, [Claim(s.id, "a", Amounts(disk_mb=1024)) for s in (kept, doomed)])
        save_states(tx, [kept, replace(doomed, task=Task.DELETING)])
        leases.save_progress(tx, [replace(lease, state=LeaseState.SUSPENDED, count=1)])
    serve_leases(cloud)
    assert get_lease(cloud, lease).state is LeaseState.SUSPENDED

    cloud.ledger.write(lambda tx: claims.release(tx, [(doomed.id, "a")]))
    serve_leases(cloud)
    assert get_lease(cloud, lease).state is LeaseState.RUNNING


def test_a_head_that_a_preempted_lease_displaces_is_not_due_for_ever(cloud):
    add_hosts(cloud, "a", vcpus=3)
    boot_servers(cloud, cloud.placer)
    older = submit_lease(cloud, preemptible=True)
    cloud.now = 1
    head = submit_lease(cloud, "queue", size=values.flavor(vcpus=3))
    submit_lease(cloud, "queue", 10)
    assert get_lease(cloud, head).due_at == 3601
    (server,) = servers_of(cloud, older)
    with cloud.ledger.transaction() as tx:
        leases.save_progress(tx, [replace(older, state=LeaseState.QUEUED)])
        claims.release(tx, [(server.id, "a")])
        save_states(tx, [replace(server, host=None, task=None)])
    assert [boot_servers(cloud, cloud.placer)[0].host for _ in range(2)] == ["a", "a"]
    serve_leases(cloud, at=3601)
    assert get_lease(cloud, head).due_at is None


def test_a_victim_still_goes_if_the_head_has_booked_its_room_meanwhile(cloud):
    add_hosts(cloud, "a", vcpus=1)
    victim, reservation = submit_lease(cloud, preemptible=True), submit_lease(cloud, 1000, 100)
    head = submit_lease(cloud, "queue", 50)
    end_lease(cloud, reservation)
    assert bookings_of(cloud, head) == [("a", 1100)]
    assert get_lease(cloud, victim).eviction.done_by == 1100


def test_a_reservation_leaves_a_host_that_is_removed(cloud):
    add_hosts(cloud, "a", "b", vcpus=1)
    lease = submit_lease(cloud, 100, 60)
    cloud.ledger.write(lambda tx: hosts.delete(tx, "a"))
    serve_leases(cloud)
    assert bookings_of(cloud, lease) == [("b", 100)]
    cloud.ledger.write(lambda tx: hosts.delete(tx, "b"))
    serve_leases(cloud, at=100)
    assert get_lease(cloud, lease).at_risk


def test_a_suspended_lease_says_that_its_host_is_down(cloud):
    add_hosts(cloud, "a")
    lease = submit_lease(cloud, preemptible=True)
    (server,) = servers_of(cloud, lease)
    with cloud.ledger.transaction() as tx:
        claims.shrink(tx, [Claim(server.id, "a", Amounts(disk_mb=1024))])
        leases.save_progress(tx, [replace(lease, state=LeaseState.SUSPENDED)])
        hosts.set_forced_down(tx, "a", True)
    serve_leases(cloud)
    assert "a host that keeps its disk and is down" in estimate_of(cloud, lease).waits_for


def test_a_flood_of_inquiries_is_held_to_its_allowance(cloud):
    add_hosts(cloud, "a", vcpus=1)
    submit_lease(cloud, duration=100)
    _, second = submit_lease(cloud, "queue", 10), submit_lease(cloud, "queue", 10)
    ticks = itertools.count()
    service = build.placer(cloud.ledger, timer=lambda: next(ticks) / 50).leases
    answers = [service.inquire(EstimateRequest([second.id], optional=True)) for _ in range(40)]
    assert answers[0][second.id].expected_start == 110
    assert answers[-1] == {}
    assert service.inquire(EstimateRequest([second.id]))[second.id].position == 2
