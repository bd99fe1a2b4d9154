import itertools

import pytest
from msgspec.structs import replace

from hostler.conf import defaults
from hostler.ledger import claims, hosts, leases, server_groups
from hostler.ledger.servers import leftovers
from hostler.ledger.servers.states import save_states
from hostler.model.allocations import Amounts, Claim
from hostler.model.guests import Operation, ResultStatus, ServerCommand, ServerResult
from hostler.model.leases import Eviction, Inquiry, LeaseState
from hostler.model.servers import Retry, State, Task
from tests.support import values
from tests.unit.scheduler import build

PINNED = values.flavor(vcpus=2, extra_specs={"hw:cpu_policy": "dedicated"})
THIN = values.flavor(vcpus=16, cpu_milli=1000)


def test_a_boot_is_kept_out_of_booked_room_by_old_and_new_schedulers(site, office):
    site.add_hosts("a", vcpus=2)
    site.boot(office.placer)
    assert office.submit(1000, 60).state is LeaseState.RESERVED
    for placer in (office.placer, build.placer(site.ledger)):
        (refused,) = site.boot(placer)
        assert "It needs 1 vCPU, and that room is booked from" in refused.fault.message


def test_a_lease_fits_before_a_reservation_only_if_it_ends_in_time(site, office):
    site.add_hosts("a", vcpus=1)
    office.submit(100, 60)
    assert office.submit(duration=101).state is LeaseState.REFUSED
    assert office.submit(duration=100).state is LeaseState.RUNNING
    assert office.submit(160, 1).state is LeaseState.RESERVED
    assert office.submit(159, 1).state is LeaseState.REFUSED


def test_a_reservation_does_not_count_on_room_that_a_boot_has_just_taken(site, office):
    site.add_hosts("a", vcpus=1)
    office.serve()
    site.boot(office.placer)
    assert office.submit(100, 60).state is LeaseState.REFUSED


def test_a_claim_that_went_by_another_way_frees_its_room_once(site, office):
    site.add_hosts("a", vcpus=1)
    (server,) = office.servers(office.submit(duration=50))
    site.ledger.write(lambda tx: claims.release(tx, [(server.id, "a")]))
    site.boot(office.placer)
    assert office.submit(100, 60).state is LeaseState.REFUSED


@pytest.mark.parametrize("start", ["now", "queue", 100])
def test_a_small_share_does_not_let_a_guest_outgrow_its_host(site, office, start):
    site.add_hosts("a", vcpus=2, cpu_allocation_ratio=16.0)
    lease = office.submit(start, 60, size=THIN)
    assert lease.state is LeaseState.REFUSED
    assert "It needs 16 vCPUs, and the one host left offers 2 vCPUs" in lease.fault.message


def test_a_guest_with_a_small_share_waits_for_a_host_of_its_size(site, office):
    site.add_hosts("large", vcpus=16, memory_mb=32_768)
    first = office.submit(duration=50, count=16, size=THIN)
    assert first.state is LeaseState.RUNNING  # each claims only its share
    site.add_hosts("small", vcpus=2)
    waiting = office.submit("queue", 60, size=THIN)
    assert (waiting.state, office.booked(waiting)) == (LeaseState.QUEUED, [("large", 50)])
    assert "It needs 1 vCPU, and" in office.estimate(waiting).waits_for
    office.end(first, at=50)
    assert office.servers(waiting)[0].host == "large"


def test_booked_pins_go_to_no_boot(site, office):
    inventory = values.inventory(vcpus=4).spelt_out()
    site.add_hosts("a", vcpus=4, cells=inventory.cells, cpu_dedicated_set=(0, 1, 2, 3))
    pinned = {"size": PINNED, "spec": build.spec(PINNED)}
    lease = office.submit(100, 60, **pinned)
    boots = [site.boot(office.placer, **pinned)[0] for _ in range(2)]
    assert [server.host for server in boots] == ["a", None]
    office.serve(at=100)
    with site.ledger.read() as db:
        held = claims.of_servers(db, [boots[0].id, office.servers(lease)[0].id])
    assert sorted(cpu for claim in held for cpu in claim.fit.held_cpus) == [0, 1, 2, 3]


