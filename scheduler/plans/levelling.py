"""The moves of a rebalance that even out the hosts' loads, or empty some hosts."""

from heapq import heapify, heappop, heappush

import numpy as np

from hostler.model.server_groups import GroupPolicy, Scope
from scheduler.fleet.columns import Mask, Scores
from scheduler.placement.scoring import UNFIT, best_rows
from scheduler.plans.bound import size
from scheduler.plans.draft import Draft
from scheduler.plans.group_policies import MOST_HOSTS
from scheduler.plans.measure import GAP, MARGIN
from scheduler.plans.what_if import Mover, Party


def spread(draft: Draft) -> None:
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
        for party in _parties(draft, names[row]):
            if len(party) <= draft.budget:
                after, gain = loads.forecast(party)
                gains = _gains(draft, party, gain, loads.open & (after <= ceiling))
                offers.append((gains.max() / len(party), party, gains))
        offers.sort(key=lambda offer: -offer[0])
        if any(_move(draft, party, gains, "evens out the load") for _, party, gains in offers):
            heappush(fullest, (-loads.values.item(row), row))


def pack(draft: Draft) -> None:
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
        parties = sorted(_parties(draft, name), key=size, reverse=True)
        if sum(map(len, parties)) < counts[row]:
            continue
        for party in parties:
            gains = _gains(draft, party, loads.forecast(party)[1], loads.open & (counts > 0))
            if not _move(draft, party, gains, f"empties {name}"):
                break
        emptied = not counts[row]  # if only past the budget, the next run finishes it
        while draft.budget < 0 if emptied else len(draft.entries) > kept:
            draft.drop_last()


def _parties(draft: Draft, host: str) -> list[Party]:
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


def _gains(draft: Draft, party: Party, gain: Scores, among: Mask) -> Scores:
    draft.sketch.pause()
    among = among & (gain >= MARGIN)
    if among.any():
        among &= draft.allowed(party) & (draft.soft_gain(party) >= 0)
    return np.where(among, gain, UNFIT)


def _move(draft: Draft, party: Party, gains: Scores, why: str) -> bool:
    for row in best_rows(gains, MOST_HOSTS):
        if (step := draft.sketch.step_to(party, row)) and draft.is_welcome(step):
            if draft.add(step, why) >= MARGIN:  # pins and pages may take more than was forecast
                return True
            draft.drop_last()
    return False
