"""Tells the servers that will find a host whatever the others take, from those that may not.

Placing a server changes one host. So of N servers, one that fits on N hosts can wait until last.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence

import numpy as np

from hostler.ledger.moves.placed_servers import PlacedServer
from hostler.model.server_groups import Group, GroupPolicy, Scope
from scheduler.placement.request_specs import named_by_hints
from scheduler.placement.scoring import UNFIT
from scheduler.plans.group_moves import EVACUATION, parties_of
from scheduler.plans.what_if import Mover, Party, WhatIfFleet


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
    ) -> list[Party]:
        """A quick sieve, before these hosts are taken away. `split` finds all the others easy.

        So many `booked` servers may take their places first.
        """
        left = servers
        if not any(server.spec.hints.same_host for server in servers):
            enough = len(servers) + booked + len(lost)
            left = [s for s in servers if s.group_id or self._for_a_loner(s) < enough]
        if not left:
            return []
        parties = parties_of(self._sketch, (Mover(server, EVACUATION) for server in left))
        return [
            party
            for party, need in zip(parties, self._needs(parties, servers), strict=True)
            if self._remembered(party, lost) - len(lost) < need + booked
        ]

    def split(
        self, parties: Sequence[Party], among: Sequence[PlacedServer]
    ) -> tuple[list[Party], list[Party]]:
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

    def _needs(self, parties: Sequence[Party], servers: Sequence[PlacedServer]) -> list[float]:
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

    def _remembered(self, party: Party, lost: Collection[str]) -> int:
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

    def _count(self, party: Party, members: Counter[str]) -> int:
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


def size(party: Party) -> tuple[int, int]:
    flavors = [mover.server.spec.flavor for mover in party]
    return sum(each.memory_mb for each in flavors), sum(each.vcpus for each in flavors)


def _follows(party: Party) -> bool:
    return any(mover.server.spec.hints.same_host for mover in party)


def _rule(group: Group) -> tuple[GroupPolicy, Scope]:
    return group.policy, group.scope