def test_a_booked_server_counts_in_its_group(site, office):
    site.add_hosts("a")
    group = values.group("anti-affinity")
    site.ledger.write(lambda tx: server_groups.add(tx, group))
    lease = office.submit(100, 60, group_id=group.id)
    assert site.boot(office.placer, group_id=group.id)[0].state is State.ERROR
    office.serve(at=100)
    assert office.servers(lease)[0].host == "a"


def test_a_reservation_leaves_a_failed_host_or_is_at_risk(site, office):
    site.add_hosts("a", "b", vcpus=1)
    lease = office.submit(100, 60)

    def force(host, down):
        site.ledger.write(lambda tx: hosts.set_forced_down(tx, host, down))
        office.serve()
        return office.booked(lease), office.get(lease).at_risk

    assert force("a", True) == ([("b", 100)], False)
    assert force("b", True) == ([("b", 100)], True)
    assert "down or disabled" in office.estimate(lease).waits_for
    assert force("a", False) == ([("a", 100)], False)


def test_a_late_reservation_keeps_its_end_and_a_missed_one_fails(site, office):
    site.add_hosts("a")
    late, missed = office.submit(100, 100), office.submit(100, 50)
    office.serve(at=150)
    assert (office.get(late).started_at, office.get(late).ends_at) == (150, 200)
    assert office.get(missed).state is LeaseState.FAILED
    assert office.booked(missed) == []


def test_the_head_keeps_its_slot_when_the_guests_before_it_go_slowly(site, office):
    site.add_hosts("a", vcpus=1)
    first, head = office.submit(duration=100), office.submit("queue", 100)
    office.submit(200, 100)
    office.serve(at=100.2)
    office.end(first, at=100.5)
    assert (office.get(head).started_at, office.get(head).ends_at) == (100.5, 200)


@pytest.mark.parametrize(
    ("duration", "late", "starts"),
    [(100, 50, True), (100, 51, False), (200, 60, True), (200, 61, False)],
)
def test_a_late_head_loses_at_most_a_minute_and_half_its_time(site, office, duration, late, starts):
    site.add_hosts("a", vcpus=1)
    first, head = office.submit(duration=100), office.submit("queue", duration)
    office.submit(100 + duration, 100)
    office.end(first, at=100 + late)
    assert office.get(head).ends_at == (100 + duration if starts else None)
    assert office.booked(head) == ([] if starts else [("a", 200 + duration)])


def test_a_head_with_no_start_in_sight_holds_others_up_for_a_while(site, office):
    site.add_hosts("a", vcpus=2)
    site.boot(office.placer)
    head = office.submit("queue", size=values.flavor(vcpus=2))
    small = office.submit("queue", 10)
    assert "would delay the head of the queue. 1 lease is ahead" in office.estimate(small).waits_for
    assert "It needs 2 vCPUs" in office.estimate(head).waits_for
    office.serve(at=office.get(head).due_at)
    assert (office.now, office.get(small).state) == (3600, LeaseState.RUNNING)


def test_each_waiting_lease_has_a_place_and_an_expected_start(site, office):
    site.add_hosts("a", vcpus=1)
    office.submit(duration=100)
    line = [office.submit("queue", duration) for duration in (50, None, 10)]
    seen = [(p.position, p.expected_start, p.firm) for p in map(office.estimate, line)]
    assert seen == [(1, 100, True), (2, 150, False), (3, None, False)]


def test_a_victim_is_spared_when_its_room_is_no_longer_needed(site, office):
    site.add_hosts("a", vcpus=1)
    victim = office.submit(preemptible=True)
    first, second = office.submit(1000, 100), office.submit(2000, 100)
    assert (office.get(victim).eviction.done_by, office.get(victim).eviction.suspend) == (
        1000,
        True,
    )
    office.end(first)
    assert office.get(victim).eviction.done_by == 2000
    office.end(second)
    assert office.get(victim).eviction is None


@pytest.mark.parametrize(("preemption", "state"), [("suspend", "refused"), ("requeue", "reserved")])
def test_only_a_requeue_takes_a_victims_disk(site, office, preemption, state):
    site.add_hosts("a", disk_gb=1)
    office.placer = build.placer(site.ledger, defaults(leases={"preemption": preemption}))
    victim = office.submit(preemptible=True)
    assert office.submit(1000, 100).state == state
    assert bool((eviction := office.get(victim).eviction) and eviction.requeue) is (
        preemption == "requeue"
    )


