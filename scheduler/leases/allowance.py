"""Keeps estimates, which hold up placement while they are made, to a part of the time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

_MOST_AT_ONCE = 0.2
_MOST_SAVED = 1.0
_PART_OF_THE_TIME = 0.1


class Allowance:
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
