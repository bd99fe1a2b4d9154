"""Each test plants a lease as a backup had it, and gives the hosts what has happened since."""

from functools import partial

import pytest
from msgspec.structs import replace

from hostler.ledger import claims, leases, schema
from hostler.ledger.claims import bookings
from hostler.model.allocations import Amounts, Claim
from hostler.model.guests import Power
from hostler.model.leases import Booking, Eviction, Lease, LeaseKind, LeaseState, Terms
from hostler.model.recovery import GuestDetails
from hostler.model.servers import State, Task
from tests.support import values
from tests.support.manual import create_servers, get_host, get_server, place_server
from tests.unit.conductor.repair.steps import (
    back_up,
    boot,
    move_guest,
    repair_actions,
    report_guests,
    restore_backup,
    run_repair,
)
from tests.unit.conductor.repair.test_moves import guest_is

PREEMPTIBLE = Terms(kind=LeaseKind.BEST_EFFORT, duration=1000, preemptible=True)


def change(cloud, server, **columns):
    update = schema.servers.update().where(schema.servers.c.id == server.id).values(columns)
    cloud.ledger.write(lambda tx: tx.execute(update))


def lease_for(cloud, servers, state, terms=PREEMPTIBLE, **fields):
    first, lease_id = servers[0], values.new_id()
    lease = Lease(
        id=lease_id,
        project_id=first.project_id,
        user_id=first.user_id,
        name="lease",
        reservation_id=lease_id,
        spec=first.spec,
        count=len(servers),
        terms=terms,
        created_at=cloud.now,
        state=LeaseState(state),
        updated_at=cloud.now,
        **fields,
    )
    cloud.ledger.write(lambda tx: leases.add(tx, [lease]))
    for server in servers:
        change(cloud, server, lease_id=lease_id, reservation_id=lease_id)
    return lease


def waiting(cloud, state, **fields):
    servers = [create_servers(cloud)[0] for _ in range(2)]
    for server in servers:
        change(cloud, server, task=None, task_started_at=None, task_sent_at=None)
    return lease_for(cloud, servers, state, **fields), servers


def reserved(cloud):
    terms = Terms(kind=LeaseKind.RESERVATION, start=cloud.now + 30, duration=1000)
    lease, servers = waiting(cloud, "reserved", terms=terms, due_at=terms.start)
    claimed = [Claim(server.id, "a", server.spec.flavor.amounts) for server in servers]
    booked = [Booking(lease.id, terms.start, terms.start + 1000, claim) for claim in claimed]
    cloud.ledger.write(lambda tx: bookings.add(tx, booked))
    return lease, servers


def running(cloud, state="running", **fields):
    servers = [boot(cloud, host) for host in "ab"]
    return lease_for(cloud, servers, state, ends_at=cloud.now + 50, **fields), servers


def suspended(cloud):
    servers = [boot(cloud, host) for host in "ab"]
    lease = lease_for(cloud, servers, "suspended", remaining=300)
    for server in servers:
        disk = Claim(server.id, server.host, Amounts(disk_mb=server.spec.flavor.amounts.disk_mb))
        cloud.ledger.write(lambda tx, disk=disk: claims.exchange(tx, [disk]))
        change(cloud, server, state=State.SUSPENDED)
    give(cloud, servers, "suspended", "off")
    report_guests(cloud)
    return lease, servers


def give(cloud, servers, *powers):
    for server, host, power in zip(servers, "ab", powers, strict=False):
        cloud.agents.guests[host][server.id] = GuestDetails(
            power=Power(power), generation=server.generation
        )


def restored(cloud):
    back_up(cloud)
    restore_backup(cloud)
    report_guests(cloud)


def now(cloud, lease):
    return cloud.read(leases.get_many, [lease.id])[lease.id]


def states(cloud, servers):
    return [get_server(cloud, server).state for server in servers]


def test_leases_that_have_stood_still_come_through_unchanged(any_cloud):
    cloud = any_cloud
    planted = [waiting(cloud, "queued"), reserved(cloud), suspended(cloud)]
    ids = [lease.id for lease, _ in planted]
    booked = cloud.read(bookings.of_leases, ids)
    assert repair_actions(cloud) == []
    restored(cloud)
    assert repair_actions(cloud) == ["end-hold"] * 3
    assert [now(cloud, lease) for lease, _ in planted] == [lease for lease, _ in planted]
    assert set(cloud.read(bookings.of_leases, ids)) == set(booked)
    assert states(cloud, planted[2][1]) == ["suspended"] * 2
    assert cloud.driven == []


@pytest.mark.parametrize("kind", ["queued", "reserved", "suspended"])
def test_a_lease_that_has_started_since_the_backup_runs(cloud, kind):
    plant = {"reserved": reserved, "suspended": suspended}.get(kind, lambda w: waiting(w, kind))
    lease, servers = plant(cloud)
    give(cloud, servers, "running", "running")
    restored(cloud)
    assert repair_actions(cloud) == ["adopt-guest"] * 2 + ["settle-lease"] + ["end-hold"] * 3
    end = cloud.now + {"queued": 1000, "reserved": 970, "suspended": 300}[kind]
    after = now(cloud, lease)
    assert (after.state, after.ends_at, after.due_at) == ("running", end, end)
    assert states(cloud, servers) == ["active"] * 2
    assert cloud.driven == []


