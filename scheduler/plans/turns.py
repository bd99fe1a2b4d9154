"""Shares the scheduler's one processor between a long plan and the placing of servers."""

import time
from collections.abc import Callable

_SHORTEST_TURN, _LONGEST_TURN = 0.002, 0.05
_SHARE = 0.5  # of the time that it last waited, so that steady batches do not starve it


class Turns:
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
