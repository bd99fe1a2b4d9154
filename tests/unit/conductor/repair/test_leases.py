"""Each test plants a lease as a backup had it, and gives the hosts what has happened since."""

import pytest
from msgspec.structs import replace

from hostler.ledger import claims, leases, schema
from hostler.ledger.claims import bookings
from hostler.model.allocations import Amounts, Claim
from hostler.model.guests import Power
from hostler.model.leases import Booking, Eviction, Lease, LeaseKind, LeaseState, Terms
from hostler.model.recovery import Examined
from hostler.model.servers import State, Task
from tests.support import values

PREEMPTIBLE = Terms(kind=LeaseKind.BEST_EFFORT, duration=1000, preemptible=True)


def change(world, server, **columns):
    update = schema.servers.update().where(schema.servers.c.id == server.id).values(columns)
    world.ledger.write(lambda tx: tx.execute(update))


def lease_for(world, servers, state, terms=PREEMPTIBLE, **fields):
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
        created_at=world.now,
        state=LeaseState(state),
        updated_at=world.now,
        **fields,
    )
    world.ledger.write(lambda tx: leases.add(tx, [lease]))
    for server in servers:
        change(world, server, lease_id=lease_id, reservation_id=lease_id)
    return lease


def waiting(world, state, **fields):
    servers = [world.create()[0] for _ in range(2)]
    for server in servers:
        change(world, server, task=None, task_started_at=None, task_sent_at=None)
    return lease_for(world, servers, state, **fields), servers


def reserved(world):
    terms = Terms(kind=LeaseKind.RESERVATION, start=world.now + 30, duration=1000)
    lease, servers = waiting(world, "reserved", terms=terms, due_at=terms.start)
    claimed = [Claim(server.id, "a", server.spec.flavor.amounts) for server in servers]
    booked = [Booking(lease.id, terms.start, terms.start + 1000, claim) for claim in claimed]
    world.ledger.write(lambda tx: bookings.add(tx, booked))
    return lease, servers


def running(world, state="running", **fields):
    servers = [world.boot(host) for host in "ab"]
    return lease_for(world, servers, state, ends_at=world.now + 50, **fields), servers


def suspended(world):
    servers = [world.boot(host) for host in "ab"]
    lease = lease_for(world, servers, "suspended", remaining=300)
    for server in servers:
        disk = Claim(server.id, server.host, Amounts(disk_mb=server.spec.flavor.amounts.disk_mb))
        world.ledger.write(lambda tx, disk=disk: claims.exchange(tx, [disk]))
        change(world, server, state=State.SUSPENDED)
    give(world, servers, "suspended", "off")
    world.report()
    return lease, servers


def give(world, servers, *powers):
    for server, host, power in zip(servers, "ab", powers, strict=False):
        world.has[host][server.id] = Examined(power=Power(power), generation=server.generation)


def restored(world):
    world.back_up()
    world.restore()
    world.report()


def now(world, lease):
    return world.read(leases.get_many, [lease.id])[lease.id]


def states(world, servers):
    return [world.server(server).state for server in servers]


def test_leases_that_have_stood_still_come_through_unchanged(any_world):
    world = any_world
    planted = [waiting(world, "queued"), reserved(world), suspended(world)]
    ids = [lease.id for lease, _ in planted]
    booked = world.read(bookings.of_leases, ids)
    assert world.mended() == []
    restored(world)
    assert world.mended() == ["end-hold"] * 3
    assert [now(world, lease) for lease, _ in planted] == [lease for lease, _ in planted]
    assert set(world.read(bookings.of_leases, ids)) == set(booked)
    assert states(world, planted[2][1]) == ["suspended"] * 2
    assert world.driven == []


@pytest.mark.parametrize("kind", ["queued", "reserved", "suspended"])
def test_a_lease_that_has_started_since_the_backup_runs(world, kind):
    plant = {"reserved": reserved, "suspended": suspended}.get(kind, lambda w: waiting(w, kind))
    lease, servers = plant(world)
    give(world, servers, "running", "running")
    restored(world)
    assert world.mended() == ["adopt-guest"] * 2 + ["settle-lease"] + ["end-hold"] * 3
    end = world.now + {"queued": 1000, "reserved": 970, "suspended": 300}[kind]
    after = now(world, lease)
    assert (after.state, after.ends_at, after.due_at) == ("running", end, end)
    assert states(world, servers) == ["active"] * 2
    assert world.driven == []


