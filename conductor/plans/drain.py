"""What a drain does once its legs have run out: plan again, wait, or give up. No I/O."""

import hashlib
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from conductor.plans import steps
from hostler.model.hosts import Host
from hostler.model.leases import Lease
from hostler.model.plans import (
    BookedLease,
    Plan,
    PlanRequest,
    PlanState,
    PlanStep,
    Proposal,
    StepState,
    Stuck,
)
from hostler.model.servers import Server

MOST_TRIES = 3
DISABLED_REASONS = {
    PlanState.RUNNING: "draining",
    PlanState.DONE: "drained",
    PlanState.INCOMPLETE: "drain incomplete",
    PlanState.CANCELLED: "drain cancelled",
}


def still_reports(host: Host) -> bool:
    """So it is not off, whatever the operator vouched."""
    return host.forced_down and host.in_touch


def footing(host: Host, tenants: Sequence[Server]) -> str:
    """While it stays the same, so do the obstacles that a proposal has named."""
    states = sorted((s.id, str(s.state), str(s.task), str(s.host)) for s in tenants)
    return hashlib.sha256(repr((host.up, host.forced_down, states)).encode()).hexdigest()[:32]


def joined(plan: Plan, aim: PlanRequest) -> Plan:
    """With a second request for the same host, which has the last word on losing disks."""
    old = plan.aim
    only = None if old.only is None or aim.only is None else _union(old.only, aim.only)
    both = replace(
        old,
        only=only,
        lose_disks=aim.lose_disks,
        fresh_disk=_union(old.fresh_disk, aim.fresh_disk),
    )
    return plan if both == old else replace(plan, aim=both, stale=True, footing="")


def _union(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(first + second))


def given_up(plan: Plan, tenants: Sequence[Server]) -> list[Stuck]:
    tried = plan.steps_in(StepState.FAILED, StepState.DONE)
    tries = Counter(step.leg.server_id for step in tried)
    reasons = {step.leg.server_id: step.reason for step in tried}
    return [
        Stuck(
            server_id=server.id,
            name=server.name,
            reason=f"Its move failed {tries[server.id]} times. {reasons[server.id]}".strip(),
        )
        for server in tenants
        if tries[server.id] >= MOST_TRIES
    ]


def proposed_again(plan: Plan, proposal: Proposal) -> Plan:
    """Reservations that have left the host since the last proposal stay listed, as moved."""
    bookings = {each.lease_id: replace(each, reason="") for each in plan.bookings}
    bookings |= {each.lease_id: each for each in proposal.bookings}
    return replace(plan, bookings=tuple(bookings.values()), cut_short=proposal.cut_short)


def replanned(plan: Plan, new: Sequence[PlanStep], stuck: Sequence[Stuck], seen: str) -> Plan:
    past = tuple(step for step in plan.steps if step.state is not StepState.WAITING)
    return replace(
        plan, steps=(*past, *new), stuck=tuple(stuck), stale=False, footing="" if new else seen
    )


def concluded(
    plan: Plan,
    tenants: Sequence[Server],
    reserved: Sequence[tuple[Lease, int]],
    patience: float,
    now: float,
) -> Plan:
    """For a drain with nothing to move, whose host is as the last proposal found it.

    It waits until a scheduler has booked each reservation elsewhere, or has put it at risk.
    """
    named = {each.server_id: each for each in plan.stuck}
    left = [
        named.get(s.id) or Stuck(server_id=s.id, name=s.name, reason="It is busy.", passing=True)
        for s in tenants
    ]
    undecided = any(not lease.at_risk for lease, _ in reserved)
    if (undecided or any(each.passing for each in left)) and now - plan.updated_at < patience:
        return plan
    waited = f" The drain waited {patience:g} s for it."
    left = [replace(s, reason=s.reason + waited, passing=False) if s.passing else s for s in left]
    foreseen = {each.lease_id: each.reason for each in plan.bookings}
    broken = tuple(
        BookedLease.of(lease, count, foreseen.get(lease.id) or _why_left(lease, patience))
        for lease, count in reserved
    )
    plan = proposed_again(plan, Proposal(bookings=broken, cut_short=plan.cut_short and bool(left)))
    return steps.closed(replace(replanned(plan, (), (), ""), stuck=tuple(left)), now)


def _why_left(lease: Lease, patience: float) -> str:
    if lease.fault:
        return lease.fault.message
    return f"No scheduler booked it elsewhere in {patience:g} s."
