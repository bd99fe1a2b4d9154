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
    """A limit on how many tasks do something at once.

    Owners take turns, and of one owner's tasks the first to ask is served first.
    """

    def __init__(self, count: int) -> None:
        self._free = count  # below 0 while a task that was let pass has one
        self._queues: dict[str, deque[Signal]] = {}  # by owner, in the order of their turns

    def take(self, owner: str = "", turn: Signal | None = None) -> Steps[bool]:
        """Returns whether the task had to wait. `turn` is for `let_pass`."""
        if self._free > 0:
            self._free -= 1
            return False
        self._queues.setdefault(owner, deque()).append(turn := turn or Signal())
        yield turn
        return True

    def let_pass(self, owner: str, turn: Signal) -> None:
        """Beyond the limit, for a task that has nothing left to do but end."""
        if turn in (queue := self._queues.get(owner, deque())):
            queue.remove(turn)
            if not queue:
                del self._queues[owner]
            self._free -= 1
            turn.fire()

    def give_back(self) -> None:
        if self._free < 0 or not self._queues:
            self._free += 1
            return
        queue = self._queues.pop(owner := next(iter(self._queues)))
        turn = queue.popleft()
        if queue:
            self._queues[owner] = queue
        turn.fire()
