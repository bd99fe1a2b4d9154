"""What the driver needs from a broker: named queues of bytes, over TLS if that is asked for."""

import errno
import logging
import os
import re
import socket
import ssl
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from oslo_config import cfg

from hostler.conf.options.common import RABBIT_GROUP, REDIS_GROUP
from hostler.model.errors import ConfigError
from hostler.rpc.drivers.url import BrokerUrl
from hostler.runtime import health, tls

LOG = logging.getLogger(__name__)

# How long a consumer waits for a message before it looks whether it should stop.
POLL_SECONDS = 0.25
# A connection that is silent for this long is replaced. Senders give up well before.
SOCKET_TIMEOUT_SECONDS = 5.0
CONNECT_TIMEOUT_SECONDS = 3.0
# An idle connection is tried this often, so that a vanished or full broker is noticed.
PROBE_SECONDS = 5.0
REPLY_QUEUE_SECONDS = 60
AGENT_QUEUE_SECONDS = 86_400
# The most messages that a consumer takes at once, so that its peers get their share.
BATCH_SIZE = 64

_AWAY = (ConnectionError, TimeoutError, socket.gaierror, FileNotFoundError)
_NO_ROUTE = (errno.EHOSTUNREACH, errno.ENETUNREACH, errno.ENETDOWN, errno.EADDRNOTAVAIL)

_HUNG_UP = re.compile("closed by server|unexpectedly closed|Socket closed")
_FILES = ("ssl_ca_file", "ssl_cert_file", "ssl_key_file")


class Queue(NamedTuple):
    name: str
    # One process's replies. The broker drops such a queue once nobody reads it.
    transient: bool = False
    # The broker reserves one message for a consumer, and not a batch.
    prefetch_one: bool = False
    # One agent's commands. It outlasts the agent's restarts, but not its retirement.
    per_agent: bool = False

    @property
    def idle_seconds(self) -> int | None:
        """How long the broker keeps it once it is out of use, if not for ever."""
        if self.transient:
            return REPLY_QUEUE_SECONDS
        return AGENT_QUEUE_SECONDS if self.per_agent else None


class Message(NamedTuple):
    queue: Queue
    body: bytes
    # For a call: the seconds after which nobody waits for it, and the broker may drop it.
    ttl: float | None = None


class WritesRefused(Exception):
    """The broker answers, but takes no messages. Anyone may see the text, so it has no address."""

    def __init__(self, cause: str, reconnect: bool = True) -> None:
        super().__init__(cause)
        self.reconnect = reconnect


class Producer(Protocol):
    """One connection, used by one thread, and closed after any error that asks to reconnect."""

    def push(self, messages: Sequence[Message]) -> None:
        """Return once the broker holds them all."""

    def probe(self) -> None:
        """Raise as `push` would, and leave nothing behind."""

    def close(self) -> None: ...


class Consumer(Protocol):
    """One connection, used by one thread, and closed after any error."""

    def take(self, limit: int) -> list[bytes]:
        """Remove the oldest messages, waiting up to POLL_SECONDS for the first."""

    def cancel(self) -> list[bytes]:
        """Take no more. Returns the messages on their way that the broker will not take back."""

    def close(self) -> None: ...


class Broker(Protocol):
    def producer(self) -> Producer: ...

    def consumer(self, queue: Queue) -> Consumer: ...


class Outage:
    """Logs one line when a connection is lost and one when it is back, however long that takes.

    Meanwhile /healthcheck fails, if the broker is `critical`.
    """

    def __init__(self, activity: str, critical: bool) -> None:
        self._activity, self._critical = activity, critical
        self._ongoing = False

    def begin(self, error: Exception) -> None:
        if not self._ongoing:
            self._ongoing = True
            LOG.warning("Cannot %s, and will keep trying: %s", self._activity, describe(error))
        if self._critical:
            health.report_failure(self, "broker", _public_cause(error))

    def end(self) -> None:
        if self._ongoing:
            self._ongoing = False
            LOG.info("Able to %s again", self._activity)
            self.close()

    def close(self) -> None:
        health.clear_failure(self)


def describe(error: Exception) -> str:
    # Green sockets give only a code, such as ECONNREFUSED.
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return str(error) or type(error).__name__


def is_transient(error: Exception) -> bool:
    """False if the broker is there, and has refused this client."""
    no_route = isinstance(error, OSError) and error.errno in _NO_ROUTE
    return no_route or isinstance(error, (*_AWAY, WritesRefused))


def _public_cause(error: Exception) -> str:
    """For /healthcheck, which anyone may read."""
    if isinstance(error, WritesRefused):
        return str(error)
    return "it cannot be reached" if is_transient(error) else "it has refused this service"


def context_for(conf: cfg.ConfigOpts, url: BrokerUrl) -> ssl.SSLContext | None:
    """None for plain text. An option that promises TLS where there would be none is refused."""
    rabbit = conf[RABBIT_GROUP].ssl
    if rabbit and url.scheme != "rabbit":
        raise ConfigError(f"[{RABBIT_GROUP}] ssl needs a rabbit:// transport_url")
    context = None
    for group, wanted, switch in (
        (RABBIT_GROUP, rabbit, "ssl = true"),
        (REDIS_GROUP, url.scheme.startswith("rediss"), "a rediss:// transport_url"),
    ):
        files = [tls.PemFile(conf[group][name], f"[{group}] {name}") for name in _FILES]
        if wanted:
            context = tls.client_context(*files)
        elif given := [file.option for file in files if file.path]:
            raise ConfigError(f"{given[0]} needs {switch}")
    return context


def explained(error: Exception, group: str, secure: bool) -> Exception:
    """The error of a connection that failed as it began, in words that say what to mend."""
    if reason := tls.explain(error, f"[{group}] ssl_ca_file"):
        return OSError(reason)
    # A broker that hangs up at once may be gone before its reason has been read.
    if _HUNG_UP.search(str(error)) or any(
        isinstance(cause, ConnectionResetError | BrokenPipeError | ssl.SSLEOFError)
        for cause in (error, error.__context__)
    ):
        hint = "check this client's certificate" if secure else "does that port need TLS?"
        return ConnectionError(f"it closed the connection before the login; {hint}")
    return error
