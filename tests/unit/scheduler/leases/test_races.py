"""Two schedulers plan leases on a crowded fleet, and others write before any of their commits."""

from collections import Counter
from contextlib import suppress
from functools import partial
from random import Random

import pytest
from msgspec.structs import replace

from conductor.leases import server_changes
from hostler.ledger import claims, leases, server_groups
from hostler.ledger.claims import bookings
from hostler.model.errors import Unavailable
from hostler.model.leases import LeaseState
from scheduler.leases import commit
from tests.support import values
from tests.unit.scheduler import build
from tests.unit.scheduler.leases.steps import accept_lease, get_lease, serve_leases, servers_of
from tests.unit.scheduler.steps import add_hosts, boot_servers

HOSTS, VCPUS, POOL_GB = "abcdefgh", 4, 44


class Race:
    def __init__(self, cloud, rng):
        self.cloud, self.rng = cloud, rng
        self.idle = [build.placer(cloud.ledger) for _ in range(2)]
        self.group = values.group("anti-affinity")
        cloud.ledger.write(lambda tx: server_groups.add(tx, self.group))
        self.transaction, self.leases, self.booted = cloud.ledger.transaction, [], []
        self.depth = None  # 0 while a scheduler serves, and 1 while another overtakes it

    def overtaken(self):
        if self.depth == 0 and self.rng.random() < 0.1:
            raise Unavailable("The scheduler died.")
        if self.depth == 0 and self.rng.random() < 0.7:
            self.depth = 1
            self.rng.choice([self.boot, self.boot, self.step])()
            self.depth = 0
        return self.transaction()

    def step(self):
        self.rng.choice([self.reserve, self.reserve, self.run, self.cancel])()
        if self.rng.random() < 0.9:
            self.serve()

    def serve(self):
        placer, outer = self.idle.pop(self.rng.randrange(len(self.idle))), self.depth
        self.depth = 0 if outer is None else outer
        with suppress(Unavailable):
            placer.leases.serve()
        self.depth = outer
        self.idle.append(placer)

    def size(self):
        size = values.flavor(self.rng.randint(1, 3), root_gb=self.rng.randint(1, 3))
        return {"size": size, "group_id": self.group.id if self.rng.random() < 0.15 else None}

    def boot(self):
        self.booted += boot_servers(self.cloud, self.rng.choice(self.idle), **self.size())

    def reserve(self):
        start, count = self.rng.choice([1000, 1500, 2000]), self.rng.randint(1, 3)
        self.leases.append(accept_lease(self.cloud, start, 1000, count, **self.size()))

    def run(self):
        terms = self.rng.choice(["now", "queue"]), self.rng.choice([None, 1200])
        self.leases.append(accept_lease(self.cloud, *terms, preemptible=True, **self.size()))

    def cancel(self):
        reserved = [
            each
            for each in map(partial(get_lease, self.cloud), self.leases)
            if each.state == "reserved"
        ]
        if reserved:
            closed = replace(self.rng.choice(reserved), state=LeaseState.CANCELLED, closed_at=0.0)
            self.cloud.ledger.write(lambda tx: server_changes.save(tx, [closed]))


def held_at(race, at):
    """The claims and bookings that hold at that instant, with False if only the disk stays."""
    with race.cloud.ledger.read() as db:
        every = {lease.id: lease for lease in leases.current(db, 0.0)}
        of_lease = leases.servers_of(db, every.values())
        owners = {server.id: every[id_] for id_, some in of_lease.items() for server in some}
        held = claims.of_servers(db, [*owners, *(server.id for server in race.booted)])
        booked = bookings.get_all(db)
    for claim in held:
        lease = owners.get(claim.server_id)
        if lease and lease.eviction:
            yield claim, at < lease.eviction.done_by
        elif not lease or lease.ends_at is None or at < lease.ends_at:
            yield claim, True
    for each in booked:
        if each.starts_at <= at and (each.ends_at is None or at < each.ends_at):
            yield each.claim, True


@pytest.mark.parametrize("seed", range(10))
def test_every_reservation_that_was_accepted_keeps_its_room(cloud, monkeypatch, caplog, seed):
    monkeypatch.setattr(commit, "MOST_VICTIMS", 1)
    add_hosts(cloud, *HOSTS, vcpus=VCPUS, disk_gb=POOL_GB, storage="nfs")
    race = Race(cloud, Random(seed))
    for _ in range(16):
        race.leases.append(
            accept_lease(cloud, "now", race.rng.choice([None, 1200]), preemptible=True)
        )
    serve_leases(cloud)
    monkeypatch.setattr(cloud.ledger, "transaction", race.overtaken)
    for _ in range(12):
        race.step()
    for cloud.placer in race.idle:
        serve_leases(cloud)

    assert [
        each.fault for each in map(partial(get_lease, cloud), race.leases) if each.at_risk
    ] == []
    for at in (0, 1000, 1200, 1500, 2000, 2500, 3000):
        cpus, disk_mb = Counter(), 0
        for claim, runs in held_at(race, at):
            cpus[claim.host] += claim.amounts.cpu_milli * runs
            disk_mb += claim.amounts.disk_mb
        assert (max(cpus.values()) <= VCPUS * 1000, disk_mb <= POOL_GB * 1024) == (True, True), at
    assert [each.message for each in caplog.records if each.levelname == "ERROR"] == []
    with cloud.ledger.read() as db:
        members = [each for each in race.leases if each.group_id]
        places = [booking.claim.host for booking in bookings.of_leases(db, [m.id for m in members])]
    built = [*race.booted, *(server for each in members for server in servers_of(cloud, each))]
    places += [server.host for server in built if server.group_id and server.host]
    assert len(places) == len(set(places))


@pytest.mark.parametrize("start", ["now", 1000])
def test_a_server_that_joins_while_a_lease_is_planned_counts(cloud, monkeypatch, start):
    add_hosts(cloud, "a", vcpus=64)
    group = values.group("anti-affinity")
    cloud.ledger.write(lambda tx: server_groups.add(tx, group))
    (server,) = boot_servers(cloud, cloud.placer)
    add_hosts(cloud, "b", vcpus=2)
    lease, run = accept_lease(cloud, start, 1000, group_id=group.id), commit.Commit.run
    planned = []

    def overtaken(self, start_by):
        if not planned:
            planned.extend(entry.claim.host for entry in self._cache.calendar.of_lease(lease.id))
            cloud.ledger.write(lambda tx: server_groups.set_group(tx, server.id, "a", group.id))
        return run(self, start_by)

    monkeypatch.setattr(commit.Commit, "run", overtaken)
    serve_leases(cloud)
    assert planned == ["a"]
    assert sorted(
        peer.host for peer in cloud.ledger.write(lambda tx: server_groups.places(tx, group.id))
    ) == ["a", "b"]
