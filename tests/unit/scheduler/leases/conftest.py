import pytest
from msgspec.structs import replace

from hostler.ledger import claims, leases
from hostler.ledger.claims import bookings
from hostler.ledger.servers.states import save_states
from hostler.model.leases import Inquiry, Lease, LeaseKind, LeaseState, Terms
from tests.support import values
from tests.unit.scheduler import build


class Office:
    """A scheduler on a ledger whose clock stands still, and the little that conductors do."""

    def __init__(self, site):
        self.site, self.ledger, self.now = site, site.ledger, 0.0
        self.ledger.clock = lambda: self.now
        self.placer = build.placer(self.ledger)

    def submit(self, *terms, **fields):
        lease = self.accept(*terms, **fields)
        self.serve()
        return self.get(lease)

    def accept(self, start="now", duration=None, count=1, size=None, preemptible=False, **fields):
        kind = {"now": LeaseKind.IMMEDIATE, "queue": LeaseKind.BEST_EFFORT}.get(
            start, LeaseKind.RESERVATION
        )
        start = start if kind is LeaseKind.RESERVATION else None
        terms = Terms(kind=kind, start=start, duration=duration, preemptible=preemptible)
        terms, lease_id = replace(terms, limited=fields.pop("limited", False)), values.new_id()
        waiting = {"lease_id": lease_id, "task": None, "task_sent_at": None}
        first, *_ = self.site.servers(self.site.accept(count, size, **waiting, **fields))
        shared = ("project_id", "user_id", "name", "reservation_id", "spec", "group_id")
        lease = Lease(
            id=lease_id,
            count=count,
            terms=terms,
            created_at=self.now,
            updated_at=self.now,
            **{name: getattr(first, name) for name in shared},
        )
        self.ledger.write(lambda tx: leases.add(tx, [lease]))
        return lease

    def serve(self, at=None):
        self.now = self.now if at is None else at
        assert not all(self.placer.leases.serve().more for _ in range(100))

    def get(self, lease):
        with self.ledger.read() as db:
            return leases.get_many(db, [lease.id])[lease.id]

    def servers(self, lease):
        with self.ledger.read() as db:
            return leases.servers_of(db, [lease])[lease.id]

    def booked(self, lease):
        with self.ledger.read() as db:
            return sorted((b.claim.host, b.starts_at) for b in bookings.of_leases(db, [lease.id]))

    def end(self, lease, at=None):
        self.now = self.now if at is None else at
        held = self.servers(lease)
        with self.ledger.transaction() as tx:
            ended = replace(lease, state=LeaseState.ENDED, closed_at=tx.now)
            leases.save_progress(tx, [ended])
            bookings.drop_of_leases(tx, [lease.id])
            claims.release(tx, [(server.id, server.host) for server in held])
            save_states(tx, [replace(server, host=None) for server in held])
        self.serve()

    def estimate(self, lease):
        return self.placer.leases.inquire(Inquiry([lease.id], explain=True))[lease.id]


@pytest.fixture
def office(site):
    return Office(site)
