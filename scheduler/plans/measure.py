"""What a rebalance improves: breaches of hard groups, then of soft ones, then the hosts' loads."""

from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np
from msgspec.structs import astuple

from hostler.model.allocations import Amounts
from hostler.model.plans import Balance, Goal
from hostler.model.server_groups import Group, GroupPolicy, Scope
from scheduler.fleet.columns import CPU, DISK, MEMORY, Mask, Scores
from scheduler.plans.what_if import Party, WhatIfFleet

MARGIN = 1e-6  # of `Loads.cost`
GAP = 0.05  # by which a spreading move's destination stays under what its source was
_RESOURCES = (CPU, MEMORY, DISK)


class Domains:
    def __init__(self, sketch: WhatIfFleet) -> None:
        self._rows = sketch.fleet.rows
        self.columns = {scope: sketch.fleet.domains(scope) for scope in Scope}

    def of(self, host: str, scope: Scope) -> int:
        return int(self.columns[scope][self._rows[host]])

    def tally(self, group: Group, members: Mapping[str, int]) -> Counter[int]:
        found: Counter[int] = Counter()
        for host, count in members.items():
            found[self.of(host, group.scope)] += count
        return found

    def breach(self, group: Group, members: Mapping[str, int]) -> int:
        """The members that are out of place, or for a soft group the pairs of them."""
        counts = self.tally(group, members).values()
        if group.policy is GroupPolicy.ANTI_AFFINITY:
            return sum(max(0, count - group.limit) for count in counts)
        if group.policy is GroupPolicy.AFFINITY:
            return sum(counts) - max(counts, default=0)
        together = sum(map(_pairs, counts))
        return (
            _pairs(sum(counts)) - together
            if group.policy is GroupPolicy.SOFT_AFFINITY
            else together
        )


class Loads:
    """Each host's fullest resource, with dedicated CPUs, huge pages and bookings counted in."""

    def __init__(self, sketch: WhatIfFleet, goal: Goal) -> None:
        self._sketch, hosts = sketch, sketch.fleet.everyone
        self.open: Mask = hosts.up() & hosts.enabled()
        self._whole = np.array([hosts.whole(resource) for resource in _RESOURCES])
        self._unit = np.where(self._whole > 0, 1 / np.maximum(self._whole, 1), 0)
        self._shares = np.zeros(self._whole.shape)
        self.values: Scores = np.zeros(len(hosts))
        # By size, so that the least cost is at equal loads. To pack is to raise what spread lowers.
        memory = self._whole[MEMORY]
        self._weights = memory / max(1, memory.max(initial=0)) * (-1 if goal is Goal.PACK else 1)
        for names in sketch.pages(sketch.fleet.names, 500):
            self.update(names)

    def update(self, names: Iterable[str]) -> None:
        fleet = self._sketch.fleet
        hosts = [self._sketch.hosts[name] for name in names]
        rows = [fleet.rows[host.name] for host in hosts]
        spare = np.array([fleet.everyone.spare(resource)[rows] for resource in _RESOURCES])
        excess = np.subtract([astuple(h.used) for h in hosts], [astuple(h.capacity) for h in hosts])
        used = self._whole[:, rows] - spare + np.maximum(excess.T, 0)
        self._shares[:, rows] = used * self._unit[:, rows]
        self.values[rows] = self._shares[:, rows].max(axis=0)

    def cost(self, names: Iterable[str]) -> float:
        rows = [self._sketch.fleet.rows[name] for name in names]
        return float((self._weights[rows] * self.values[rows] ** 2).sum())

    def forecast(self, party: Party) -> tuple[Scores, Scores]:
        """If it went to each host: that host's load, and about how much the cost would fall."""
        total = sum((mover.server.spec.flavor.amounts for mover in party), Amounts())
        need, row = np.array(astuple(total)), self._sketch.fleet.rows[party[0].server.at]
        after = (self._shares + need[:, None] * self._unit).max(axis=0)
        left = (self._shares[:, row] - need * self._unit[:, row]).max()
        relief = self._weights[row] * (self.values[row] ** 2 - left**2)
        return after, relief - self._weights * (after**2 - self.values**2)

    def balance(self, broken_groups: int) -> Balance:
        """Of the hosts that take servers."""
        values = self.values[self.open] if self.open.any() else np.zeros(1)
        fleet = self._sketch.fleet
        in_use = (fleet.everyone.claims() > 0) | fleet.everyone.named(fleet.booked)
        return Balance(
            broken_groups=broken_groups,
            hosts_in_use=int(np.count_nonzero(in_use)),
            lowest=shown(values.min()),
            highest=shown(values.max()),
            deviation=shown(values.std()),
        )


def shown(load: float) -> float:
    return round(float(load), 4)


def _pairs(count: int) -> int:
    return count * (count - 1) // 2
