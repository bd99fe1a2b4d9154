"""Plans a few moves, each of which makes the fleet better by one fixed measure."""

from msgspec.structs import replace

from hostler.model.plans import Balance, Goal, PlanRequest, Proposal
from scheduler.fleet.columns import Scores
from scheduler.plans import group_policies, levelling
from scheduler.plans.draft import Draft
from scheduler.plans.measure import shown
from scheduler.plans.what_if import WhatIfFleet


def plan_rebalance(sketch: WhatIfFleet, aim: PlanRequest) -> Proposal:
    draft = Draft(sketch, aim)
    before, former_loads = _balance(draft), draft.loads.values.copy()
    level = levelling.pack if aim.goal is Goal.PACK else levelling.spread
    while True:  # a later move may make room for a mend that failed
        count = len(draft.entries)
        stuck = group_policies.mend_hard(draft)
        group_policies.mend_soft(draft)
        level(draft)
        if len(draft.entries) == count or not draft.goes_on():
            break
    legs = draft.legs()
    touched = sorted({host for leg in legs for host in (leg.source, leg.destination)})
    moved = {leg.server_id for leg in legs}

    def of_touched(values: Scores) -> dict[str, float]:
        return {host: shown(values[sketch.fleet.rows[host]]) for host in touched}

    return Proposal(
        legs=legs,
        stuck=tuple(each for each in stuck if each.server_id not in moved),
        before=replace(before, loads=of_touched(former_loads)),
        after=replace(_balance(draft), loads=of_touched(draft.loads.values)),
        cut_short=draft.cut_short,
    )


def _balance(draft: Draft) -> Balance:
    return draft.loads.balance(len(draft.broken(hard=True)))
