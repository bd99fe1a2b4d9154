"""What the ledger says about a plan."""

from msgspec.structs import replace

from conductor.plans.steps import Facts
from hostler.ledger import hosts, plans, servers
from hostler.ledger.session import Reader
from hostler.model.plans import Aim, Plan, Proposal, Step, StepState, Stuck
from hostler.model.servers import Server


def facts_of(db: Reader, plan: Plan) -> Facts:
    unfinished = plan.steps_in(StepState.WAITING, StepState.MOVING)
    legs = [step.leg for step in unfinished]
    names = {leg.source for leg in legs} | {leg.destination for leg in legs}
    return Facts(
        plans.ended_moves(db, [step.move_id for step in unfinished if step.move_id]),
        servers.get_many(db, {leg.server_id for leg in legs}),
        hosts.get_many(db, names | {plan.aim.host} if plan.aim.host else names),
    )


def tenants_of(db: Reader, aim: Aim) -> list[Server]:
    """Those that a drain has yet to clear off its host."""
    only = None if aim.only is None else set(aim.only)
    held = servers.on_hosts(db, [aim.host or ""])
    return sorted((s for s in held if only is None or s.id in only), key=lambda s: s.id)


def steps_of(db: Reader, proposal: Proposal) -> tuple[Step, ...]:
    found = servers.get_many(db, {leg.server_id for leg in proposal.legs})
    groups = {server.id: server.group_id for server in found.values()}
    return tuple(Step(leg=leg, group_id=groups.get(leg.server_id)) for leg in proposal.legs)


def stuck_of(proposal: Proposal) -> tuple[Stuck, ...]:
    """Without their refusals, since a plan's row is written at every step."""
    return tuple(replace(each, refusal=None) for each in proposal.stuck)