def test_a_lease_that_was_suspended_since_is_not_ended_but_keeps_its_time(cloud):
    eviction = Eviction(begin_at=cloud.now + 5, done_by=cloud.now + 9, suspend=True)
    lease, servers = running(cloud, eviction=eviction, due_at=eviction.begin_at)
    give(cloud, servers, "suspended", "off")
    restored(cloud)  # which takes it past its end
    assert (now(cloud, lease).eviction, now(cloud, lease).due_at) == (None, cloud.now + 50)
    assert "settle-lease" in repair_actions(cloud)
    assert (now(cloud, lease).state, now(cloud, lease).remaining) == ("suspended", 50)
    assert get_host(cloud, "a").used.memory_mb == 0


def test_a_preemption_that_got_halfway_leaves_the_saved_guest_to_be_started(cloud):
    lease, servers = running(cloud, "vacating", remaining=40)
    for server in servers:
        change(cloud, server, task=Task.SUSPENDING)
    give(cloud, servers, "suspended", "running")
    restored(cloud)
    repair_actions(cloud)
    assert (now(cloud, lease).state, now(cloud, lease).ends_at) == ("running", cloud.now + 40)
    assert states(cloud, servers) == ["stopped", "active"]


@pytest.mark.parametrize(
    ("terms", "guests", "result"),
    [
        (PREEMPTIBLE, [], ["queued", "building", "building"]),
        (Terms(), [], ["failed", "error", "error"]),
        (Terms(), ["running"], ["running", "active", "error"]),
    ],
)
def test_a_lease_whose_builds_were_dropped(cloud, terms, guests, result):
    servers = [place_server(cloud, host) for host in "ab"]
    lease = lease_for(cloud, servers, "running", terms)
    give(cloud, servers, *guests)
    restored(cloud)
    repair_actions(cloud)
    assert [now(cloud, lease).state, *states(cloud, servers)] == result


def test_a_lease_whose_servers_were_deleted_since_has_ended(cloud):
    lease, servers = running(cloud)
    for server in servers:
        cloud.agents.guests[server.host][server.id] = GuestDetails(destroyed=True)
    restored(cloud)
    assert repair_actions(cloud)[:3] == ["mark-deleted", "mark-deleted", "settle-lease"]
    assert (now(cloud, lease).state, now(cloud, lease).count) == ("ended", 0)


def test_an_undecided_lease_is_not_refused_with_its_guests_and_a_closed_one_falls_due(cloud):
    pending, servers = waiting(cloud, "pending")
    give(cloud, servers, "running", "running")
    ended, going = running(cloud, "ended", closed_at=cloud.now)
    for server in going:
        change(cloud, server, task=Task.DELETING)
    restored(cloud)
    assert now(cloud, ended).due_at == cloud.now
    repair_actions(cloud)
    assert now(cloud, pending).state == "failed"
    assert [(s.state, s.lease_id) for s in map(partial(get_server, cloud), servers)] == [
        ("active", None)
    ] * 2


def test_no_hold_ends_while_a_waiting_server_has_a_guest(cloud):
    _, servers = waiting(cloud, "queued")
    give(cloud, servers, "running", "running")
    restored(cloud)
    cloud.agents.silent = {"a"}
    assert run_repair(cloud).steps == []
    assert get_host(cloud, "c").disabled


def test_a_suspended_guest_is_followed_to_another_host_with_only_its_disk(cloud):
    lease, (moved, _) = suspended(cloud)
    move_guest(cloud, moved, "a", "c")
    assert repair_actions(cloud) == ["adopt-guest"]
    assert (get_server(cloud, moved).state, get_host(cloud, "c").used.memory_mb) == ("suspended", 0)
    assert now(cloud, lease).state == "suspended"


def test_a_saved_guest_whose_lease_is_lost_becomes_a_stopped_server(cloud):
    back_up(cloud)
    server = boot(cloud, "a")
    cloud.agents.guests["a"][server.id] = replace(
        cloud.agents.guests["a"][server.id], power=Power.SUSPENDED
    )
    restore_backup(cloud)
    report_guests(cloud)
    assert "adopt-server" in repair_actions(cloud)
    assert get_server(cloud, server).state == "stopped"


def test_a_reservation_that_has_lost_a_booking_is_at_risk_and_holds_none(cloud):
    lease, servers = reserved(cloud)
    cloud.ledger.write(lambda tx: bookings.drop_of_servers(tx, [servers[0].id]))
    stray = Booking(values.new_id(), 0, None, Claim(values.new_id(), "a", Amounts()))
    cloud.ledger.write(lambda tx: bookings.add(tx, [stray]))
    assert repair_actions(cloud) == ["release", "release", "settle-lease"]
    assert now(cloud, lease).at_risk


@pytest.mark.parametrize("plant", [running, suspended])
def test_a_server_that_was_resized_and_then_suspended_claims_its_new_disk(cloud, plant):
    _, servers = plant(cloud)
    back_up(cloud)
    restore_backup(cloud)
    larger = values.flavor(2, 2048, root_gb=servers[0].spec.flavor.root_gb + 5)
    guest_is(cloud, servers[0], "a", larger)
    for server, host in zip(servers, "ab", strict=True):
        guests = cloud.agents.guests[host]
        guests[server.id] = replace(guests[server.id], power=Power.SUSPENDED)
    report_guests(cloud)
    assert "record-resize" in repair_actions(cloud)
    assert (states(cloud, servers), get_server(cloud, servers[0]).spec.flavor) == (
        ["suspended"] * 2,
        larger,
    )
    (claim,) = cloud.read(claims.of_servers, [servers[0].id])
    assert claim.amounts == Amounts(disk_mb=larger.amounts.disk_mb)
