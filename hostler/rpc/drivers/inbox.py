"""Receiving: a thread that reads one queue, and a pool of threads that handle its messages."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from contextlib import closing

from hostler.rpc.drivers.broker import (
    BATCH_SIZE,
    POLL_SECONDS,
    Broker,
    Consumer,
    Outage,
    Queue,
    public_cause,
)
from hostler.rpc.drivers.envelopes import split
from hostler.runtime import health

LOG = logging.getLogger(__name__)

_RECONNECT_SECONDS = 0.5
_STOP_SECONDS = 1.0


class Reader:
    """Feeds a queue's messages to `deliver`, takes no more than `room` allows, and reconnects."""

    def __init__(
        self,
        broker: Broker,
        queue: Queue,
        deliver: Callable[[list[bytes]], None],
        room: Callable[[], int] = lambda: BATCH_SIZE,
        vital: bool = True,
    ) -> None:
        self._vital = vital
        self._broker = broker
        self._queue = queue
        self._deliver = deliver
        self._room = room
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"rpc-{queue.name}", daemon=True)
        self._thread.start()

    def ask_to_stop(self) -> None:
        self._stopping.set()

    def stop(self) -> None:
        """A frozen broker may hold the thread for longer. It then ends by itself."""
        self.ask_to_stop()
        self._thread.join(_STOP_SECONDS)

    def _connect(self) -> Consumer:
        return self._broker.consumer(self._queue)

    def _on_failure(self, error: Exception) -> None:
        """The connection was lost, or could not be made."""

    def _run(self) -> None:
        outage = Outage(f"read the queue {self._queue.name}")
        while not self._stopping.is_set():
            try:
                with closing(self._connect()) as consumer:
                    while not self._stopping.is_set():
                        if room := self._room():
                            taken = consumer.take(min(room, BATCH_SIZE))
                            outage.end()
                            health.withdraw(self)
                            self._hand_over(taken)
                    self._hand_over(consumer.cancel())
            except Exception as error:
                if not self._stopping.is_set():
                    self._on_failure(error)
                    outage.begin(error)
                    if self._vital:
                        health.complain(self, "broker", public_cause(error))
                self._stopping.wait(_RECONNECT_SECONDS)
        health.withdraw(self)

    def _hand_over(self, taken: list[bytes]) -> None:
        if taken:
            self._deliver([body for merged in taken for body in split(merged)])


class Workers:
    """Runs up to `size` handlers at once.

    A worker that takes a message wakes one more if others wait. Handlers that never block
    thus share a thread or two, which costs far less than an executor's future and wake-up each.
    """

    def __init__(self, size: int, handle: Callable[[bytes], None]) -> None:
        self._size = size
        self._handle = handle
        self._lock = threading.Lock()
        self._finished = threading.Condition(self._lock)
        self._backlog: deque[bytes] = deque()
        self._unfinished = 0
        self._sleepers: list[threading.Lock] = []
        self._threads = 0
        self._one_is_waking = False
        self._closed = False

    def room(self) -> int:
        """How many more messages could start now. Waits a little if none could."""
        with self._lock:
            if self._unfinished >= self._size:
                self._finished.wait(POLL_SECONDS)
            # Casts that came merged may have overfilled it.
            return max(self._size - self._unfinished, 0)

    def submit(self, bodies: list[bytes]) -> bool:
        """False if the pool is closed, and has not taken them."""
        with self._lock:
            if self._closed:
                return False
            self._backlog.extend(bodies)
            self._unfinished += len(bodies)
            self._wake_one()
            return True

    def close(self) -> None:
        """Wait for every message that was submitted."""
        with self._lock:
            self._closed = True
            self._finished.wait_for(lambda: not self._unfinished)
            while self._sleepers:
                self._sleepers.pop().release()

    def _wake_one(self) -> None:
        if self._one_is_waking:
            return
        if self._sleepers:
            self._one_is_waking = True
            self._sleepers.pop().release()
        elif self._threads < self._size:
            threading.Thread(target=self._work, name="rpc-handler", daemon=True).start()
            self._one_is_waking = True
            self._threads += 1

    def _work(self) -> None:
        bell = threading.Lock()
        bell.acquire()
        while True:
            with self._lock:
                self._one_is_waking = False
                body = self._next(bell)
            while body is not None:
                try:
                    self._handle(body)
                except BaseException:
                    LOG.exception("A message could not be handled")
                with self._lock:
                    self._unfinished -= 1
                    if self._closed or self._unfinished == self._size - 1:
                        self._finished.notify_all()
                    body = self._next(bell)
            if self._closed and not self._unfinished:
                return
            bell.acquire()

    def _next(self, bell: threading.Lock) -> bytes | None:
        if not self._backlog:
            self._sleepers.append(bell)
            return None
        body = self._backlog.popleft()
        if self._backlog:
            self._wake_one()
        return body
