"""How long work shares the scheduler's one processor with the placing of servers."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

InTime = Callable[[], bool]  # whether any of the time that some work was given is left
Pause = Callable[[], None]  # long work calls it often, so that other work can run meanwhile

_SHORTEST_SLICE, _LONGEST_SLICE = 0.002, 0.05
_SHARE = 0.5  # of the time that it last waited, so that steady batches do not starve it
_MOST_AT_ONCE, _MOST_SAVED, _PART_OF_THE_TIME = 0.2, 1.0, 0.1


def no_pause() -> None:
    pass


def pages(items: Sequence[T], size: int, pause: Pause) -> Iterator[Sequence[T]]:
    for start in range(0, len(items), size):
        pause()
        yield items[start : start + size]


class Pacer:
    """A `Pause` that does nothing until it is told how to give way."""

    def __init__(self) -> None:
        self.give_way: Pause | None = None
        self._holding = 0

    def __call__(self) -> None:
        if self.give_way and not self._holding:
            self.give_way()

    @contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """To give way while holding a lock that the other work needs would be to wait for ever."""
        self._holding += 1
        try:
            yield
        finally:
            self._holding -= 1


class TimeSlices:
    """A plan calls it often, and is made to wait whenever its slice is spent."""

    def __init__(self, await_batch: Callable[[], None]) -> None:
        self._await_batch, self._ends = await_batch, 0.0

    def __call__(self) -> None:
        if (began := time.monotonic()) < self._ends:
            return
        time.sleep(0)
        # To run beside a batch would lengthen the time for which that holds the write lock.
        self._await_batch()
        now = time.monotonic()
        self._ends = now + min(_LONGEST_SLICE, max(_SHORTEST_SLICE, _SHARE * (now - began)))


class TimeBudget:
    """Keeps estimates, which hold up placement while they are made, to a part of the time."""

    def __init__(self, timer: Callable[[], float]) -> None:
        self._timer, self._saved, self._since = timer, _MOST_SAVED, timer()

    @contextmanager
    def spending(self) -> Iterator[InTime]:
        began = self._timer()
        self._saved = min(_MOST_SAVED, self._saved + _PART_OF_THE_TIME * (began - self._since))
        self._since, deadline = began, began + min(_MOST_AT_ONCE, self._saved)
        yield lambda: self._timer() < deadline
        self._saved -= self._timer() - began
