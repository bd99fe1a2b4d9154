"""A process's reply queue, and the calls that wait on it."""

import secrets
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hostler.model.errors import Unavailable
from hostler.rpc.drivers import envelopes
from hostler.rpc.drivers.broker import Broker, Consumer, Queue, describe
from hostler.rpc.drivers.envelopes import Reply
from hostler.rpc.drivers.inbox import Reader


class Call:
    __slots__ = ("_ended", "_outcome", "id", "reply_to")
    _outcome: Reply | Unavailable

    def __init__(self, reply_to: str) -> None:
        # Every host that is called learns the queue's name, and must not answer others' calls.
        self.id = secrets.randbits(63)
        self.reply_to = reply_to
        self._ended = threading.Lock()
        self._ended.acquire()

    def end(self, outcome: Reply | Unavailable) -> None:
        self._outcome = outcome
        self._ended.release()

    def wait(self, deadline: float) -> Reply | None:
        if not self._ended.acquire(timeout=max(deadline - time.monotonic(), 0)):
            return None
        if isinstance(self._outcome, Unavailable):
            raise self._outcome
        return self._outcome


class Replies(Reader):
    """Each connection has a new queue, since the last may be held by a node that has stopped."""

    def __init__(
        self, broker: Broker, unavailable: Callable[[str], Unavailable], vital: bool
    ) -> None:
        self._unavailable = unavailable
        self._calls: dict[int, Call] = {}
        self._changed = threading.Condition(threading.Lock())
        self._name: str | None = None
        self._failures = 0
        self._cause: str | None = None
        super().__init__(broker, Queue("of replies"), self._on_replies, vital=vital)

    @contextmanager
    def expecting(self, deadline: float) -> Iterator[Call | None]:
        """A call whose reply will be read, or None if there was no queue for it in time."""
        with self._changed:
            seen = self._failures
            self._changed.wait_for(
                lambda: self._name or self._failures > seen, deadline - time.monotonic()
            )
            if call := Call(self._name) if self._name else None:
                self._calls[call.id] = call
            elif self._cause:
                raise self._unavailable(self._cause)
        try:
            yield call
        finally:
            if call:
                self._calls.pop(call.id, None)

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
            self._end(call_id, self._unavailable(cause))

    def _on_replies(self, bodies: list[bytes]) -> None:
        for body in bodies:
            try:
                reply = envelopes.decode_reply(body)
            except envelopes.UNREADABLE as error:
                envelopes.log_unreadable("the reply queue", error)
            else:
                self._end(reply.call_id, reply)

    def _end(self, call_id: int, outcome: Reply | Unavailable) -> None:
        if call := self._calls.pop(call_id, None):
            call.end(outcome)
