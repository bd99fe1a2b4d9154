"""Books reservations, keeps them on hosts that are well and that suit them, and starts them."""

from collections.abc import Collection
from contextlib import ExitStack

from msgspec.structs import replace

from hostler.model.leases import Lease, LeaseState
from hostler.model.servers import Fault
from scheduler.leases import preemption, project_limit, recheck
from scheduler.leases.cache import arrival_order
from scheduler.leases.fitting import Seat, Slot, run_from
from scheduler.leases.plan import HANDOVER_SECONDS, Context
from scheduler.leases.recheck import Problem
from scheduler.leases.timeline import FOREVER, Window

MISSED = "The reservation's time passed before it could start."
_HOST_LOST = "A host that was booked for it is down or disabled, and no other has room."
_ROOM_LOST = "The room that was booked for it is not free, and no other host has room."
_FORBIDDEN = "A placement rule forbids a host that was booked for it, and no other has room."
_MESSAGES = {Problem.HOST: _HOST_LOST, Problem.RULE: _FORBIDDEN, Problem.ROOM: _ROOM_LOST}
# The end of a build wakes nobody, so a start that a limit on builds holds up looks again.
_BUILDS_SECONDS = 1.0


def interval(lease: Lease, now: float) -> Window:
    """What is left of it: one that starts late still ends when it was to."""
    assert lease.terms.start is not None
    return Window(max(now, lease.terms.start), run_from(lease, lease.terms.start).end)


def book(at: Context, lease: Lease, names: Collection[str] | None = None) -> bool:
    """In free room if there is any; else in a preemptible head's slot; else by preemption.

    With `names`, only the servers that are booked on those hosts are placed.
    Raises `OverLimit`, unless it only moves room that the ledger has promised already.
    """
    register, fitter, window = at.register, at.fitter, interval(lease, at.now)
    booked = register.calendar.bookings_of(lease.id)
    kept = [piece for piece in booked if names is not None and piece.claim.host not in names]
    rest = replace(lease, count=lease.count - len(kept))
    heads = [h for id_ in register.with_slot if at.policy.may_preempt(h := register.leases[id_])]
    evicted: list[str] = []
    with fitter.set_aside(lease, names), ExitStack() as without_heads:
        if seats := fitter.seats(rest, window):
            heads = []
        else:
            for head in heads:
                without_heads.enter_context(fitter.set_aside(head))
            seats = fitter.seats(rest, window) if heads else None
        if not seats:
            running = register.in_state[LeaseState.RUNNING].values()
            preemptible = list(filter(at.policy.may_preempt, running))
            found = preemption.choose_victims(
                fitter, rest, window, preemptible, at.policy.keeps_disks
            )
            if found is None:
                return False
            evicted, seats = found
        if not at.entries.former_bookings.get(lease.id, booked):
            seats = project_limit.seats_within(at, rest, window, seats)
    for head in heads:
        at.entries.book(head, None)
    at.entries.book(lease, Slot(window, seats), kept)
    if evicted:
        at.entries.preempting.add(lease.id)
        preemption.evict(at, [register.leases[id_] for id_ in evicted], window.start)
    return True


def rebook(at: Context, lease: Lease, names: Collection[str]) -> bool:
    """Off these hosts, or into other room on them. A group may have to move as a whole."""
    return book(at, lease, names) or (lease.group_id is not None and book(at, lease))


def start_due(at: Context) -> bool:
    """False if time ran out."""
    reserved = at.register.in_state[LeaseState.RESERVED].values()
    due = [lease for lease in reserved if (lease.terms.start or 0.0) <= at.now]
    for lease in sorted(due, key=arrival_order):
        if at.entries.is_full:
            return False
        with at.fitter.working_on(lease):
            settled = _start(at, lease)
        if settled and not at.in_time():
            return False
    return True


def review(at: Context) -> bool:
    """Look again at what a change bears on, and at what is at risk. False if time ran out."""
    register = at.register
    reserved = register.in_state[LeaseState.RESERVED]
    _note_changes(at)
    register.unjudged = {id_: on for id_, on in register.unjudged.items() if id_ in reserved}
    for lease in sorted((reserved[id_] for id_ in register.unjudged), key=arrival_order):
        if at.entries.starts:  # they must not wait for a search for other room
            return False
        _secure(at, lease, register.unjudged.pop(lease.id))
        if not at.in_time():
            return False
    if register.has_gained and not register.to_retry:
        at_risk = sorted((each for each in reserved.values() if each.at_risk), key=arrival_order)
        register.to_retry, register.has_gained = [each.id for each in reversed(at_risk)], False
    while register.to_retry:
        if at.entries.starts:
            return False
        if (again := reserved.get(register.to_retry.pop())) and again.at_risk:
            _secure(at, again, None)
            if not at.in_time():
                return False
    for id_ in sorted(register.to_reconsider):
        register.to_reconsider.remove(id_)
        if (victim := register.leases.get(id_)) and preemption.is_planned(victim):
            register.calendar.pause()
            preemption.reconsider(at, victim)
            if not at.in_time():
                return False
    return True


