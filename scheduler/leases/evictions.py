"""When and how a preemptible lease makes way."""

from collections import Counter
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from hostler.model.allocations import Amounts, Claim
from hostler.model.leases import COMMANDS_A_SECOND, Eviction, Lease, LeaseState
from scheduler.leases.context import Context
from scheduler.leases.fitting import run_from
from scheduler.leases.timeline import FOREVER, Window

# A lease starts in a gap only if it can run this long, and so many times as long as it takes
# to suspend.
_SHORTEST_RUN, _RUN_PER_SUSPENSION = 60.0, 4
# As long as an agent waits by default for a guest to shut down, before it cuts the power.
_SHUTDOWN_SECONDS = 60.0


def plan(at: Context, victims: Collection[Lease], done_by: float) -> None:
    """Each is suspended if it can be in time, and else shut down, unless the policy requeues."""
    calendar, policy = at.register.calendar, at.policy
    held = {lease.id: [p.claim for p in calendar.claims_of(lease.id)] for lease in victims}
    saved = _memory_by_host(c for v in victims if policy.may_suspend(v) for c in held[v.id])
    telling = sum(lease.count for lease in victims) // COMMANDS_A_SECOND
    planned = {}
    for lease in victims:
        calendar.pause()
        lead = policy.seconds_to_suspend(max((saved[c.host] for c in held[lease.id]), default=0))
        suspend = policy.may_suspend(lease) and done_by - lead >= at.now
        if not suspend:
            lead = policy.preemption_margin + _SHUTDOWN_SECONDS * policy.keeps_disks
        planned[lease.id] = Eviction(
            begin_at=max(at.now, done_by - lead - telling),
            done_by=done_by,
            suspend=suspend,
            requeue=not policy.keeps_disks,
        )
    at.entries.evict(planned)


def is_planned(lease: Lease) -> bool:
    return lease.state is LeaseState.RUNNING and lease.eviction is not None


def reconsider(at: Context, lease: Lease) -> None:
    """Put an eviction off, or call it off, as far as its room is no longer needed."""
    calendar, eviction = at.register.calendar, lease.eviction
    assert eviction is not None
    held = [piece.claim for piece in calendar.claims_of(lease.id)]
    if not eviction.requeue:  # the calendar counts its disks as staying
        held = [replace(claim, amounts=replace(claim.amounts, disk_mb=0)) for claim in held]
    rest = Window(eviction.done_by, FOREVER if lease.ends_at is None else lease.ends_at)
    clashes = [calendar.first_clash(held, rest)]
    # Only a fit could tell whether two guests can share a host's cells.
    clashes += (
        max(other.start, rest.start)
        for claim in held
        if claim.fit
        for other in calendar.on_host(claim.host)
        if other.booked and other.claim.fit and other.start < rest.end and other.end > rest.start
    )
    clash = min((each for each in clashes if each is not None), default=None)
    if clash is None:
        at.entries.evict({lease.id: None})
    elif clash > eviction.done_by:
        plan(at, [lease], clash)


def start_in_gap(at: Context, lease: Lease, avoid: tuple[str, ...]) -> bool:
    """Run a lease that can be suspended until a reservation needs its room."""
    calendar, whole = at.register.calendar, run_from(lease, at.now, at_once=True)
    if not at.policy.may_suspend(lease) or not at.register.in_state[LeaseState.RESERVED]:
        return False
    slowest = at.policy.seconds_to_suspend(lease.spec.flavor.memory_mb * lease.count)
    least = whole._replace(end=at.now + max(_SHORTEST_RUN, _RUN_PER_SUSPENSION * slowest))
    if least.end >= whole.end or not (seats := at.fitter.seats(lease, least, avoid)):
        return False
    claims = [seat.claim for seat in seats]
    until = calendar.first_clash(claims, whole)
    if until is None or not _disks_can_stay(at, claims, until):
        return False
    starting = (p for c in claims for p in calendar.on_host(c.host) if p.start == until)
    if all(piece.lease_id in at.register.with_slot for piece in starting):
        return False  # only a reservation preempts
    lead = at.policy.seconds_to_suspend(max(_memory_by_host(claims).values()))
    at.entries.start(
        lease, seats, whole.end, Eviction(begin_at=until - lead, done_by=until, suspend=True)
    )
    return True


def shortest_run(lease: Lease, now: float) -> Window:
    """A lease that has no room for this cannot start, even in a gap."""
    whole = run_from(lease, now, at_once=True)
    return whole._replace(end=min(whole.end, now + _SHORTEST_RUN))


def _disks_can_stay(at: Context, claims: list[Claim], since: float) -> bool:
    disks = [Claim("", claim.host, Amounts(disk_mb=claim.amounts.disk_mb)) for claim in claims]
    return at.register.calendar.first_clash(disks, Window(since, FOREVER)) is None


def _memory_by_host(claims: Iterable[Claim]) -> Counter[str]:
    memory: Counter[str] = Counter()
    for claim in claims:
        memory[claim.host] += claim.amounts.memory_mb
    return memory
