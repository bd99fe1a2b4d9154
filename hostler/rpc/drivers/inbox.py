"""Receiving: a thread that reads one queue, the pool that handles its messages, and replies."""

import logging
import secrets
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing

from hostler.rpc.drivers import envelopes
from hostler.rpc.drivers.broker import (
    BATCH_SIZE,
    POLL_SECONDS,
    Broker,
    Consumer,
    Outage,
    Queue,
    describe,
)
from hostler.rpc.drivers.envelopes import Reply, split
from hostler.rpc.drivers.outbox import Outbox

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
        critical: bool = True,
    ) -> None:
        self._outage = Outage(f"read the queue {queue.name}", critical)
        self._broker = broker
        self._queue = queue
        self._deliver = deliver
        self._room = room
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"rpc-{queue.name}", daemon=True)
        self._thread.start()

    def request_stop(self) -> None:
        self._stopping.set()

    def stop(self) -> None:
        """A frozen broker may hold the thread for longer. It then ends by itself."""
        self.request_stop()
        self._thread.join(_STOP_SECONDS)

    def _connect(self) -> Consumer:
        return self._broker.consumer(self._queue)

    def _on_failure(self, error: Exception) -> None:
        """The connection was lost, or could not be made."""

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                with closing(self._connect()) as consumer:
                    while not self._stopping.is_set():
                        if room := self._room():
                            taken = consumer.take(min(room, BATCH_SIZE))
                            self._outage.end()
                            self._hand_over(taken)
                    self._hand_over(consumer.cancel())
            except Exception as error:
                if not self._stopping.is_set():
                    self._on_failure(error)
                    self._outage.begin(error)
                self._stopping.wait(_RECONNECT_SECONDS)
        self._outage.close()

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
        wakeup = threading.Lock()
        wakeup.acquire()
        while True:
            with self._lock:
                self._one_is_waking = False
                body = self._next(wakeup)
            while body is not None:
                try:
                    self._handle(body)
                except BaseException:
                    LOG.exception("A message could not be handled")
                with self._lock:
                    self._unfinished -= 1
                    if self._closed or self._unfinished == self._size - 1:
                        self._finished.notify_all()
                    body = self._next(wakeup)
            if self._closed and not self._unfinished:
                return
            wakeup.acquire()

    def _next(self, wakeup: threading.Lock) -> bytes | None:
        if not self._backlog:
            self._sleepers.append(wakeup)
            return None
        body = self._backlog.popleft()
        if self._backlog:
            self._wake_one()
        return body


class Replies(Reader):
    """Each connection has a new queue, since the last may be held by a node that has stopped."""

    def __init__(self, outbox: Outbox) -> None:
        self._unavailable = outbox.unavailable
        self._calls: dict[int, Future[Reply]] = {}
        self._changed = threading.Condition(threading.Lock())
        self._name: str | None = None
        self._failures = 0
        self._cause: str | None = None
        super().__init__(
            outbox.broker, Queue("of replies"), self._on_replies, critical=outbox.critical
        )

    def call(self, send: Callable[[str, int], None], deadline: float) -> Reply | None:
        """`send` gets the reply queue's name and the call's id. None if no reply comes in time."""
        # Every host that is called learns the queue's name, and must not answer others' calls.
        call_id = secrets.randbits(63)
        with self._changed:
            seen = self._failures
            self._changed.wait_for(
                lambda: self._name or self._failures > seen, deadline - time.monotonic()
            )
            if not (name := self._name):
                if self._cause:
                    raise self._unavailable(self._cause)
                return None
            reply = self._calls[call_id] = Future()
        try:
            send(name, call_id)
            return reply.result(max(deadline - time.monotonic(), 0))
        except TimeoutError:
            return None
        finally:
            self._calls.pop(call_id, None)

    def close(self) -> None:
        self.stop()
        self._on_failure(OSError("the connection was closed"))

    def _connect(self) -> Consumer:
        queue = Queue(f"reply-{uuid.uuid4().hex}", transient=True)
        consumer = self._broker.consumer(queue)
        with self._changed:
            self._name, self._cause = queue.name, None
            self._changed.notify_all()
        return consumer

    def _on_failure(self, error: Exception) -> None:
        """Replies go with the queue, and their callers would wait out their timeouts."""
        cause = describe(error)
        with self._changed:
            self._name, self._cause = None, cause
            self._failures += 1
            self._changed.notify_all()
            waiting = list(self._calls)
        for call_id in waiting:
            if call := self._calls.pop(call_id, None):
                call.set_exception(self._unavailable(cause))

    def _on_replies(self, bodies: list[bytes]) -> None:
        for body in bodies:
            try:
                reply = envelopes.decode_reply(body)
            except envelopes.UNREADABLE as error:
                envelopes.log_unreadable("the reply queue", error)
            else:
                if call := self._calls.pop(reply.call_id, None):
                    call.set_result(reply)
