"""Workers whose batches form by themselves."""

import logging
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from itertools import count
from operator import itemgetter
from typing import Generic, TypeVar

from hostler.model.errors import Unavailable
from hostler.runtime import timeslice

LOG = logging.getLogger(__name__)
T = TypeVar("T")

# A batch this small shows no load, and one this large has little to gain by growing.
_FEW, _PLENTY = 3, 100
_REST_PER_WORK = 8


class Batcher(Generic[T]):
    """Hands `handle` whatever arrived while it last ran. A lone item waits for no timer.

    Under steady load it rests between batches, for up to `most_rest` seconds, so that more items
    share what each batch costs.
    """

    def __init__(
        self, name: str, handle: Callable[[list[T]], None], most: int, most_rest: float = 0
    ) -> None:
        self._handle, self._most, self._most_rest = handle, most, most_rest
        self._items: list[T] = []
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._guard = threading.Lock()
        self._stopped = False
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def put(self, item: T) -> None:
        with self._guard:
            if self._stopped:
                raise Unavailable("The service is stopping.")
            self._items.append(item)
            if len(self._items) == 1:
                self._wake.put(None)

    def waiting(self) -> list[T]:
        return self._items[:]

    def stop(self) -> None:
        """Finish what is waiting, then end."""
        with self._guard:
            self._stopped = True
            self._wake.put(None)
        self._thread.join()

    def _work(self) -> None:
        while True:
            with self._guard:
                batch, self._items = self._items[: self._most], self._items[self._most :]
                stopped = self._stopped
            if batch:
                began = time.monotonic()
                try:
                    self._handle(batch)
                except Exception:
                    LOG.exception("%s failed on a batch of %d", self._thread.name, len(batch))
                if self._most_rest and len(batch) > _FEW and 0 < len(self._items) < _PLENTY:
                    time.sleep(min(self._most_rest, _REST_PER_WORK * (time.monotonic() - began)))
            elif stopped:
                return
            else:
                self._wake.get()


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
        self._tickets: Batcher[None] = Batcher(name, self._run_batches, most, most_rest)

    def put(self, owner: Hashable, item: T, weight: int = 1) -> None:
        with self._guard:
            self._tickets.put(None)  # first, since it refuses once the stop has begun
            self._queues.setdefault(owner, deque()).append((next(self._arrivals), weight, item))

    def stop(self) -> None:
        """Finish what is waiting, then end."""
        self._tickets.stop()

    def _run_batches(self, tickets: list[None]) -> None:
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
