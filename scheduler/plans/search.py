"""Finds hosts for as many of some servers as it can, and tells which of them need no search."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec.structs import astuple

from hostler.ledger.moves.placed_servers import PlacedServer
from hostler.model.allocations import Amounts
from hostler.model.plans import Stuck
from hostler.model.server_groups import Group, GroupPolicy, Scope
from scheduler.fleet.columns import CPU, DISK, MEMORY, Mask
from scheduler.placement.request_specs import named_by_hints
from scheduler.placement.scoring import UNFIT
from scheduler.plans.what_if import (
    EVACUATION,
    Mover,
    TrialMove,
    Unit,
    WhatIfFleet,
    refused,
    units_of,
)

MOST_TRIES = 600  # beyond one for each party
_MOST_CHOICES = 16  # of hosts for one party


class Arrangement(NamedTuple):
    steps: list[TrialMove]
    stranded: list[Stuck]
    cut_short: bool = False  # the search ran out of time or tries, so a better one may exist


def arrange(sketch: WhatIfFleet, parties: Sequence[Unit]) -> Arrangement:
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


def in_turn(sketch: WhatIfFleet, parties: Sequence[Unit]) -> tuple[list[TrialMove], list[Stuck]]:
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
    sketch: WhatIfFleet, parties: Sequence[Unit], to_beat: int
) -> tuple[list[TrialMove] | None, bool]:
    """Depth first and tightest host first, for steps that strand fewer servers than that.

    It also says whether it had to stop early.
    """
    fewest = _fewest_stranded(sketch, parties)
    best, tries, stranded = None, MOST_TRIES + len(parties), 0
    path: list[TrialMove | Unit] = []  # a party that is there itself is left behind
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


def _choices(sketch: WhatIfFleet, party: Unit) -> Iterator[TrialMove | Unit]:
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


def _fewest_stranded(sketch: WhatIfFleet, parties: Sequence[Unit]) -> int:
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


def _amounts(sketch: WhatIfFleet, party: Unit) -> Amounts:
    return sum((sketch.demand(mover).shape.amounts for mover in party), Amounts())


# Tells the servers that will find a host whatever the others take, from those that may not.
#
# Placing a server changes one host. So of N servers, one that fits on N hosts can wait until last.


class Bound:
    """It keeps its counts, so the sketch must be the same at each use."""

    def __init__(self, sketch: WhatIfFleet) -> None:
        self._sketch = sketch
        self._counts: dict[Hashable, int] = {}
        self._kinds: dict[Hashable, int] = {}
        self._host_kinds: dict[str, int] = {}
        self._widest = {
            scope: int(np.bincount(sketch.fleet.domains(scope)).max(initial=0)) for scope in Scope
        }

    def doubtful(
        self, servers: Sequence[PlacedServer], lost: Collection[str], booked: int
    ) -> list[Unit]:
        """A quick sieve, before these hosts are taken away. `split` finds all the others easy.

        So many `booked` servers may take their places first.
        """
        left = servers
        if not any(server.spec.hints.same_host for server in servers):
            enough = len(servers) + booked + len(lost)
            left = [s for s in servers if s.group_id or self._for_a_loner(s) < enough]
        if not left:
            return []
        parties = units_of(self._sketch, (Mover(server, EVACUATION) for server in left))
        return [
            party
            for party, need in zip(parties, self._needs(parties, servers), strict=True)
            if self._remembered(party, lost) - len(lost) < need + booked
        ]

    def split(
        self, parties: Sequence[Unit], among: Sequence[PlacedServer]
    ) -> tuple[list[Unit], list[Unit]]:
        """The hard ones, hardest first, and the easy ones. All of `among` are to be placed."""
        sketch, parties = self._sketch, sorted(parties, key=size, reverse=True)
        hard, easy = [], []
        for party, need in zip(parties, self._needs(parties, among), strict=True):
            sure = self._count(party, sketch.others(party))
            if sure >= need:
                easy.append(party)
            else:
                # A hint names older servers, which must have moved before it can follow them.
                leaders = [party[0].server.id] if _follows(party) else []
                hard.append((leaders, sure, party))
        return [party for *_, party in sorted(hard, key=lambda each: each[:2])], easy

    def _needs(self, parties: Sequence[Unit], servers: Sequence[PlacedServer]) -> list[float]:
        """On how many hosts each must fit to be easy, if all these servers are to be placed."""
        in_group = Counter(server.group_id for server in servers)
        followed = named_by_hints(s.spec for s in servers if s.spec.hints.same_host)
        needs: list[float] = []
        for party in parties:
            need: float = len(servers)
            group = self._sketch.group_of(party)
            if (
                group and group.policy is GroupPolicy.ANTI_AFFINITY
            ):  # a member may close a whole rack
                need += (in_group[group.id] - 1) * (self._widest[group.scope] - 1)
            if followed and (_follows(party) or any(m.server.id in followed for m in party)):
                need = np.inf
            needs.append(need)
        return needs

    def _for_a_loner(self, server: PlacedServer) -> int:
        """Most servers are in no group, so this is where a survey spends its time."""
        if (count := self._counts.get(key := self._kind(server))) is None:
            count = self._counts[key] = self._count((Mover(server, EVACUATION),), Counter())
        return count

    def _remembered(self, party: Unit, lost: Collection[str]) -> int:
        """It errs on the low side, by counting the party's own servers against it."""
        sketch, group = self._sketch, self._sketch.group_of(party)
        members: Counter[str] = Counter()
        key: Hashable = tuple(self._kind(mover.server) for mover in party)
        if group and group.policy is GroupPolicy.AFFINITY:
            members.update(h for h in sketch.others(party) if h not in lost)
            key = key, _rule(group), frozenset(members)
        elif group and group.policy is GroupPolicy.ANTI_AFFINITY:
            members, key = sketch.members[group.id], (key, group.id)
        elif group:
            key = key, _rule(group)
        if (count := self._counts.get(key)) is None:
            count = self._counts[key] = self._count(party, members)
        return count

    def _kind(self, server: PlacedServer) -> Hashable:
        """All that a demand to evacuate it is made of. Equal specs are read as one object."""
        if (origin := self._host_kinds.get(server.at)) is None:
            sketch = self._sketch
            platform = sketch.fleet.one(sketch.fleet.rows[server.at]).platforms()[0]
            storage = sketch.sharing_storage(server.at)[:1]
            origin = self._kinds.setdefault((platform, storage), len(self._kinds))
            self._host_kinds[server.at] = origin
        uncleared = self._sketch.uncleared.get(server.id)
        return id(server.spec), server.project_id, server.machine, origin, uncleared

    def _count(self, party: Unit, members: Counter[str]) -> int:
        """The hosts that are sure to take all of it."""
        sketch, scorer = self._sketch, self._sketch.planner.scorer
        sure = np.ones(len(sketch.fleet), np.bool_)
        for mover in party:
            sketch.pause()
            request = sketch.planner.request(sketch.demand(mover), members)
            scores = scorer.scores(request)
            if len(party) == 1:
                sure = scores > UNFIT
            elif request.shape.needs.numa:
                return 0  # only a trial tells how many of them a host takes
            else:
                sure &= scorer.room(request, scores, len(party)) == len(party)
        # A server that brings its disks into a storage pool changes every host of it.
        everyone = sketch.fleet.everyone
        pools = np.where(everyone.in_pool_of(party[0].server.at), 0, everyone.storage_pools())[sure]
        return int(np.count_nonzero(pools == 0)) + len(np.unique(pools[pools != 0]))


def size(party: Unit) -> tuple[int, int]:
    flavors = [mover.server.spec.flavor for mover in party]
    return sum(each.memory_mb for each in flavors), sum(each.vcpus for each in flavors)


def _follows(party: Unit) -> bool:
    return any(mover.server.spec.hints.same_host for mover in party)


def _rule(group: Group) -> tuple[GroupPolicy, Scope]:
    return group.policy, group.scope
