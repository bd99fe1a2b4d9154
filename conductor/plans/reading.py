"""What the ledger says about a plan."""

from collections import Counter
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from conductor.plans.steps import Facts
from hostler.ledger import hosts, leases, plans, servers
from hostler.ledger.claims import bookings
from hostler.ledger.session import Reader
from hostler.model.leases import Lease, LeaseState
from hostler.model.moves import MoveKind
from hostler.model.plans import (
    LOSES_DISKS,
    Plan,
    PlannedMove,
    PlanRequest,
    PlanStep,
    Proposal,
    StepState,
    Stuck,
)
from hostler.model.servers import Server


def facts_of(db: Reader, plan: Plan, only: Iterable[int] | None = None) -> Facts:
    """Of its unfinished steps, or `only` of those at these places."""
    if only is None:
        unfinished = plan.steps_in(StepState.WAITING, StepState.MOVING)
    else:
        unfinished = [plan.steps[place] for place in only]
    legs = [step.leg for step in unfinished]
    names = {leg.source for leg in legs} | {leg.destination for leg in legs}
    return Facts(
        plans.ended_moves(db, [step.move_id for step in unfinished if step.move_id]),
        servers.get_many(db, {leg.server_id for leg in legs}),
        hosts.get_many(db, names | {plan.aim.host} if plan.aim.host else names),
    )


def tenants_of(db: Reader, aim: PlanRequest) -> list[Server]:
    """Those that a drain has yet to clear off its host."""
    only = None if aim.only is None else set(aim.only)
    held = servers.on_hosts(db, [aim.host or ""])
    return sorted((s for s in held if only is None or s.id in only), key=lambda s: s.id)


def reserved_on(db: Reader, host: str) -> list[tuple[Lease, int]]:
    """Each reservation that is booked there, with the number of those servers."""
    counts = Counter(booking.lease_id for booking in bookings.on_hosts(db, [host]))
    found = sorted(leases.get_many(db, counts).values(), key=lambda lease: lease.id)
    return [(lease, counts[lease.id]) for lease in found if lease.state is LeaseState.RESERVED]


def steps_of(db: Reader, proposal: Proposal) -> tuple[PlanStep, ...]:
    found = servers.get_many(db, {leg.server_id for leg in proposal.legs})
    groups = {server.id: server.group_id for server in found.values()}
    evacuations = [leg for leg in proposal.legs if leg.kind is MoveKind.EVACUATION]
    ends = hosts.get_many(
        db, {name for leg in evacuations for name in (leg.source, leg.destination)}
    )
    storage = {name: host.inventory.storage for name, host in ends.items()}
    return tuple(
        PlanStep(leg=_with_its_cost(leg, storage), group_id=groups.get(leg.server_id))
        for leg in proposal.legs
    )


def _with_its_cost(leg: PlannedMove, storage: Mapping[str, str | None]) -> PlannedMove:
    keeps_disks = storage.get(leg.source) and storage[leg.source] == storage.get(leg.destination)
    if leg.kind is not MoveKind.EVACUATION or keeps_disks:
        return leg
    return replace(leg, why=LOSES_DISKS)


def stuck_of(proposal: Proposal) -> tuple[Stuck, ...]:
    """Without their refusals, since a plan's row is written at every step."""
    return tuple(replace(each, refusal=None) for each in proposal.stuck)