def test_a_lease_is_no_victim_if_its_disk_would_stay_in_room_that_is_booked(site, office):
    site.add_hosts("a", vcpus=1, disk_gb=2)
    victim = office.submit(duration=2000, preemptible=True)
    assert office.submit(3000, 100, size=values.flavor(root_gb=2)).state is LeaseState.RESERVED
    assert office.submit(1000, 100).state is LeaseState.REFUSED
    assert office.get(victim).eviction is None


def test_a_failed_build_is_placed_again_within_its_lease(site, office):
    site.add_hosts("a", "b", vcpus=1)
    office.submit(100, 60, count=2)
    (server,) = office.servers(office.submit(duration=100))
    retry = Retry(failed_hosts=("a",), named_hosts=(), last_failure="It failed.")
    with site.ledger.transaction() as tx:
        claims.release(tx, [(server.id, "a")])
        save_states(tx, [replace(server, task=Task.SCHEDULING, host=None, retry=retry)])
    assert office.placer.place([[server.id]]) == [[server.id]]
    assert site.hosts_of([server.id]) == ["b"]


@pytest.mark.parametrize("size", [PINNED, values.flavor(extra_specs={"resources:CUSTOM_GPU": "2"})])
def test_a_guest_with_pins_or_devices_is_shut_down_and_wakes_on_the_same(site, office, size):
    cells = values.inventory(vcpus=4).spelt_out().cells
    cpus = {"cells": cells, "cpu_shared_set": (0, 1), "cpu_dedicated_set": (2, 3)}
    site.add_hosts("a", vcpus=4, resources=(("CUSTOM_GPU", 2),), **cpus)
    wanted = {"size": size, "spec": build.spec(size)}
    victim = office.submit(preemptible=True, **wanted)
    reservation = office.submit(1000, 100, **wanted)
    assert office.get(victim).eviction == Eviction(begin_at=938, done_by=1000, suspend=False)

    (server,) = office.servers(victim)
    with site.ledger.transaction() as tx:
        held = claims.of_servers(tx, [server.id])
        claims.shrink(tx, [Claim(server.id, "a", Amounts(disk_mb=1024))])
        save_states(tx, [replace(server, state=State.SUSPENDED, task=None)])
        leases.save_progress(tx, [replace(victim, state=LeaseState.SUSPENDED)])
    office.serve(at=1000)
    assert [office.get(each).state for each in (victim, reservation)] == ["suspended", "running"]
    office.end(reservation, at=1100)
    with site.ledger.read() as db:
        assert claims.of_servers(db, [server.id]) == held


def leave_an_old_copy(site, server, host):
    removal = ServerCommand(
        host=host, server_id=server.id, generation=1, operation=Operation.DISCARD, request_id="r"
    )
    site.ledger.write(lambda tx: leftovers.add(tx, [removal]))
    return ServerResult(
        host=host, server_id=server.id, generation=1, status=ResultStatus.DONE, power=None
    )


def test_a_requeued_lease_waits_until_an_old_copy_of_its_server_is_gone(site, office):
    site.add_hosts("a", vcpus=1)
    first = office.submit()
    lease, other = office.submit("queue"), office.submit("queue")
    site.ledger.write(lambda tx: leases.save_progress(tx, [replace(lease, preemptions=1)]))
    removed = leave_an_old_copy(site, office.servers(lease)[0], "a")
    office.end(first, at=1000)
    assert office.get(lease).state is LeaseState.QUEUED
    assert office.get(other).state is LeaseState.RUNNING  # though it asks for the same
    office.end(office.get(other))
    assert "no old copy of it" in office.estimate(lease).waits_for

    site.ledger.write(lambda tx: leftovers.settle(tx, [removed]))
    office.serve()
    assert office.servers(lease)[0].host == "a"


