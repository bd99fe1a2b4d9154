"""The little that conductors do for leases, played by hand."""

from msgspec.structs import replace

from hostler.ledger import claims, leases
from hostler.ledger.claims import bookings
from hostler.ledger.servers.states import save_states
from hostler.model.leases import EstimateRequest, Lease, LeaseKind, LeaseState, Terms
from tests.support import values
from tests.unit.scheduler.steps import accept_servers, get_servers


def submit_lease(cloud, *terms, **fields):
    lease = accept_lease(cloud, *terms, **fields)
    serve_leases(cloud)
    return get_lease(cloud, lease)


def accept_lease(
    cloud, start="now", duration=None, count=1, size=None, preemptible=False, **fields
):
    kind = {"now": LeaseKind.IMMEDIATE, "queue": LeaseKind.BEST_EFFORT}.get(
        start, LeaseKind.RESERVATION
    )
    start = start if kind is LeaseKind.RESERVATION else None
    terms = Terms(kind=kind, start=start, duration=duration, preemptible=preemptible)
    terms, lease_id = replace(terms, limited=fields.pop("limited", False)), values.new_id()
    waiting = {"lease_id": lease_id, "task": None, "task_sent_at": None}
    first, *_ = get_servers(cloud, accept_servers(cloud, count, size, **waiting, **fields))
    shared = ("project_id", "user_id", "name", "reservation_id", "spec", "group_id")
    lease = Lease(
        id=lease_id,
        count=count,
        terms=terms,
        created_at=cloud.now,
        updated_at=cloud.now,
        **{name: getattr(first, name) for name in shared},
    )
    cloud.ledger.write(lambda tx: leases.add(tx, [lease]))
    return lease


def serve_leases(cloud, at=None):
    cloud.now = cloud.now if at is None else at
    assert not all(cloud.placer.leases.serve().more for _ in range(100))


def get_lease(cloud, lease):
    with cloud.ledger.read() as db:
        return leases.get_many(db, [lease.id])[lease.id]


def servers_of(cloud, lease):
    with cloud.ledger.read() as db:
        return leases.servers_of(db, [lease])[lease.id]


def bookings_of(cloud, lease):
    with cloud.ledger.read() as db:
        return sorted((b.claim.host, b.starts_at) for b in bookings.of_leases(db, [lease.id]))


def end_lease(cloud, lease, at=None):
    cloud.now = cloud.now if at is None else at
    held = servers_of(cloud, lease)
    with cloud.ledger.transaction() as tx:
        ended = replace(lease, state=LeaseState.ENDED, closed_at=tx.now)
        leases.save_progress(tx, [ended])
        bookings.drop_of_leases(tx, [lease.id])
        claims.release(tx, [(server.id, server.host) for server in held])
        save_states(tx, [replace(server, host=None) for server in held])
    serve_leases(cloud)


def estimate_of(cloud, lease):
    return cloud.placer.leases.inquire(EstimateRequest([lease.id], explain=True))[lease.id]
