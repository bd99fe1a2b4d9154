"""What projects have held over time. Months are those of UTC, written as 2030-01."""

import calendar
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

SECONDS_PER_HOUR = 3600
# Those that every report lists. The names of resources are stored, and public.
USUAL_RESOURCES = ("instances", "vcpus", "memory_mb", "disk_gb")


class Holding(Struct, frozen=True):
    """What a server holds for a time. A new kind of resource needs only a name here."""

    flavor: str
    resources: dict[str, int]


class Period(NamedTuple):
    """A time for which a server held the same."""

    server_id: str
    project_id: str
    name: str  # of the server
    holding: Holding
    started_at: float
    ended_at: float

    def seconds_within(self, start: float, end: float) -> float:
        return max(0.0, min(self.ended_at, end) - max(self.started_at, start))


class Totals(defaultdict[str, float]):
    """By resource, its amounts times the seconds for which they were held."""

    def __init__(self, seconds: dict[str, float] | None = None) -> None:
        super().__init__(float, seconds or {})

    def add(self, holding: Holding, seconds: float) -> None:
        for resource, amount in holding.resources.items():
            self[resource] += amount * seconds

    def hours(self, resource: str) -> float:
        return self.get(resource, 0.0) / SECONDS_PER_HOUR


def month_of(moment: float) -> str:
    year, month = time.gmtime(moment)[:2]
    return f"{year:04}-{month:02}"


def bounds_of(month: str) -> tuple[float, float]:
    """Its first moment, and that of the next month."""
    year, number = map(int, month.split("-"))
    start = float(calendar.timegm((year, number, 1, 0, 0, 0)))
    return start, start + calendar.monthrange(year, number)[1] * 24 * SECONDS_PER_HOUR


def months_of(period: Period) -> Iterator[tuple[str, float]]:
    """Each month that it reaches into, with its seconds there."""
    start = period.started_at
    while start < period.ended_at:
        month = month_of(start)
        end = bounds_of(month)[1]
        yield month, period.seconds_within(start, end)
        start = end