def test_a_lease_that_was_suspended_since_is_not_ended_but_keeps_its_time(world):
    eviction = Eviction(begin_at=world.now + 5, done_by=world.now + 9, suspend=True)
    lease, servers = running(world, eviction=eviction, due_at=eviction.begin_at)
    give(world, servers, "suspended", "off")
    restored(world)  # which takes it past its end
    assert (now(world, lease).eviction, now(world, lease).due_at) == (None, world.now + 50)
    assert "settle-lease" in world.mended()
    assert (now(world, lease).state, now(world, lease).remaining) == ("suspended", 50)
    assert world.host("a").used.memory_mb == 0


def test_a_preemption_that_got_halfway_leaves_the_saved_guest_to_be_started(world):
    lease, servers = running(world, "vacating", remaining=40)
    for server in servers:
        change(world, server, task=Task.SUSPENDING)
    give(world, servers, "suspended", "running")
    restored(world)
    world.mended()
    assert (now(world, lease).state, now(world, lease).ends_at) == ("running", world.now + 40)
    assert states(world, servers) == ["stopped", "active"]


@pytest.mark.parametrize(
    ("terms", "guests", "outcome"),
    [
        (PREEMPTIBLE, [], ["queued", "building", "building"]),
        (Terms(), [], ["failed", "error", "error"]),
        (Terms(), ["running"], ["running", "active", "error"]),
    ],
)
def test_a_lease_whose_builds_were_dropped(world, terms, guests, outcome):
    servers = [world.place(host) for host in "ab"]
    lease = lease_for(world, servers, "running", terms)
    give(world, servers, *guests)
    restored(world)
    world.mended()
    assert [now(world, lease).state, *states(world, servers)] == outcome


def test_a_lease_whose_servers_were_deleted_since_has_ended(world):
    lease, servers = running(world)
    for server in servers:
        world.has[server.host][server.id] = Examined(destroyed=True)
    restored(world)
    assert world.mended()[:3] == ["mark-deleted", "mark-deleted", "settle-lease"]
    assert (now(world, lease).state, now(world, lease).count) == ("ended", 0)


def test_an_undecided_lease_is_not_refused_with_its_guests_and_a_closed_one_falls_due(world):
    pending, servers = waiting(world, "pending")
    give(world, servers, "running", "running")
    ended, going = running(world, "ended", closed_at=world.now)
    for server in going:
        change(world, server, task=Task.DELETING)
    restored(world)
    assert now(world, ended).due_at == world.now
    world.mended()
    assert now(world, pending).state == "failed"
    assert [(s.state, s.lease_id) for s in map(world.server, servers)] == [("active", None)] * 2


def test_no_hold_ends_while_a_waiting_server_has_a_guest(world):
    _, servers = waiting(world, "queued")
    give(world, servers, "running", "running")
    restored(world)
    world.silent = {"a"}
    assert world.repair().steps == []
    assert world.host("c").disabled


def test_a_suspended_guest_is_followed_to_another_host_with_only_its_disk(world):
    lease, (moved, _) = suspended(world)
    world.move(moved, "a", "c")
    assert world.mended() == ["adopt-guest"]
    assert (world.server(moved).state, world.host("c").used.memory_mb) == ("suspended", 0)
    assert now(world, lease).state == "suspended"


def test_a_saved_guest_whose_lease_is_lost_becomes_a_stopped_server(world):
    world.back_up()
    server = world.boot("a")
    world.has["a"][server.id] = replace(world.has["a"][server.id], power=Power.SUSPENDED)
    world.restore()
    world.report()
    assert "adopt-server" in world.mended()
    assert world.server(server).state == "stopped"


def test_a_reservation_that_has_lost_a_booking_is_at_risk_and_holds_none(world):
    lease, servers = reserved(world)
    world.ledger.write(lambda tx: bookings.drop_of_servers(tx, [servers[0].id]))
    stray = Booking(values.new_id(), 0, None, Claim(values.new_id(), "a", Amounts()))
    world.ledger.write(lambda tx: bookings.add(tx, [stray]))
    assert world.mended() == ["release", "release", "settle-lease"]
    assert now(world, lease).at_risk
