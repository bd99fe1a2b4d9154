"""Which of a plan's steps are over, and which may begin. No I/O."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from hostler.model.hosts import Host
from hostler.model.moves import SUCCEEDED, MoveKind
from hostler.model.plans import Goal, Plan, PlanState, PlanStep, StepState
from hostler.model.servers import Move, Server, State

Party = list[int]  # the places in a plan of steps that begin together


class Facts(NamedTuple):
    """What the ledger says of a plan's unfinished steps."""

    ended: Mapping[str, Move | None]
    servers: Mapping[str, Server]
    hosts: Mapping[str, Host]


def settled(plan: Plan, facts: Facts) -> Plan:
    """With the outcomes of the moves that have ended."""
    steps, stale = list(plan.steps), plan.stale
    for place, step in enumerate(steps):
        server = facts.servers.get(step.leg.server_id)
        deleted = server is None or server.state is State.DELETED
        if step.state is StepState.WAITING and deleted:
            steps[place] = replace(step, state=StepState.GONE)
        elif step.state is StepState.MOVING and step.move_id and step.move_id in facts.ended:
            move = facts.ended[step.move_id]
            steps[place] = _ended(step, move, deleted)
            # Refused, or placed elsewhere: the room that later legs count on may be taken too.
            stale |= move is not None and move.destination != step.leg.destination
    return replace(plan, steps=tuple(steps), stale=stale and plan.aim.goal is Goal.DRAIN)


def _ended(step: PlanStep, move: Move | None, deleted: bool) -> PlanStep:
    if move and move.status in SUCCEEDED and move.destination:
        leg = replace(step.leg, destination=move.destination)
        return replace(step, leg=leg, state=StepState.DONE)
    if deleted:
        return replace(step, state=StepState.GONE)
    if move and move.fault:
        reason = move.fault.message
        if move.fault.detail and move.destination:  # a refusal's detail is for `hostler explain`
            reason = f"{reason} {move.fault.detail}"
    else:
        reason = f"The move was {move.status if move else 'purged'}."
    return replace(step, state=StepState.FAILED, reason=reason)


def next_parties(plan: Plan, facts: Facts, at_once: int) -> tuple[Plan, list[Party]]:
    """Those that may begin now. Those that no longer can are skipped, or planned again."""
    ready: list[Party] = []
    in_flight = len(plan.steps_in(StepState.MOVING))
    draining = plan.aim.goal is Goal.DRAIN
    unfinished, undone = _Marks(), _Marks()
    for party in [] if plan.stale else _parties(plan.steps):
        steps = [plan.steps[place] for place in party]
        state = steps[0].state
        if state is StepState.WAITING and undone.hold_up(steps):
            state = StepState.SKIPPED
            plan = marked(plan, party, state, "A move that had to come first was not made.")
        if state is StepState.WAITING and not unfinished.hold_up(steps):
            if in_flight and in_flight + len(party) > at_once:
                break
            if not (why := obstacle(plan, party, facts)):
                ready.append(party)
                in_flight += len(party)
            elif draining:
                return replace(plan, stale=True), ready
            else:
                state = StepState.SKIPPED
                plan = marked(plan, party, state, why)
        # A drain's legs all leave one host, so none makes room for another.
        if not draining and state is not StepState.DONE:
            (unfinished if state in (StepState.WAITING, StepState.MOVING) else undone).add(steps)
    return plan, ready


class _Marks:
    """What some legs touch. A later leg depends on them if it follows one, or shares its group."""

    def __init__(self) -> None:
        self._left: set[str] = set()
        self._reached: set[str] = set()
        self._groups: set[str] = set()

    def add(self, steps: list[PlanStep]) -> None:
        self._left.update(step.leg.source for step in steps)
        self._reached.update(step.leg.destination for step in steps)
        self._groups.update(step.group_id for step in steps if step.group_id)

    def hold_up(self, steps: list[PlanStep]) -> bool:
        return any(
            step.leg.destination in self._left
            or step.leg.source in self._reached
            or step.group_id in self._groups
            for step in steps
        )


def _parties(steps: Iterable[PlanStep]) -> list[Party]:
    """A unit's legs stand side by side."""
    parties: list[Party] = []
    last = None
    for place, step in enumerate(steps):
        if step.state is StepState.GONE:
            continue
        key = (step.leg.unit, step.state) if step.leg.unit else None
        if key is None or key != last:
            parties.append([])
        parties[-1].append(place)
        last = key
    return parties


def obstacle(plan: Plan, party: Party, facts: Facts) -> str | None:
    """What has changed since these were planned."""
    steps = [plan.steps[place] for place in party]
    for step in steps:
        leg, server = step.leg, facts.servers.get(step.leg.server_id)
        who = "It" if len(steps) == 1 else "A member of its affinity group"
        source = facts.hosts.get(leg.source)
        if server is None or server.host != leg.source or source is None:
            return f"{who} has left {leg.source}."
        if server.task or server.move:
            return f"{who} was busy ({server.task or server.state})."
        if not (source.forced_down if leg.kind is MoveKind.EVACUATION else source.up):
            return f"Host {leg.source} has gone {'up' if source.up else 'down'}."
        if leg.loses_disks and not plan.aim.may_lose_disks(leg.server_id):
            return f"{who} would lose its disks."
    return None


def marked(plan: Plan, party: Party, state: StepState, reason: str) -> Plan:
    steps = list(plan.steps)
    for place in party:
        steps[place] = replace(steps[place], state=state, reason=reason)
    return replace(plan, steps=tuple(steps))


def closed(plan: Plan, now: float) -> Plan:
    """A drain is judged by what is left on its host, and a rebalance by its steps too."""
    missed = plan.aim.goal is not Goal.DRAIN and plan.steps_in(StepState.FAILED, StepState.SKIPPED)
    broken = any(each.reason for each in plan.bookings)
    state = PlanState.INCOMPLETE if plan.stuck or missed or broken else PlanState.DONE
    return replace(plan, state=state, stale=False, closed_at=now)


def cancelled(plan: Plan, note: str, now: float) -> Plan:
    """Moves in flight go on to their end."""
    waiting = [k for k, step in enumerate(plan.steps) if step.state is StepState.WAITING]
    plan = marked(plan, waiting, StepState.SKIPPED, note)
    return replace(plan, state=PlanState.CANCELLED, note=note, closed_at=now)