def _note_changes(at: Context) -> None:
    """A change of use on a host that can still keep its promises concerns few of its bookings."""
    register, calendar = at.register, at.register.calendar
    reserved, unjudged = register.in_state[LeaseState.RESERVED], register.unjudged
    if register.judged_epoch != (epoch := at.fitter.planner.fleet.epoch):
        # A rule may read the labels of other hosts than the one that it judges.
        register.judged_epoch, register.has_gained = epoch, True
        unjudged |= dict.fromkeys(reserved)
    names, register.unreviewed = calendar.affected_by(register.unreviewed, at.now), set()
    sensitive: dict[str, bool] = {}
    for name in sorted(names):
        calendar.pause()
        sound = not calendar.is_booked(name) or calendar.is_sound(name, at.now)
        for id_ in calendar.leases_on([name]):
            if (lease := reserved.get(id_)) is None:
                if register.leases[id_].eviction:
                    register.to_reconsider.add(id_)
            elif not lease.at_risk:
                if sound and id_ not in sensitive:
                    with at.fitter.working_on(lease):
                        sensitive[id_] = recheck.depends_on_use(at.fitter, lease)
                concerned = not sound or sensitive[id_]
                if concerned and (hosts := unjudged.setdefault(id_, set())) is not None:
                    hosts.add(name)


def _secure(at: Context, lease: Lease, names: Collection[str] | None) -> None:
    """Judge its bookings on these hosts, or on all."""
    window = interval(lease, at.now)
    if window.end <= at.now:
        return
    booked = at.register.calendar.bookings_of(lease.id)
    whole = names is None or lease.at_risk
    claims = [piece.claim for piece in booked if whole or piece.claim.host in (names or ())]
    with at.fitter.working_on(lease):
        unfit = recheck.unfit_hosts(at.fitter, lease, claims, window)
        if booked and not unfit:
            if at.now < _late_at(lease):
                at.entries.update(lease, fault=None)
            return
        trouble = next((each for each in Problem if each in unfit.values()), Problem.ROOM)
        try:  # with no bookings, it gave its room up while it was blocked
            mended = rebook(at, lease, unfit) if booked else book(at, lease)
            message = None if mended else _MESSAGES[trouble]
        except project_limit.OverLimit as refusal:
            message = str(refusal)
    if message:
        _flag(at, lease, message, unfit)
    else:
        at.entries.update(lease, fault=None)


def _start(at: Context, lease: Lease) -> bool:
    """Whether it waits no more."""
    calendar, window = at.register.calendar, interval(lease, at.now)._replace(at_once=True)
    if window.end <= at.now:
        cause = f" {lease.fault.message}" if lease.fault else ""
        at.entries.close(lease, LeaseState.FAILED, MISSED + cause)
        return True
    claims = [piece.claim for piece in calendar.bookings_of(lease.id)]
    seats: list[Seat] | None = [Seat(claim) for claim in claims]
    if (
        not (claims and calendar.are_well(claims) and calendar.could_claim(claims))
        or recheck.forbidden_hosts(at.fitter, lease, claims, window)
        or at.fitter.unsettled(lease)
    ):
        with at.fitter.set_aside(lease):
            seats = at.fitter.seats(lease, window)
    if seats:
        at.entries.start(lease, seats, window.end)
        return True
    # The release that it waits for will bring it back here.
    late = at.now >= _late_at(lease)
    due_at = window.end if late else min(window.end, _late_at(lease))
    if at.fitter.planner.scorer.reads_builds:
        due_at = min(due_at, (at.now // _BUILDS_SECONDS + 1) * _BUILDS_SECONDS)
    at.entries.update(lease, due_at=None if due_at == FOREVER else due_at)
    if late and not lease.at_risk:
        _flag(at, lease, _ROOM_LOST)
    return False


def _late_at(lease: Lease) -> float:
    return (lease.terms.start or 0.0) + HANDOVER_SECONDS


def _flag(at: Context, lease: Lease, message: str, unfit: Collection[str] = ()) -> None:
    if lease.fault is None or lease.fault.message != message:
        hosts = sorted(unfit or {p.claim.host for p in at.register.calendar.bookings_of(lease.id)})
        named = f"{', '.join(hosts[:10])}{' and more' if hosts[10:] else ''}"
        detail = f"It is booked on {named}." if hosts else ""
        at.entries.update(lease, fault=Fault(message=message, detail=detail, at=at.now))
