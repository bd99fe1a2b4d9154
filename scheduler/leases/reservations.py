"""Books reservations, keeps them on hosts that are well, and starts them."""

from contextlib import ExitStack

from hostler.model.leases import Lease, LeaseState
from hostler.model.servers import Fault
from scheduler.leases import evictions, victims
from scheduler.leases.fitting import Seat, Slot, run_from
from scheduler.leases.lines import turn_of
from scheduler.leases.sitting import HANDOVER_SECONDS, Sitting
from scheduler.leases.timeline import FOREVER, Window

MISSED = "The reservation's time passed before it could start."
_HOST_LOST = "A host that was booked for it is down or disabled, and no other has room."
_ROOM_LOST = "The room that was booked for it is not free, and no other host has room."


def interval(lease: Lease, now: float) -> Window:
    """What is left of it: one that starts late still ends when it was to."""
    assert lease.terms.start is not None
    return Window(max(now, lease.terms.start), run_from(lease, lease.terms.start).end)


def book(at: Sitting, lease: Lease) -> bool:
    """In free room if there is any; else in a preemptible head's slot; else by preemption."""
    register, fitter, window = at.register, at.fitter, interval(lease, at.now)
    heads = [h for id_ in register.with_slot if at.policy.may_preempt(h := register.leases[id_])]
    evicted: list[str] = []
    with fitter.set_aside(lease), ExitStack() as without_heads:
        if seats := fitter.seats(lease, window):
            heads = []
        else:
            for head in heads:
                without_heads.enter_context(fitter.set_aside(head))
            seats = fitter.seats(lease, window) if heads else None
        if not seats:
            running = register.in_state[LeaseState.RUNNING].values()
            preemptible = list(filter(at.policy.may_preempt, running))
            found = victims.choose(fitter, lease, window, preemptible, at.policy.keeps_disks)
            if found is None:
                return False
            evicted, seats = found
    for head in heads:
        at.entries.book(head, None)
    at.entries.book(lease, Slot(window, seats))
    evictions.plan(at, [register.leases[id_] for id_ in evicted], window.start)
    return True


def start_due(at: Sitting) -> bool:
    """False if time ran out."""
    reserved = at.register.in_state[LeaseState.RESERVED].values()
    due = [lease for lease in reserved if (lease.terms.start or 0.0) <= at.now]
    for lease in sorted(due, key=turn_of):
        settled = _start(at, lease)
        if settled and not at.in_time():
            return False
    return True


def review(at: Sitting) -> None:
    """Look again at what is booked on hosts that have changed, and at what is at risk."""
    register = at.register
    reserved = register.in_state[LeaseState.RESERVED]
    affected = register.calendar.leases_on(register.unreviewed)
    register.unreviewed.clear()
    affected.update(lease.id for lease in reserved.values() if lease.at_risk)
    some = sorted((register.leases[id_] for id_ in affected), key=turn_of)
    for lease in some:
        # One that was at risk before is tried again only as time allows.
        if lease.id in reserved and (not lease.at_risk or at.in_time()):
            _secure(at, lease)
    for lease in (register.leases[each.id] for each in some):
        if lease.state is LeaseState.RUNNING and lease.eviction:
            evictions.reconsider(at, lease)


def _secure(at: Sitting, lease: Lease) -> None:
    calendar, window = at.register.calendar, interval(lease, at.now)
    if window.end <= at.now:
        return
    claims = [piece.claim for piece in calendar.bookings_of(lease.id)]
    trouble = None
    if not claims:  # it gave its room up while it was blocked
        trouble = _ROOM_LOST
    elif not calendar.are_well(claims):
        trouble = _HOST_LOST
    else:
        with at.fitter.set_aside(lease):
            if calendar.first_clash(claims, window) is not None:
                trouble = _ROOM_LOST
    if trouble and not book(at, lease):
        _flag(at, lease, trouble)
    elif trouble or at.now < _late_at(lease):
        at.entries.update(lease, fault=None)


def _start(at: Sitting, lease: Lease) -> bool:
    """Whether it waits no more."""
    calendar, window = at.register.calendar, interval(lease, at.now)
    if window.end <= at.now:
        cause = f" {lease.fault.message}" if lease.fault else ""
        at.entries.close(lease, LeaseState.FAILED, MISSED + cause)
        return True
    claims = [piece.claim for piece in calendar.bookings_of(lease.id)]
    seats: list[Seat] | None = [Seat(claim) for claim in claims]
    if not (claims and calendar.are_well(claims) and calendar.could_claim(claims)):
        with at.fitter.set_aside(lease):
            seats = at.fitter.seats(lease, window._replace(at_once=True))
    if seats:
        at.entries.start(lease, seats, window.end)
        return True
    # The release that it waits for will bring it back here.
    late = at.now >= _late_at(lease)
    due_at = window.end if late else min(window.end, _late_at(lease))
    at.entries.update(lease, due_at=None if due_at == FOREVER else due_at)
    if late and not lease.at_risk:
        _flag(at, lease, _ROOM_LOST)
    return False


def _late_at(lease: Lease) -> float:
    return (lease.terms.start or 0.0) + HANDOVER_SECONDS


def _flag(at: Sitting, lease: Lease, message: str) -> None:
    if lease.fault is None or lease.fault.message != message:
        hosts = sorted({p.claim.host for p in at.register.calendar.bookings_of(lease.id)})
        named = f"{', '.join(hosts[:10])}{' and more' if hosts[10:] else ''}"
        detail = f"It is booked on {named}." if hosts else ""
        at.entries.update(lease, fault=Fault(message=message, detail=detail, at=at.now))
