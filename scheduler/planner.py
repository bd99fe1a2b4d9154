"""Turns a demand into a decision. No I/O and no clock."""

from collections import Counter
from collections.abc import Mapping
from random import Random

import numpy as np
from msgspec.structs import replace

from hostler.model.decisions import Decision
from hostler.model.groups import Policy
from scheduler import refusals
from scheduler.demands import Demand
from scheduler.fleet import Fleet, Scores
from scheduler.loading import RuleSet
from scheduler.rules import Request
from scheduler.scoring import UNFIT, Scorer, roomiest


class Planner:
    def __init__(
        self,
        fleet: Fleet,
        rules: RuleSet,
        rng: Random,
        host_subset_size: int = 1,
        count_new_members: bool = True,
    ) -> None:
        self.fleet = fleet
        self._rules, self._rng = rules, rng
        self._subset_size = host_subset_size
        self._count_new_members = count_new_members
        self._scorer = Scorer(fleet, rules)

    def plan(self, demand: Demand, members: Counter[str]) -> Decision:
        """Decide, and count what was placed in the fleet and in `members`.

        `members` is where the demand's group has its claims. A demand that falls short of its
        `min_count`, or makes a rule raise, leaves both as they were.
        """
        rows: list[int] = []
        refusal = None
        try:
            unplaced = self._place(demand, self._request(demand, members), rows)
            if unplaced is not None:
                filters = self._rules.filters
                refusal = refusals.explain(self.fleet, filters, unplaced, demand, len(rows))
        except Exception:
            self._undo(demand, rows)
            raise
        if len(rows) < demand.min_count:
            self._undo(demand, rows)
            return Decision((), refusal)
        hosts = tuple([self.fleet.names[row] for row in rows])
        if demand.group and self._count_new_members:
            members.update(hosts)
        return Decision(hosts, refusal)

    def _request(self, demand: Demand, members: Counter[str]) -> Request:
        failed_hosts = demand.retry.failed_hosts if demand.retry else ()
        if demand.group is None:
            return Request(demand.shape, failed_hosts)
        occupied: Mapping[str, int] = members
        if demand.retry and demand.retry.named_hosts:
            # The late check saw real guests, and they outrank the claims.
            seen = Counter(demand.retry.named_hosts)
            occupied = seen if demand.group.policy is Policy.AFFINITY else seen | members
        column = self.fleet.column_of(occupied)
        return Request(demand.shape, failed_hosts, demand.group, column, bool(occupied))

    def _place(self, demand: Demand, request: Request, rows: list[int]) -> Request | None:
        """Claim a host for each server, adding it to `rows`. Returns the one that found none.

        The servers are equal, so taking any host that passes never lowers how many fit. Only
        affinity has to look ahead, since its first choice binds the others.
        """
        grouped = demand.group is not None and demand.count > 1 and self._count_new_members
        affine = grouped and request.policy is Policy.AFFINITY
        for _ in range(demand.count):
            scores = self._scorer.scores(request)
            if affine and not rows:
                filters = self._rules.filters.values()
                scores = roomiest(filters, self.fleet.everyone, request, scores, demand.count)
            row = self._choose(scores)
            if row is None:
                return request
            self.fleet.claim(row, demand.shape.amounts)
            rows.append(row)
            if affine and len(rows) == 1:
                request.members[:] = 0  # stay together, even in a group that is already split
            if grouped:
                request.members[row] += 1
                request = replace(request, has_members=True)
        return None

    def _choose(self, scores: Scores) -> int | None:
        if not len(scores):
            return None
        if self._subset_size == 1:
            row = int(scores.argmax())
            return row if scores[row] > UNFIT else None
        rows = np.flatnonzero(scores > UNFIT)
        if len(rows) > self._subset_size:
            rows = rows[np.argpartition(-scores[rows], self._subset_size)[: self._subset_size]]
        return int(rows[self._rng.randrange(len(rows))]) if len(rows) else None

    def _undo(self, demand: Demand, rows: list[int]) -> None:
        for row, count in Counter(rows).items():
            self.fleet.claim(row, demand.shape.amounts, -count)
