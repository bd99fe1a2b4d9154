"""Fair queueing: each owner has a share of what may be in flight, and owners take turns."""

import math
import threading
from collections import deque
from collections.abc import Hashable
from typing import Self

from hostler.model.errors import Overloaded

MOST_WAITING = 256  # of one owner


class Permit:
    """One job's hold on its owner's share."""

    __slots__ = ("_semaphore", "admitted", "cost", "owner", "running")
    admitted: threading.Event  # only if it had to wait

    def __init__(self, semaphore: "FairSemaphore", owner: Hashable, cost: int) -> None:
        self._semaphore, self.owner, self.cost, self.running = semaphore, owner, cost, True

    def linger(self, cost: int) -> None:
        """The work is done, and its result holds this much until `end`."""
        self._semaphore.settle(self, cost)

    def end(self) -> None:
        """Safe to repeat."""
        self._semaphore.settle(self, 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end()


class FairSemaphore:
    """A job starts while its owner holds less than `share`, and less than is left of `capacity`.

    So a crowd leaves each a smaller share, and an owner that holds nothing waits only for one of
    the `most_running` places, which go to the waiting owners in turn.
    """

    def __init__(
        self, what: str, share: int, capacity: float = math.inf, most_running: float = math.inf
    ) -> None:
        self._what, self._share = what, share
        self._free, self._places = capacity, most_running
        self._held: dict[Hashable, int] = {}
        self._queues: dict[Hashable, deque[Permit]] = {}  # in the order of their turns
        self._guard = threading.Lock()

    def take(self, owner: Hashable, cost: int = 1) -> Permit:
        """Wait for the owner's turn."""
        permit = Permit(self, owner, cost)
        with self._guard:
            if owner not in self._queues and self._has_room(owner):
                self._start(permit)
                return permit
            if self.waiting(owner) >= MOST_WAITING:
                raise Overloaded(
                    f"{MOST_WAITING} {self._what} are waiting already. "
                    "Nothing was done; try again later."
                )
            permit.admitted = threading.Event()
            self._queues.setdefault(owner, deque()).append(permit)
        permit.admitted.wait()
        return permit

    def waiting(self, owner: Hashable) -> int:
        return len(self._queues.get(owner, ()))

    def settle(self, permit: Permit, cost: int) -> None:
        with self._guard:
            self._charge(permit.owner, cost - permit.cost)
            self._places += permit.running
            permit.cost, permit.running = cost, False
            while self._queues and self._start_next():
                pass

    def _start_next(self) -> bool:
        for owner in self._queues:
            if self._has_room(owner):
                queue = self._queues.pop(owner)
                permit = queue.popleft()
                if queue:
                    self._queues[owner] = queue
                self._start(permit)
                permit.admitted.set()
                return True
        return False

    def _has_room(self, owner: Hashable) -> bool:
        held = self._held.get(owner, 0)
        return self._places > 0 and (not held or held < min(self._share, self._free))

    def _start(self, permit: Permit) -> None:
        self._places -= 1
        self._charge(permit.owner, permit.cost)

    def _charge(self, owner: Hashable, cost: int) -> None:
        self._free -= cost
        if held := self._held.pop(owner, 0) + cost:
            self._held[owner] = held
