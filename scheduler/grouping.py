"""Two small jobs on dictionaries."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import TypeVar

K = TypeVar("K")
T = TypeVar("T")


def group_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """Keys and items keep their order."""
    found: dict[K, list[T]] = {}
    for item in items:
        found.setdefault(key(item), []).append(item)
    return found


def add_count(counts: Counter[K], key: K, number: int) -> None:
    """A count of 0 is left out."""
    counts[key] += number
    if not counts[key]:
        del counts[key]
