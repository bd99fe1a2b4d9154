"""A worker whose batches form by themselves."""

import logging
import queue
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from hostler.model.errors import Unavailable

LOG = logging.getLogger(__name__)
T = TypeVar("T")

# A batch this small shows no load, and one this large has little to gain by growing.
_FEW, _PLENTY = 3, 100
_REST_PER_WORK = 3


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
