"""Plans a few moves, each of which makes the fleet better by one fixed measure."""

from collections.abc import Iterator
from heapq import heapify, heappop, heappush

import numpy as np
from msgspec.structs import replace

from hostler.ledger.moves.placed_servers import PlacedServer
from hostler.model.plans import Balance, Goal, PlanRequest, Proposal, Stuck
from hostler.model.server_groups import Group, GroupPolicy, Scope
from scheduler.fleet.columns import Mask, Scores
from scheduler.placement.scoring import UNFIT, best_rows
from scheduler.plans.balance import GAP, MARGIN, RebalancePlan, shown
from scheduler.plans.search import size
from scheduler.plans.what_if import (
    Mover,
    TrialMove,
    Unit,
    WhatIfFleet,
    refused,
    stuck,
    with_bookings,
)

MOST_HOSTS = 8  # that are tried for one move


def _fix_hard_groups(draft: RebalancePlan) -> list[Stuck]:
    """Returns the servers that keep a group broken. The groups that need fewest moves go first."""
    left: list[Stuck] = []
    for group in sorted(draft.broken(hard=True), key=draft.breach):
        if not draft.goes_on():
            break
        left += (_gather if group.policy is GroupPolicy.AFFINITY else _separate)(draft, group)
    return left


def _fix_soft_groups(draft: RebalancePlan) -> None:
    for group in sorted(draft.broken(hard=False), key=draft.breach, reverse=True):
        while draft.goes_on() and draft.breach(group) and (step := _soft_step(draft, group)):
            draft.add(step, _why(group))


def _separate(draft: RebalancePlan, group: Group) -> list[Stuck]:
    """The smallest members leave each host, rack or zone that has too many."""
    sketch, left = draft.sketch, []

    def is_crowded(server: PlacedServer) -> bool:
        tally = draft.domains.tally(group, sketch.members[group.id])
        return tally[draft.domains.of(server.at, group.scope)] > group.limit

    for server in draft.members_of(group):
        if not is_crowded(server) or not draft.goes_on():
            continue
        if isinstance(mover := draft.mover_of(server), Stuck):
            left.append((server, mover))
        elif step := _best_step(draft, (mover,), sketch.scores((mover,)) > UNFIT):
            draft.add(step, _why(group))
        else:
            left.append((server, _no_host(draft, (mover,))[0]))
    return [reason for server, reason in left if is_crowded(server)]


def _gather(draft: RebalancePlan, group: Group) -> list[Stuck]:
    """Strays move as one, since each alone would still be apart from the others."""
    left: list[Stuck] = []
    for strays in _strays(draft, group):
        found = [draft.mover_of(server) for server in strays]
        party = tuple(each for each in found if isinstance(each, Mover))
        if len(party) < len(found):
            left = left or [each for each in found if isinstance(each, Stuck)]
        elif len(party) > draft.budget:
            reason = f"Mending its group takes {len(party)} moves; the budget has {draft.budget}."
            return [stuck(server, reason) for server in strays]
        elif (step := draft.sketch.best_step(party)[0]) and draft.is_welcome(step):
            draft.add(step, _why(group))
            if not draft.breach(group):
                return []
            draft.drop_last()  # a member that is only booked, or has moved, is elsewhere
        else:
            left = left or _no_host(draft, party)
    return left


def _strays(draft: RebalancePlan, group: Group) -> Iterator[list[PlacedServer]]:
    """All but the members of one domain, the largest first; and at last all."""
    members, domains = draft.members_of(group), draft.domains
    for home, _ in domains.tally(group, draft.sketch.members[group.id]).most_common(MOST_HOSTS):
        if strays := [server for server in members if domains.of(server.at, group.scope) != home]:
            yield strays
    if members:
        yield members


def _soft_step(draft: RebalancePlan, group: Group) -> TrialMove | None:
    """The one that gains most, and of those the smallest server's."""
    best, most = None, 0
    for mover in draft.movers(draft.members_of(group)):
        draft.sketch.pause()
        gain = draft.soft_gain((mover,))
        if gain[draft.loads.open].max(initial=0) <= most or not draft.goes_on():
            continue
        gain = np.where(draft.allowed((mover,)), gain, 0)
        if (top := int(gain.max())) > most and (step := _best_step(draft, (mover,), gain == top)):
            best, most = step, top
    return best


