"""A Batcher in which one owner's long run of items holds up nobody else's."""

import threading
from collections import deque
from collections.abc import Callable, Hashable
from itertools import count
from operator import itemgetter
from typing import Generic, TypeVar

from hostler.runtime import timeslice
from hostler.runtime.batcher import Batcher

T = TypeVar("T")


class FairBatcher(Generic[T]):
    """A batch takes an item from each owner in turn, until their weights come to `most`."""

    def __init__(
        self, name: str, handle: Callable[[list[T]], None], most: int, most_rest: float = 0
    ) -> None:
        self._handle, self._most = handle, most
        self._queues: dict[Hashable, deque[tuple[int, int, T]]] = {}  # in the order of their turns
        self._arrivals = count()
        self._guard = threading.Lock()
        # It gets a ticket for each item, and so says when to work, and on how many.
        self._tickets: Batcher[None] = Batcher(name, self._redeem, most, most_rest)

    def put(self, owner: Hashable, item: T, weight: int = 1) -> None:
        with self._guard:
            self._queues.setdefault(owner, deque()).append((next(self._arrivals), weight, item))
        self._tickets.put(None)

    def stop(self) -> None:
        """Finish what is waiting, then end."""
        self._tickets.stop()

    def _redeem(self, tickets: list[None]) -> None:
        left, failure = len(tickets), None
        while left:
            batch = self._take(left)
            left -= len(batch)
            try:
                self._handle(batch)
            except Exception as error:  # the other tickets must not be lost with this batch
                failure = error
            if left:
                timeslice.pause()
        if failure:
            raise failure

    def _take(self, most: int) -> list[T]:
        taken: list[tuple[int, int, T]] = []
        room = self._most
        with self._guard:
            while len(taken) < most and room > 0:
                owner = next(iter(self._queues))
                queue = self._queues.pop(owner)
                taken.append(entry := queue.popleft())
                room -= entry[1]
                if queue:
                    self._queues[owner] = queue
        return [item for _, _, item in sorted(taken, key=itemgetter(0))]
