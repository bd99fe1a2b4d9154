"""Finds hosts for as many of some parties as it can."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple

from hostler.model.allocations import Amounts
from hostler.model.plans import Stuck
from scheduler.fleet.columns import CPU, DISK, MEMORY, Mask
from scheduler.placement.scoring import UNFIT
from scheduler.plans.group_moves import refused
from scheduler.plans.what_if import Party, TrialMove, WhatIfFleet

MOST_TRIES = 600  # beyond one for each party
_MOST_CHOICES = 16  # of hosts for one party


class Arrangement(NamedTuple):
    steps: list[TrialMove]
    stranded: list[Stuck]
    cut_short: bool = False  # the search ran out of time or tries, so a better one may exist


def arrange(sketch: WhatIfFleet, parties: Sequence[Party]) -> Arrangement:
    """The steps stay taken. The weighers choose, unless that strands a server."""
    steps, stuck = in_turn(sketch, parties)
    if not stuck or not steps:
        return Arrangement(steps, stuck)
    undo(sketch, steps)
    better, cut_short = _search(sketch, parties, len(stuck))
    steps = better or steps
    for step in steps:
        sketch.take(step)
    placed = {step.party[0].server.id for step in steps}
    late, stuck = in_turn(sketch, [p for p in parties if p[0].server.id not in placed])
    return Arrangement(steps + late, stuck, cut_short and bool(stuck))


def in_turn(sketch: WhatIfFleet, parties: Sequence[Party]) -> tuple[list[TrialMove], list[Stuck]]:
    steps, stuck = [], []
    for party in parties:
        step, decision = sketch.best_step(party)
        if step:
            sketch.take(step)
            steps.append(step)
        else:
            stuck += refused(party, decision.refusal)
    return steps, stuck


def undo(sketch: WhatIfFleet, steps: Sequence[TrialMove]) -> None:
    for step in reversed(steps):
        sketch.take(step, -1)


def _search(
    sketch: WhatIfFleet, parties: Sequence[Party], to_beat: int
) -> tuple[list[TrialMove] | None, bool]:
    """Depth first and tightest host first, for steps that strand fewer servers than that.

    It also says whether it had to stop early.
    """
    fewest = _fewest_stranded(sketch, parties)
    best, tries, stranded = None, MOST_TRIES + len(parties), 0
    path: list[TrialMove | Party] = []  # a party that is there itself is left behind
    choices = [_choices(sketch, parties[0])]
    while choices and tries and to_beat > fewest and sketch.in_time():
        if len(path) == len(choices):
            if isinstance(last := path.pop(), TrialMove):
                sketch.take(last, -1)
            else:
                stranded -= len(last)
        if stranded >= to_beat or (choice := next(choices[-1], None)) is None:
            choices.pop()
            continue
        path.append(choice)
        if isinstance(choice, TrialMove):
            sketch.take(choice)
            tries -= 1
        else:
            stranded += len(choice)
        if len(path) < len(parties):
            choices.append(_choices(sketch, parties[len(path)]))
        elif stranded < to_beat:
            best, to_beat = [each for each in path if isinstance(each, TrialMove)], stranded
    undo(sketch, [each for each in path if isinstance(each, TrialMove)])
    return best, bool(choices) and to_beat > fewest


def _choices(sketch: WhatIfFleet, party: Party) -> Iterator[TrialMove | Party]:
    rows = np.flatnonzero(sketch.scores(party) > UNFIT)
    hosts = sketch.fleet.everyone
    rows = rows[np.lexsort((hosts.spare(CPU)[rows], hosts.spare(MEMORY)[rows]))]
    if len(party) > 1 and (group := sketch.group_of(party)):
        for resource, need in enumerate(astuple(_amounts(sketch, party))):
            free = sketch.planner.sum_by_domain(hosts.free(resource), group.scope)
            rows = rows[free[rows] >= need]
        _, firsts = np.unique(sketch.fleet.domains(group.scope)[rows], return_index=True)
        rows = rows[np.sort(firsts)]
    for row in islice(rows, _MOST_CHOICES):
        if step := sketch.step_to(party, int(row)):
            yield step
    yield party


def _fewest_stranded(sketch: WhatIfFleet, parties: Sequence[Party]) -> int:
    """Those that fit nowhere, and as many more as the room of all useful hosts falls short by."""
    if any(m.server.lease_id or m.server.spec.hints.same_host for p in parties for m in p):
        return 0  # their room depends on the time, or on where others go
    useful: Mask = np.zeros(len(sketch.fleet), np.bool_)
    hopeless, needs = 0, []
    for party in parties:
        if not (fits := sketch.scores(party) > UNFIT).any():
            hopeless += len(party)
        elif len(party) == 1:
            useful |= fits
            needs.append(astuple(_amounts(sketch, party)))
    if not needs:
        return hopeless
    sums = np.cumsum(np.sort(needs, axis=0), axis=0)
    room = [sketch.fleet.everyone.free(resource)[useful].sum() for resource in (CPU, MEMORY, DISK)]
    return hopeless + int((sums > room).any(axis=1).sum())


def _amounts(sketch: WhatIfFleet, party: Party) -> Amounts:
    return sum((sketch.demand(mover).shape.amounts for mover in party), Amounts())
