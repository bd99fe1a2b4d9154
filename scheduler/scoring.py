"""Runs the rules, sharing their work between equal requests."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hostler.model.decisions import Candidate
from hostler.model.labels import lowest
from scheduler.columns import Ints, Scores
from scheduler.fleet import Fleet
from scheduler.loading import RuleSet
from scheduler.rules import Filter, Request, Shape, Weigher
from scheduler.view import Hosts

UNFIT = -np.inf

_MOST_SHAPES = 1024
_MOST_KEPT_SCORES = 16_000_000  # 128 MB


class _Weighing(NamedTuple):
    name: str
    rule: Weigher
    multipliers: Scores | None  # for each host, if any aggregate sets one

    def scores(self, hosts: Hosts, request: Request) -> Scores | Ints:
        values, usual = self.rule.scores(hosts, request), self.rule.multiplier
        if self.multipliers is None and usual == 1:
            return values
        multiplier = usual if self.multipliers is None else hosts.pick(self.multipliers)
        weighted: Scores = np.multiply(values, multiplier)
        return weighted


class _Rules(NamedTuple):
    filters: list[Filter]
    weighers: list[_Weighing]

    def that(self, shape_only: bool) -> "_Rules":
        return _Rules(
            [rule for rule in self.filters if rule.shape_only is shape_only],
            [each for each in self.weighers if each.rule.shape_only is shape_only],
        )

    def for_request(self, request: Request) -> "_Rules":
        return _Rules(
            [rule for rule in self.filters if rule.applies(request)],
            [each for each in self.weighers if each.rule.applies(request)],
        )

    def apply(self, hosts: Hosts, request: Request, scores: Scores) -> Scores:
        """`scores` is left as it was."""
        for weigher in self.weighers:
            scores = scores + weigher.scores(hosts, request)
        if not self.filters:
            return scores
        first, *others = self.filters
        mask = first.passes(hosts, request)
        for rule in others:
            mask = mask & rule.passes(hosts, request)
        return np.where(mask, scores, UNFIT)


@dataclass(slots=True)
class _Kept:
    request: Request
    rules: _Rules
    scores: Scores
    version: int = -1


class Scorer:
    """It serves one epoch of the fleet, in which no inventory and no label changes."""

    def __init__(self, fleet: Fleet, rules: RuleSet) -> None:
        self._fleet, self.epoch = fleet, fleet.epoch
        everyone = fleet.everyone
        self._filters = {n: rule for n, rule in rules.filters.items() if rule.in_use(everyone)}
        weighings = (_weighing(everyone, *named) for named in rules.weighers.items())
        self._all = _Rules(list(self._filters.values()), [each for each in weighings if each])
        self._by_shape, self._by_request = self._all.that(True), self._all.that(False)
        self._kept: OrderedDict[Shape, _Kept] = OrderedDict()
        in_use = (*self._all.filters, *(each.rule for each in self._all.weighers))
        self.reads_builds = any(rule.reads_builds for rule in in_use)
        self.reads_residents = any(rule.reads_residents for rule in in_use)

    def filters(self, request: Request) -> dict[str, Filter]:
        return {name: rule for name, rule in self._filters.items() if rule.applies(request)}

    def scores(self, request: Request) -> Scores:
        """Each host's score, or UNFIT. Valid until the fleet changes, and to be left as it is."""
        shared = self._scores_of(request.shape)
        return self._by_request.for_request(request).apply(self._fleet.everyone, request, shared)

    def room(self, request: Request, scores: Scores, most: int) -> Ints:
        """At most how many such servers each host could take, up to `most`."""
        room = np.where(scores > UNFIT, most, 0)
        for rule in self.filters(request).values():
            if (limit := rule.room(self._fleet.everyone, request)) is not None:
                room = np.minimum(room, np.maximum(limit, 0))
        return room

    def itemise(self, request: Request, rows: list[int]) -> tuple[Candidate, ...]:
        """The parts that these hosts' scores are the sums of."""
        hosts, names = self._fleet.subset(rows), self._fleet.names
        parts = [
            (each.name, each.scores(hosts, request).tolist())
            for each in self._all.weighers
            if each.rule.applies(request)
        ]
        return tuple(
            Candidate(names[row], {name: round(values[at], 6) + 0.0 for name, values in parts})
            for at, row in enumerate(rows)
        )

    def _scores_of(self, shape: Shape) -> Scores:
        fleet = self._fleet
        kept = self._kept.get(shape) or self._keep(shape)
        self._kept.move_to_end(shape)
        rows = fleet.changed_since(kept.version)
        if rows is None or 4 * len(rows) > len(fleet):
            kept.scores = _evaluate(kept, fleet.everyone)
        elif rows:
            index = np.array(rows)
            kept.scores[index] = _evaluate(kept, fleet.subset(index))
        kept.version = fleet.version
        return kept.scores

    def _keep(self, shape: Shape) -> _Kept:
        most = min(_MOST_SHAPES, 1 + _MOST_KEPT_SCORES // (1 + len(self._fleet)))
        while len(self._kept) >= most:
            self._kept.popitem(last=False)
        request = Request(shape)
        kept = self._kept[shape] = _Kept(request, self._by_shape.for_request(request), np.zeros(0))
        return kept


def _weighing(fleet: Hosts, name: str, rule: Weigher) -> _Weighing | None:
    key = rule.multiplier_key
    if not rule.in_use(fleet):
        return None
    if key is not None and key in fleet.label_keys():
        multipliers = fleet.labels().number(lambda labels: lowest(labels, key, rule.multiplier))
        return _Weighing(name, rule, multipliers)
    return _Weighing(name, rule, None) if rule.multiplier else None


def _evaluate(kept: _Kept, hosts: Hosts) -> Scores:
    return kept.rules.apply(hosts, kept.request, np.zeros(len(hosts)))
