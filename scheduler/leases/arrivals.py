"""The first decision about a lease."""

from collections.abc import Hashable

from hostler.model.decisions import Refusal
from hostler.model.leases import Lease, LeaseKind, LeaseState
from hostler.model.servers import Blocker, Fault
from scheduler.leases import preemption, project_limit, reservations
from scheduler.leases.cache import arrival_order, signature_of
from scheduler.leases.fitting import run_from
from scheduler.leases.plan import Context
from scheduler.leases.timeline import FOREVER, Window
from scheduler.placement.request_specs import end_by_themselves


def decide_pending(at: Context) -> bool:
    """In the order of arrival. False if time ran out."""
    hopeless: dict[Hashable, Refusal | None] = {}
    pending = sorted(at.register.in_state[LeaseState.PENDING].values(), key=arrival_order)
    for number, lease in enumerate(pending):
        # A booking may take long to plan, and what is to start now must not wait for it.
        holds_up_a_start = at.entries.starts and lease.terms.kind is LeaseKind.RESERVATION
        if at.entries.is_full or holds_up_a_start or (number and not at.in_time()):
            return False
        with at.fitter.working_on(lease):
            if lease.terms.kind is LeaseKind.IMMEDIATE:
                _run_or_refuse(at, lease)
            elif lease.terms.kind is LeaseKind.RESERVATION:
                _book_or_refuse(at, lease)
            else:
                if (ask := signature_of(lease)) not in hopeless:
                    hopeless[ask] = at.fitter.refusal_for_good(lease)
                if refusal := hopeless[ask]:
                    at.entries.refuse(lease, refusal)
                else:
                    at.entries.update(lease, state=LeaseState.QUEUED, due_at=None)
    return True


def start_now(at: Context, lease: Lease, avoid: tuple[str, ...] = ()) -> bool:
    """For a lease with no booking of its own."""
    window = run_from(lease, at.now, at_once=True)
    if seats := at.fitter.seats(lease, window, avoid):
        at.entries.start(lease, seats, window.end)
        return True
    return preemption.start_in_gap(at, lease, avoid)


def _run_or_refuse(at: Context, lease: Lease) -> None:
    if not start_now(at, lease):
        _refuse(at, lease, run_from(lease, at.now, at_once=True))


def _book_or_refuse(at: Context, lease: Lease) -> None:
    window = reservations.interval(lease, at.now)
    if window.end <= at.now:
        at.entries.close(lease, LeaseState.FAILED, reservations.MISSED)
        return
    try:
        booked = reservations.book(at, lease)
    except project_limit.OverLimit as refusal:
        at.entries.close(lease, LeaseState.REFUSED, str(refusal))
        return
    if booked:
        at.entries.update(lease, state=LeaseState.RESERVED, due_at=window.start)
    else:
        _refuse(at, lease, window)


def _refuse(at: Context, lease: Lease, window: Window) -> None:
    """It stays pending while its affinity group is on its way to another host."""
    if (unsettled := at.fitter.unsettled(lease)) and end_by_themselves(unsettled):
        return
    if refusal := at.fitter.refusal(lease, window, at.in_time):
        at.entries.refuse(lease, refusal)
    else:
        at.entries.close(lease, LeaseState.REFUSED, "A placement rule failed; see the log.")


# Leases that may not start, because of their image or their project.
#
# An admin can undo that, so such a lease waits. It holds no room meanwhile: it must neither keep
# others out nor preempt them for a start that may never come.


def review_blocked(at: Context) -> bool:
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
