"""Hostler's figures against the best that a peer reached, in whichever of its runs."""

from collections.abc import Sequence
from typing import NamedTuple

from benchmarks.figures import CannotMeasure, Figure, Target, at_least
from benchmarks.load.rows import AS_NOVA_IS, CPU, HOSTS, LATENCY, RATE
from benchmarks.results import Results


class Contest(NamedTuple):
    ours: str
    theirs: str
    more_is_better: bool
    target: Target | None = None


CONTESTS = (
    Contest(RATE, RATE, True, at_least(200)),
    Contest(RATE + AS_NOVA_IS, RATE, True, at_least(100)),
    Contest(LATENCY, LATENCY, False, at_least(20)),
    Contest(CPU, CPU, False),
)


class Outcome(NamedTuple):
    contest: Contest
    ours: Figure
    theirs: Figure
    peer: str

    @property
    def times_better(self) -> float:
        ratio = self.ours.value / self.theirs.value
        return ratio if self.contest.more_is_better else 1 / ratio


def compare(ours: Results, peers: Sequence[Results]) -> list[Outcome]:
    for peer in peers:
        _require_alike(ours, peer)
    outcomes = []
    for contest in CONTESTS:
        theirs = [(figure, peer.label) for peer in peers if (figure := peer.find(contest.theirs))]
        if theirs and (own := ours.find(contest.ours)):
            best = max if contest.more_is_better else min
            outcomes.append(Outcome(contest, own, *best(theirs, key=lambda each: each[0].value)))
    return outcomes


def _require_alike(ours: Results, peer: Results) -> None:
    if peer.machine != ours.machine:
        raise CannotMeasure(f"{peer.label} was measured on another machine")
    own, theirs = ours.find(HOSTS), peer.find(HOSTS)
    if own and theirs and own.value != theirs.value:
        raise CannotMeasure(f"{peer.label} had {theirs.value:g} hosts, and not {own.value:g}")
