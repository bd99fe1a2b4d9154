"""What the driver needs from a broker: named queues of bytes."""

import logging
import os
from collections.abc import Sequence
from typing import NamedTuple, Protocol

LOG = logging.getLogger(__name__)

# How long a consumer waits for a message before it looks whether it should stop.
POLL_SECONDS = 0.25
# A connection that is silent for this long is replaced. Senders give up well before.
SOCKET_TIMEOUT_SECONDS = 5.0
CONNECT_TIMEOUT_SECONDS = 3.0
REPLY_QUEUE_SECONDS = 60
AGENT_QUEUE_SECONDS = 86_400
# The most messages that a consumer takes at once, so that its peers get their share.
BATCH_SIZE = 64


class Queue(NamedTuple):
    name: str
    # One process's replies. The broker drops such a queue once nobody reads it.
    transient: bool = False
    # The broker reserves one message for a consumer, and not a batch.
    singly: bool = False
    # One agent's commands. It outlasts the agent's restarts, but not its retirement.
    personal: bool = False

    @property
    def idle_seconds(self) -> int | None:
        """How long the broker keeps it once it is out of use, if not for ever."""
        if self.transient:
            return REPLY_QUEUE_SECONDS
        return AGENT_QUEUE_SECONDS if self.personal else None


class Producer(Protocol):
    """One connection, used by one thread, and closed after any error."""

    def push(self, messages: Sequence[tuple[Queue, bytes]]) -> None:
        """Return once the broker holds them all."""

    def keep_alive(self) -> None: ...

    def close(self) -> None: ...


class Consumer(Protocol):
    """One connection, used by one thread, and closed after any error."""

    def take(self, limit: int) -> list[bytes]:
        """Remove the oldest messages, waiting up to POLL_SECONDS for the first."""

    def close(self) -> None: ...


class Broker(Protocol):
    def producer(self) -> Producer: ...

    def consumer(self, queue: Queue) -> Consumer: ...


class Outage:
    """Logs one line when a connection is lost and one when it is back, however long that takes."""

    def __init__(self, activity: str) -> None:
        self._activity = activity
        self._ongoing = False

    def begin(self, error: Exception) -> None:
        if not self._ongoing:
            self._ongoing = True
            LOG.warning("Cannot %s, and will keep trying: %s", self._activity, describe(error))

    def end(self) -> None:
        if self._ongoing:
            self._ongoing = False
            LOG.info("Able to %s again", self._activity)


def describe(error: Exception) -> str:
    # Green sockets give only a code, such as ECONNREFUSED, and redis-py wraps it in its own error.
    for cause in error, None if error.__suppress_context__ else error.__context__:
        if isinstance(cause, ConnectionError) and cause.errno:
            return os.strerror(cause.errno)
    return str(error) or type(error).__name__
