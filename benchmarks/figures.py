"""What a benchmark is given, and what it gives back.

A benchmark is a module with ``def run(plan: Plan) -> Iterable[Figure]``. It sets up once, then
makes ``plan.repeat`` passes and gives each figure once in each. Those of one name become a median.
"""

import statistics
from collections.abc import Iterable
from typing import TypeVar

import msgspec

T = TypeVar("T")


class CannotMeasure(Exception):
    """Something is missing, or the work that was to be timed went wrong."""


class Plan(msgspec.Struct, frozen=True):
    repeat: int = 3
    quick: bool = False  # tiny sizes, which show only that the benchmark works

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full


class Target(msgspec.Struct, frozen=True, omit_defaults=True):
    at_least: float | None = None
    at_most: float | None = None

    def met_by(self, value: float) -> bool:
        high_enough = self.at_least is None or value >= self.at_least
        return high_enough and (self.at_most is None or value <= self.at_most)


def at_least(value: float) -> Target:
    return Target(at_least=value)


def at_most(value: float) -> Target:
    return Target(at_most=value)


class Figure(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str  # the row's words in the table
    value: float
    unit: str
    target: Target | None = None
    passes: tuple[float, ...] = ()  # filled in by medians()


def medians(figures: Iterable[Figure]) -> list[Figure]:
    by_name: dict[str, list[Figure]] = {}
    for figure in figures:
        by_name.setdefault(figure.name, []).append(figure)
    found = []
    for same in by_name.values():
        values = tuple(float(figure.value) for figure in same)
        found.append(
            msgspec.structs.replace(same[0], value=statistics.median(values), passes=values)
        )
    return found
