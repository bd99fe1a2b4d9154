"""Leases that may not start, because of their image or their project.

An admin can undo that, so such a lease waits. It holds no room meanwhile: it must neither keep
others out nor preempt them for a start that may never come.
"""

from hostler.model.leases import Lease, LeaseState
from hostler.model.servers import Blocker, Fault
from scheduler.leases import reservations
from scheduler.leases.context import Context
from scheduler.leases.timeline import FOREVER


def review(at: Context) -> bool:
    """False if time ran out. The register hides these leases from all that starts or books one."""
    register = at.register
    for lease_id in sorted(register.blocked_to_review):
        lease = register.leases[lease_id]
        _review(at, lease, register.blocked[lease_id])
        if lease.state is not LeaseState.RESERVED:  # that one has yet to see its end pass
            register.blocked_to_review.discard(lease_id)
        if register.leases[lease_id] is not lease and not at.in_time():
            return False
    return True


def _review(at: Context, lease: Lease, blocker: Blocker) -> None:
    message = blocker.message
    if lease.state is LeaseState.PENDING:
        at.entries.close(lease, LeaseState.REFUSED, message)
        return
    if booked := at.register.calendar.bookings_of(lease.id):
        at.entries.book(lease, None)
        at.register.unreviewed.update(piece.claim.host for piece in booked)  # for its victims
    if blocker.final:
        at.entries.close(lease, LeaseState.FAILED, message)
        return
    if lease.state is not LeaseState.RESERVED:
        at.entries.update(lease, due_at=None, first_since=None, holds_until=None)
        return
    start, end, _ = reservations.interval(lease, at.now)
    if end <= at.now:
        at.entries.close(lease, LeaseState.FAILED, f"{reservations.MISSED} {message}")
        return
    due_at = start if start > at.now else end
    at.entries.update(lease, due_at=None if due_at == FOREVER else due_at)
    if lease.fault is None or lease.fault.message != message:
        at.entries.update(lease, fault=Fault(message=message, at=at.now))
