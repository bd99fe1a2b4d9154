"""Two schedulers plan leases on a crowded fleet, and others write before any of their commits."""

from collections import Counter
from contextlib import suppress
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

HOSTS, VCPUS, POOL_GB = "abcdefgh", 4, 44


class Race:
    def __init__(self, office, rng):
        self.office, self.site, self.rng = office, office.site, rng
        self.idle = [build.placer(office.ledger) for _ in range(2)]
        self.group = values.group("anti-affinity")
        office.ledger.write(lambda tx: server_groups.add(tx, self.group))
        self.transaction, self.leases, self.booted = office.ledger.transaction, [], []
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
        self.booted += self.site.boot(self.rng.choice(self.idle), **self.size())

    def reserve(self):
        start, count = self.rng.choice([1000, 1500, 2000]), self.rng.randint(1, 3)
        self.leases.append(self.office.accept(start, 1000, count, **self.size()))

    def run(self):
        terms = self.rng.choice(["now", "queue"]), self.rng.choice([None, 1200])
        self.leases.append(self.office.accept(*terms, preemptible=True, **self.size()))

    def cancel(self):
        reserved = [each for each in map(self.office.get, self.leases) if each.state == "reserved"]
        if reserved:
            closed = replace(self.rng.choice(reserved), state=LeaseState.CANCELLED, closed_at=0.0)
            self.office.ledger.write(lambda tx: server_changes.save(tx, [closed]))


def held_at(race, at):
    """The claims and bookings that hold at that instant, with False if only the disk stays."""
    with race.site.ledger.read() as db:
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
def test_every_reservation_that_was_accepted_keeps_its_room(
    site, office, monkeypatch, caplog, seed
):
    monkeypatch.setattr(commit, "MOST_VICTIMS", 1)
    site.add_hosts(*HOSTS, vcpus=VCPUS, disk_gb=POOL_GB, storage="nfs")
    race = Race(office, Random(seed))
    for _ in range(16):
        race.leases.append(office.accept("now", race.rng.choice([None, 1200]), preemptible=True))
    office.serve()
    monkeypatch.setattr(site.ledger, "transaction", race.overtaken)
    for _ in range(12):
        race.step()
    for office.placer in race.idle:
        office.serve()

    assert [each.fault for each in map(office.get, race.leases) if each.at_risk] == []
    for at in (0, 1000, 1200, 1500, 2000, 2500, 3000):
        cpus, disk_mb = Counter(), 0
        for claim, runs in held_at(race, at):
            cpus[claim.host] += claim.amounts.cpu_milli * runs
            disk_mb += claim.amounts.disk_mb
        assert (max(cpus.values()) <= VCPUS * 1000, disk_mb <= POOL_GB * 1024) == (True, True), at
    assert [each.message for each in caplog.records if each.levelname == "ERROR"] == []
    with site.ledger.read() as db:
        members = [each for each in race.leases if each.group_id]
        places = [booking.claim.host for booking in bookings.of_leases(db, [m.id for m in members])]
    built = [*race.booted, *(server for each in members for server in office.servers(each))]
    places += [server.host for server in built if server.group_id and server.host]
    assert len(places) == len(set(places))
