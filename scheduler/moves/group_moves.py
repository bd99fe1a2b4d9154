"""Places servers of different sizes that move as one: all of them, or none."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import astuple, replace

from hostler.model.allocations import Amounts
from hostler.model.server_groups import GroupPolicy
from scheduler.explain.refusals import Suggestions
from scheduler.placement.decisions import Decision, decide
from scheduler.placement.planner import Placement, Planner
from scheduler.placement.request_specs import RequestSpec
from scheduler.placement.scoring import UNFIT, best_rows

_MOST_DOMAINS = 64  # of those that have the amounts, and are tried
_NO_ADVICE = Suggestions()


def place_together(
    planner: Planner,
    demands: Sequence[RequestSpec],
    members: Mapping[str, int],
    preferred: Sequence[str | None] = (),
    advice: Suggestions = _NO_ADVICE,
) -> Decision:
    """The placements are in the demands' order, and stay claimed in the planner's fleet.

    The demands are of one group, or there is one. `members` leaves their own servers out.
    """
    if preferred and all(preferred):
        there = [_only_on(demand, host) for demand, host in zip(demands, preferred, strict=True)]
        if (decision := _place_all(planner, there, members)).placed:
            return decision
    group = demands[0].group
    if members or len(demands) == 1 or group is None or group.policy is not GroupPolicy.AFFINITY:
        return _place_all(planner, demands, members, advice)

    largest = max(demands, key=_size)
    scores = planner.scorer.scores(planner.request(largest, {})).copy()
    if not (best := best_rows(scores, 1)):
        return _place_all(planner, [largest], members)
    fleet, total = planner.fleet, sum((demand.shape.amounts for demand in demands), Amounts())
    for resource, need in enumerate(astuple(total)):
        scores[planner.sum_by_domain(fleet.everyone.free(resource), group.scope) < need] = UNFIT
    domains = fleet.domains(group.scope)
    for _ in range(_MOST_DOMAINS):
        if not (rows := best_rows(scores, 1)):
            break
        if (decision := _place_all(planner, demands, {fleet.names[rows[0]]: 1})).placed:
            return decision
        scores[np.flatnonzero(domains == domains[rows[0]])] = UNFIT
    return _place_all(planner, demands, {fleet.names[best[0]]: 1})  # for its reason


def _place_all(
    planner: Planner,
    demands: Sequence[RequestSpec],
    members: Mapping[str, int],
    advice: Suggestions = _NO_ADVICE,
) -> Decision:
    placed: dict[int, Placement] = {}
    present = Counter(members)
    for at in sorted(range(len(demands)), key=lambda at: _size(demands[at]), reverse=True):
        decision = decide(planner, demands[at], present, advice)
        if not decision.placed:
            planner.undo(list(placed.values()))
            return decision
        placed[at] = decision.placed[0]
        present.update(decision.hosts)
    return Decision([placed[at] for at in range(len(demands))])


def _only_on(demand: RequestSpec, host: str | None) -> RequestSpec:
    hints = demand.spec.hints
    return replace(demand, spec=replace(demand.spec, hints=replace(hints, host=hints.host or host)))


def _size(demand: RequestSpec) -> tuple[int, int]:
    return demand.spec.flavor.memory_mb, demand.spec.flavor.vcpus
