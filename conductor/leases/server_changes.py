"""What a change to a leased server means for its lease, stored in the same commit.

Only the lease, and a requeued server's spec, are written here. If the lease's other servers must
follow, it is made due.
"""

from collections import defaultdict
from typing import NamedTuple

from msgspec.structs import replace

from conductor.leases import resizes, states
from conductor.lifecycle.common import awaits_lease, is_deleting
from hostler.ledger import holdings, leases
from hostler.ledger import servers as server_rows
from hostler.ledger.claims import bookings
from hostler.ledger.session import Transaction
from hostler.model.leases import CLOSED, Lease, LeaseState
from hostler.model.moves import MoveKind
from hostler.model.servers import Server, State, Task

DELETE_AGAIN_SECONDS = 60.0
_PREEMPTION = (Task.SUSPENDING, Task.SHUTTING_DOWN, Task.WAKING, Task.REQUEUEING)


class Change(NamedTuple):
    before: Server
    after: Server

    @property
    def alters_count(self) -> bool:
        return is_deleting(self.before) != is_deleting(self.after)

    @property
    def ends_a_resize(self) -> bool:
        """With the server still there, and in the new flavor."""
        before, after = self
        if before.move is None or after.move or before.move.kind is not MoveKind.RESIZE:
            return False
        going = after.task in (Task.DELETING, Task.REQUEUEING, Task.ABANDONING) or not after.host
        return not going and after.spec != before.move.old_spec

    def fails(self, lease: Lease) -> bool:
        """A server that never ran, or is lost in a requeue, takes the lease with it."""
        before, after = self
        if after.state is not State.ERROR or after.fault is before.fault or is_deleting(before):
            return False
        requeued = before.task is Task.REQUEUEING or states.is_requeueing(lease)
        return requeued or before.state is State.BUILDING

    def strands(self, lease: Lease) -> bool:
        """A delete has cut a wake short and then failed, so nothing would wake the server."""
        stays = self.alters_count and not is_deleting(self.after)
        suspended = self.after.state is State.SUSPENDED
        return stays and suspended and lease.state is not LeaseState.SUSPENDED


def follow(tx: Transaction, changes: list[Change]) -> None:
    """Call it once the servers are saved."""
    by_lease: defaultdict[str, list[Change]] = defaultdict(list)
    for change in changes:
        before, after = change
        assert after.lease_id is not None
        by_lease[after.lease_id].append(change)
        if before.host != after.host or before.task in _PREEMPTION or before.move:
            tx.touch_leases([after.lease_id])
    known = leases.get_many(tx, by_lease)
    for lease in known.values():
        _follow_specs(tx, lease, by_lease[lease.id])
    recounted = [
        lease
        for lease in known.values()
        if lease.state not in CLOSED and any(c.alters_count for c in by_lease[lease.id])
    ]
    counts = {
        lease_id: sum(not is_deleting(server) for server in servers)
        for lease_id, servers in leases.servers_of(tx, recounted).items()
    }
    followed = [
        _after(lease, by_lease[lease.id], counts.get(lease.id, lease.count), tx.now)
        for lease in known.values()
    ]
    bookings.drop_of_servers(tx, [c.after.id for c in changes if c.alters_count])
    # A suspended server may outlive its delete, and would then have no share in the slot.
    bookings.drop_of_leases(
        tx, [each.id for each in recounted if each.state is LeaseState.SUSPENDED]
    )
    save(tx, [lease for lease in followed if lease != known[lease.id]])


def save(tx: Transaction, changed: list[Lease]) -> None:
    leases.save_progress(tx, changed)
    bookings.drop_of_leases(tx, [lease.id for lease in changed if lease.state in CLOSED])


def _follow_specs(tx: Transaction, lease: Lease, changes: list[Change]) -> None:
    """A lease is placed by its own spec, so a requeue forgets what that does not have."""
    latest = {change.after.id: change.after for change in changes}
    requeued = [
        (server, replace(server, spec=lease.spec))
        for server in latest.values()
        if awaits_lease(server) and server.spec != lease.spec
    ]
    if requeued:
        server_rows.save_rebuilds(tx, [server for _, server in requeued])
        holdings.settle(tx, requeued)
    for change in changes:
        spec = change.after.spec
        if change.ends_a_resize and resizes.takes_size(lease, spec):
            leases.save_spec(
                tx, lease.id, replace(lease.spec, flavor=spec.flavor, needs=spec.needs)
            )


def _after(lease: Lease, changes: list[Change], count: int, now: float) -> Lease:
    if lease.state in CLOSED:
        left = any(not (is_deleting(c.after) or states.keeps(lease, c.after)) for c in changes)
        if left and lease.due_at is None:
            return replace(lease, due_at=now + DELETE_AGAIN_SECONDS)
        return lease
    if count != lease.count:
        lease = replace(lease, count=count, updated_at=now)
    if count == 0:
        return states.close(lease, LeaseState.CANCELLED, now)
    for change in changes:
        if change.fails(lease):
            return states.close(lease, LeaseState.FAILED, now, change.after.fault)
    if any(change.after.task is Task.REQUEUEING for change in changes):
        return states.requeueing(lease, now)
    if lease.state is LeaseState.RUNNING and any(change.strands(lease) for change in changes):
        return states.suspending(lease, now)
    return replace(lease, due_at=now) if lease.state is LeaseState.VACATING else lease