def _best_step(draft: RebalancePlan, party: Unit, among: Mask) -> TrialMove | None:
    """To the one of these hosts that does most for the loads."""
    _, gain = draft.loads.forecast(party)
    for row in best_rows(np.where(among, gain, UNFIT), MOST_HOSTS):
        if (step := draft.sketch.step_to(party, row)) and draft.is_welcome(step):
            return step
    return None


def _no_host(draft: RebalancePlan, party: Unit) -> list[Stuck]:
    if refusal := draft.sketch.best_step(party)[1].refusal:
        return with_bookings(draft.sketch, [party], refused(party, refusal))
    reason = "Where it fits, another server's different_host hint names it."
    return [stuck(mover.server, reason) for mover in party]


def _why(group: Group) -> str:
    return f"mends {group.policy} group {group.name}"


def spread(draft: RebalancePlan) -> None:
    """Again and again, the fullest host that can gives up the server that gains most a move."""
    loads, names = draft.loads, draft.sketch.fleet.names
    fullest = [(-loads.values.item(row), row) for row in np.flatnonzero(loads.open).tolist()]
    heapify(fullest)
    while fullest and draft.goes_on():
        _, row = heappop(fullest)
        ceiling = loads.values[row] - GAP
        if ceiling < loads.values[loads.open].min():
            return
        offers = []
        for party in _units(draft, names[row]):
            if len(party) <= draft.budget:
                after, gain = loads.forecast(party)
                gains = _gains(draft, party, gain, loads.open & (after <= ceiling))
                offers.append((gains.max() / len(party), party, gains))
        offers.sort(key=lambda offer: -offer[0])
        if any(_move(draft, party, gains, "evens out the load") for _, party, gains in offers):
            heappush(fullest, (-loads.values.item(row), row))


def pack(draft: RebalancePlan) -> None:
    """Hosts with the fewest servers first. None is begun on unless it could be emptied."""
    loads, fleet = draft.loads, draft.sketch.fleet
    counts = fleet.everyone.claims()
    rows = np.flatnonzero(loads.open & (counts > 0))
    for row in rows[np.lexsort((loads.values[rows], counts[rows]))].tolist():
        if not draft.goes_on():
            return
        name, kept = fleet.names[row], len(draft.entries)
        if draft.sketch.calendar.is_booked(name):
            continue  # it is needed later, so it must not be shown as one to switch off
        parties = sorted(_units(draft, name), key=size, reverse=True)
        if sum(map(len, parties)) < counts[row]:
            continue
        for party in parties:
            gains = _gains(draft, party, loads.forecast(party)[1], loads.open & (counts > 0))
            if not _move(draft, party, gains, f"empties {name}"):
                break
        emptied = not counts[row]  # if only past the budget, the next run finishes it
        while draft.budget < 0 if emptied else len(draft.entries) > kept:
            draft.drop_last()


def _units(draft: RebalancePlan, host: str) -> list[Unit]:
    """Members of an affinity group go together if they must share a host, and only if they do."""
    sketch = draft.sketch
    parties: dict[str, list[Mover]] = {}
    for mover in draft.movers(draft.still_on(host)):
        group, key = sketch.group_of((mover,)), mover.server.id
        if group and group.policy is GroupPolicy.AFFINITY:
            if draft.breach(group):
                continue
            key = group.id if group.scope is Scope.HOST else key
        parties.setdefault(key, []).append(mover)
    return [tuple(some) for some in parties.values()]


def _gains(draft: RebalancePlan, party: Unit, gain: Scores, among: Mask) -> Scores:
    draft.sketch.pause()
    among = among & (gain >= MARGIN)
    if among.any():
        among &= draft.allowed(party) & (draft.soft_gain(party) >= 0)
    return np.where(among, gain, UNFIT)


def _move(draft: RebalancePlan, party: Unit, gains: Scores, why: str) -> bool:
    for row in best_rows(gains, MOST_HOSTS):
        if (step := draft.sketch.step_to(party, row)) and draft.is_welcome(step):
            if draft.add(step, why) >= MARGIN:  # pins and pages may take more than was forecast
                return True
            draft.drop_last()
    return False


def plan_rebalance(sketch: WhatIfFleet, aim: PlanRequest) -> Proposal:
    draft = RebalancePlan(sketch, aim)
    before, former_loads = _balance(draft), draft.loads.values.copy()
    level = pack if aim.goal is Goal.PACK else spread
    while True:  # a later move may make room for a mend that failed
        count = len(draft.entries)
        stuck = _fix_hard_groups(draft)
        _fix_soft_groups(draft)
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


def _balance(draft: RebalancePlan) -> Balance:
    return draft.loads.balance(len(draft.broken(hard=True)))
