"""How long work shares the scheduler's one processor with the placing of servers."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Pacer:
    """Long work calls it often. It does nothing until it is told how to give way."""

    def __init__(self) -> None:
        self.give_way: Callable[[], None] | None = None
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


_SHORTEST_TURN, _LONGEST_TURN = 0.002, 0.05
_SHARE = 0.5  # of the time that it last waited, so that steady batches do not starve it


class TimeSlices:
    """A plan calls it often, and is made to wait whenever its turn is over."""

    def __init__(self, await_batch: Callable[[], None]) -> None:
        self._await_batch, self._ends = await_batch, 0.0

    def __call__(self) -> None:
        if (began := time.monotonic()) < self._ends:
            return
        time.sleep(0)
        # To run beside a batch would lengthen the time for which that holds the counter.
        self._await_batch()
        now = time.monotonic()
        self._ends = now + min(_LONGEST_TURN, max(_SHORTEST_TURN, _SHARE * (now - began)))


_MOST_AT_ONCE = 0.2
_MOST_SAVED = 1.0
_PART_OF_THE_TIME = 0.1


class TimeBudget:
    def __init__(self, timer: Callable[[], float]) -> None:
        self._timer, self._saved, self._since = timer, _MOST_SAVED, timer()

    @contextmanager
    def spending(self) -> Iterator[Callable[[], bool]]:
        """Gives a function that says whether any is left."""
        began = self._timer()
        self._saved = min(_MOST_SAVED, self._saved + _PART_OF_THE_TIME * (began - self._since))
        self._since, deadline = began, began + min(_MOST_AT_ONCE, self._saved)
        yield lambda: self._timer() < deadline
        self._saved -= self._timer() - began
