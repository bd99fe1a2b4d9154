"""The agent's logic is generators that yield each thing they must do or wait for.

A runner carries the steps out. It advances one generator at a time, so the code between two
yields needs no lock, and a simulation can choose the order, or crash, at every yield.
"""

from collections import deque
from collections.abc import Callable, Generator
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

T = TypeVar("T")


class Do:
    """Call something that may block. The yield gives its result, or raises its error."""

    __slots__ = ("arguments", "function")

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.function, self.arguments = function, arguments


class Sleep(NamedTuple):
    seconds: float


class Signal:
    """Yield it to wait until it next fires. The runner adds to `wakers`."""

    __slots__ = ("wakers",)

    def __init__(self) -> None:
        self.wakers: list[Callable[[], None]] = []

    def fire(self) -> None:
        wakers, self.wakers = self.wakers, []
        for wake in wakers:
            wake()


Steps: TypeAlias = Generator[Do | Sleep | Signal, Any, T]


class Runner(Protocol):
    def start(self, task: Steps[None]) -> None:
        """Have a task run beside the others, from some time after the caller's next yield."""

    def now(self) -> float:
        """Seconds on a clock that never goes back."""


class Slots:
    """A limit on how many tasks do something at once. The first to ask is served first."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._queue: deque[Signal] = deque()

    def take(self) -> Steps[bool]:
        """Returns whether the task had to wait."""
        if self._free:
            self._free -= 1
            return False
        self._queue.append(signal := Signal())
        yield signal
        return True

    def give_back(self) -> None:
        if self._queue:
            self._queue.popleft().fire()
        else:
            self._free += 1
