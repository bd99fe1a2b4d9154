"""The first decision about a lease."""

from collections.abc import Hashable

from hostler.model.decisions import Refusal
from hostler.model.leases import Lease, LeaseKind, LeaseState
from scheduler.leases import evictions, project_limit, reservations
from scheduler.leases.context import Context
from scheduler.leases.fitting import run_from
from scheduler.leases.queues import ask_of, turn_of
from scheduler.leases.timeline import Window
from scheduler.placement.batch import end_by_themselves


def decide_pending(at: Context) -> bool:
    """In the order of arrival. False if time ran out."""
    hopeless: dict[Hashable, Refusal | None] = {}
    pending = sorted(at.register.in_state[LeaseState.PENDING].values(), key=turn_of)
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
                if (ask := ask_of(lease)) not in hopeless:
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
    return evictions.start_in_gap(at, lease, avoid)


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
