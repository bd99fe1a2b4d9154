"""When long work gives way to other work in the same process."""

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
