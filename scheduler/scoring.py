"""Runs the rules, sharing their work between equal requests."""

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from scheduler.fleet import Fleet, Hosts, Scores
from scheduler.loading import RuleSet
from scheduler.rules import Filter, Request, Shape, Weigher

UNFIT = -np.inf

_MOST_SHAPES = 1024
_MOST_KEPT_SCORES = 16_000_000  # 128 MB


class _Rules(NamedTuple):
    filters: list[Filter]
    weighers: list[Weigher]

    @classmethod
    def of(cls, rules: RuleSet, shape_only: bool) -> "_Rules":
        return cls(
            [rule for rule in rules.filters.values() if rule.shape_only is shape_only],
            [rule for rule in rules.weighers.values() if rule.shape_only is shape_only],
        )

    def for_request(self, request: Request) -> "_Rules":
        return _Rules(
            [rule for rule in self.filters if rule.applies(request)],
            [rule for rule in self.weighers if rule.applies(request)],
        )

    def apply(self, hosts: Hosts, request: Request, scores: Scores) -> Scores:
        """`scores` is left as it was."""
        for weigher in self.weighers:
            values = weigher.scores(hosts, request)
            scores = scores + (values if weigher.multiplier == 1 else values * weigher.multiplier)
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
    def __init__(self, fleet: Fleet, rules: RuleSet) -> None:
        self._fleet = fleet
        self._by_shape = _Rules.of(rules, shape_only=True)
        self._by_request = _Rules.of(rules, shape_only=False)
        self._kept: OrderedDict[Shape, _Kept] = OrderedDict()

    def scores(self, request: Request) -> Scores:
        """Each host's score, or UNFIT. Only to be read, and only until the fleet changes."""
        shared = self._scores_of(request.shape)
        return self._by_request.for_request(request).apply(self._fleet.everyone, request, shared)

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


def _evaluate(kept: _Kept, hosts: Hosts) -> Scores:
    return kept.rules.apply(hosts, kept.request, np.zeros(len(hosts)))


def roomiest(
    filters: Iterable[Filter], hosts: Hosts, request: Request, scores: Scores, count: int
) -> Scores:
    """Keep the scores of the hosts that fit `count` such servers, or else that fit the most."""
    fits = np.where(scores > UNFIT, count, 0)
    for rule in filters:
        if rule.applies(request) and (room := rule.room(hosts, request)) is not None:
            fits = np.minimum(fits, room)
    return np.where(fits == fits.max(initial=0), scores, UNFIT)