def test_a_failed_build_is_not_placed_again_beside_an_old_copy(site, office):
    site.add_hosts("a", vcpus=1)
    (server,) = office.servers(office.submit())
    site.add_hosts("b", vcpus=8)
    site.add_hosts("c", vcpus=1)
    leave_an_old_copy(site, server, "b")
    retry = Retry(failed_hosts=("a",), named_hosts=(), last_failure="It failed.")
    with site.ledger.transaction() as tx:
        claims.release(tx, [(server.id, "a")])
        save_states(tx, [replace(server, task=Task.SCHEDULING, host=None, retry=retry)])
    office.placer.place([[server.id]])
    assert site.hosts_of([server.id]) == ["c"]


def test_a_suspended_lease_waits_until_the_delete_of_one_of_its_servers_has_ended(site, office):
    site.add_hosts("a", vcpus=2)
    lease = office.submit(count=2, preemptible=True)
    kept, doomed = (replace(s, state=State.SUSPENDED, task=None) for s in office.servers(lease))
    with site.ledger.transaction() as tx:
        claims.shrink(tx, [Claim(s.id, "a", Amounts(disk_mb=1024)) for s in (kept, doomed)])
        save_states(tx, [kept, replace(doomed, task=Task.DELETING)])
        leases.save_progress(tx, [replace(lease, state=LeaseState.SUSPENDED, count=1)])
    office.serve()
    assert office.get(lease).state is LeaseState.SUSPENDED

    site.ledger.write(lambda tx: claims.release(tx, [(doomed.id, "a")]))
    office.serve()
    assert office.get(lease).state is LeaseState.RUNNING


def test_a_head_that_a_preempted_lease_displaces_is_not_due_for_ever(site, office):
    site.add_hosts("a", vcpus=3)
    site.boot(office.placer)
    older = office.submit(preemptible=True)
    office.now = 1
    head = office.submit("queue", size=values.flavor(vcpus=3))
    office.submit("queue", 10)
    assert office.get(head).due_at == 3601
    (server,) = office.servers(older)
    with site.ledger.transaction() as tx:
        leases.save_progress(tx, [replace(older, state=LeaseState.QUEUED)])
        claims.release(tx, [(server.id, "a")])
        save_states(tx, [replace(server, host=None, task=None)])
    assert [site.boot(office.placer)[0].host for _ in range(2)] == ["a", "a"]
    office.serve(at=3601)
    assert office.get(head).due_at is None


def test_a_victim_still_goes_if_the_head_has_booked_its_room_meanwhile(site, office):
    site.add_hosts("a", vcpus=1)
    victim, reservation = office.submit(preemptible=True), office.submit(1000, 100)
    head = office.submit("queue", 50)
    office.end(reservation)
    assert office.booked(head) == [("a", 1100)]
    assert office.get(victim).eviction.done_by == 1100


def test_a_reservation_leaves_a_host_that_is_removed(site, office):
    site.add_hosts("a", "b", vcpus=1)
    lease = office.submit(100, 60)
    site.ledger.write(lambda tx: hosts.delete(tx, "a"))
    office.serve()
    assert office.booked(lease) == [("b", 100)]
    site.ledger.write(lambda tx: hosts.delete(tx, "b"))
    office.serve(at=100)
    assert office.get(lease).at_risk


def test_a_suspended_lease_says_that_its_host_is_down(site, office):
    site.add_hosts("a")
    lease = office.submit(preemptible=True)
    (server,) = office.servers(lease)
    with site.ledger.transaction() as tx:
        claims.shrink(tx, [Claim(server.id, "a", Amounts(disk_mb=1024))])
        leases.save_progress(tx, [replace(lease, state=LeaseState.SUSPENDED)])
        hosts.set_forced_down(tx, "a", True)
    office.serve()
    assert "a host that keeps its disk and is down" in office.estimate(lease).waits_for


def test_a_flood_of_inquiries_is_held_to_its_allowance(site, office):
    site.add_hosts("a", vcpus=1)
    office.submit(duration=100)
    _, second = office.submit("queue", 10), office.submit("queue", 10)
    ticks = itertools.count()
    desk = build.placer(site.ledger, timer=lambda: next(ticks) / 50).leases
    answers = [desk.inquire(Inquiry([second.id], optional=True)) for _ in range(40)]
    assert answers[0][second.id].expected_start == 110
    assert answers[-1] == {}
    assert desk.inquire(Inquiry([second.id]))[second.id].position == 2
