"""Redis and Valkey, through kombu: a list for each queue, on one server or behind Sentinel."""

import logging
import ssl
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any
from urllib.parse import quote

import kombu
import redis
from kombu.exceptions import BatchPublishError
from kombu.transport import redis as transports
from kombu.utils import json
from redis.sentinel import MasterNotFoundError, SentinelManagedConnection

from hostler.conf.options.common import REDIS_GROUP
from hostler.rpc.drivers import broker, envelopes
from hostler.rpc.drivers.broker import Message, Queue, WritesRefused
from hostler.rpc.drivers.url import SENTINEL_SCHEMES, BrokerUrl, Failover, Host

# It would warn of each outage a second time.
logging.getLogger("kombu.transport.redis").setLevel(logging.ERROR)

_TIMEOUTS = {
    "socket_timeout": broker.SOCKET_TIMEOUT_SECONDS,
    "socket_connect_timeout": broker.CONNECT_TIMEOUT_SECONDS,
}
# Named as a reply queue is, so that any user may write to it.
_PROBE = Queue("reply-probe")
# kombu pops one message at a time. After so many in a row, a consumer looks for a backlog.
_STREAK = 4
# Each caller that has ever connected has had a reply queue of its own.
_MOST_DECLARED = 20_000
_REFUSALS = {
    "maxmemory": "it is out of memory",
    "read only replica": "it is a read-only replica",
    "is now a slave": "it is a read-only replica",
    "Link with MASTER": "it is a read-only replica",
    "MISCONF": "it cannot write to its disk",
    "NOREPLICAS": "it has too few replicas",
}
# What kombu raises for an entry that it did not write.
_NOT_A_MESSAGE = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError)


class _TlsConnection(redis.Connection):
    """redis-py's own trusts the system's authorities as well as the one that it is given."""

    def __init__(self, context: ssl.SSLContext, **settings: Any) -> None:
        super().__init__(**settings)  # type: ignore[no-untyped-call]
        self._context = context

    def _connect(self) -> ssl.SSLSocket:
        """The abstract method that each kind of connection gives."""
        with super()._connect() as plain:  # type: ignore[no-untyped-call]
            return self._context.wrap_socket(plain, server_hostname=self.host)


class _Channel(transports.Channel):  # type: ignore[misc]
    connection_class_ssl: type[redis.Connection] = _TlsConnection

    def conn_or_acquire(self, client: Any = None) -> AbstractContextManager[Any]:
        """kombu's own makes a client for each use, which costs more than the command."""
        return nullcontext(client or self.client)

    def forget_queues(self) -> None:
        self._expires.clear()


class _SentinelTlsConnection(SentinelManagedConnection, _TlsConnection):
    pass


class _SentinelChannel(_Channel, transports.SentinelChannel):  # type: ignore[misc]
    connection_class_ssl = _SentinelTlsConnection


class _Transport(transports.Transport):  # type: ignore[misc]
    Channel = _Channel
    # The option polling_interval would set this too, but also sleep after each empty poll.
    brpop_timeout = broker.POLL_SECONDS
    can_parse_url = True


class _SentinelTransport(_Transport, transports.SentinelTransport):  # type: ignore[misc]
    Channel = _SentinelChannel


class RedisBroker:
    def __init__(self, url: BrokerUrl, context: ssl.SSLContext | None) -> None:
        self._url = url
        self._context = context
        self._hosts = Failover(url.hosts)

    def producer(self) -> broker.Producer:
        return self._hosts.connect(partial(_Producer, self._url, self._context))

    def consumer(self, queue: Queue) -> broker.Consumer:
        return self._hosts.connect(partial(_Consumer, self._url, self._context, queue=queue))


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except BatchPublishError as error:
        raise _plain(error.__cause__ or error) from None
    except redis.RedisError as error:
        raise _plain(error) from None


def _plain(error: BaseException) -> BaseException:
    # What comes before quotes the message, which may hold a user's data.
    text = str(error).rpartition("caused error: ")[2]
    if isinstance(error, MasterNotFoundError):  # its text lists the sentinel's settings
        return ConnectionError("the sentinel knows no working master of that name")
    if cause := next((cause for sign, cause in _REFUSALS.items() if sign in text), None):
        return WritesRefused(f"Redis takes no messages: {cause}")
    if isinstance(error, redis.AuthenticationError | redis.ResponseError):
        too_old = "wrong number of arguments" in text
        return redis.ResponseError("Redis 6.2 or newer is needed" if too_old else text)
    match error.__context__:
        case ssl.SSLEOFError():
            return ConnectionResetError(text)
        case ssl.SSLError() | PermissionError():
            return OSError(text)
        case ConnectionError(errno=int(code)):
            return OSError(code, text)  # of the subclass for that code
    return ConnectionError(text)


class _Connection:
    def __init__(self, url: BrokerUrl, context: ssl.SSLContext | None, host: Host) -> None:
        self._prefix = url.prefix
        self._pools: list[redis.ConnectionPool] = []
        self._connection: Any = None
        try:
            with _plain_errors():
                self._connection = self._describe(url, context, host)
                self._connection.ensure_connection(max_retries=0, reraise_as_library_errors=False)
                self._channel = self._connection.default_channel
                self._pools += [self._channel.pool, self._channel.async_pool]
                self._prepare()
        except Exception as error:
            self.close()
            raise broker.explained(error, REDIS_GROUP, context is not None) from None

    def close(self) -> None:
        # First, or kombu would wait for the answer to its last BRPOP.
        for pool in self._pools:
            pool.disconnect()
        if self._connection is not None:
            with suppress(Exception):
                self._connection.release()

    def _prepare(self) -> None:
        raise NotImplementedError

    def _describe(self, url: BrokerUrl, context: ssl.SSLContext | None, host: Host) -> Any:
        options: dict[str, Any] = _TIMEOUTS | {
            "ack_emulation": False,
            "priority_steps": [0],
            "health_check_interval": broker.PROBE_SECONDS,
        }
        name, transport = host.name, _Transport
        if url.scheme == "redis+unix":
            login = ":".join(quote(part or "", safe="") for part in (host.username, host.password))
            name = f"socket://{login}@{quote(url.path)}"
        elif url.scheme in SENTINEL_SCHEMES:
            transport = _SentinelTransport
            options["master_name"] = url.path.strip("/")
            options["sentinel_kwargs"] = {"connection_pool": self._sentinel(url, context, host)}
        return kombu.Connection(
            name,
            transport=transport,
            port=host.port,
            userid=host.username,
            password=host.password,
            virtual_host=str(url.database),
            ssl=context and {"context": context},
            transport_options=options,
        )

    def _sentinel(
        self, url: BrokerUrl, context: ssl.SSLContext | None, host: Host
    ) -> redis.ConnectionPool:
        settings: dict[str, Any] = _TIMEOUTS | {
            "host": host.name,
            "port": host.port or _SentinelTransport.default_port,
            "username": url.sentinel_username,
            "password": url.sentinel_password,
        }
        if context:
            settings |= {"connection_class": _TlsConnection, "context": context}
        self._pools.append(pool := redis.ConnectionPool(**settings))
        # The search for the master would hide why a sentinel cannot be reached.
        redis.Redis(connection_pool=pool).ping()
        return pool

    def _key(self, queue: Queue) -> str:
        return f"{self._prefix}:{queue.name}"


class _Producer(_Connection):
    def _prepare(self) -> None:
        self._producer = kombu.Producer(self._channel, auto_declare=False)
        self._declared: set[Queue] = set()
        # Proves the user's rights, and that the server is new enough to pop several at once.
        with suppress(WritesRefused), _plain_errors():
            self._channel.client.rpop(self._key(_PROBE), 1)

    def push(self, messages: Sequence[Message]) -> None:
        with _plain_errors():
            for queue, _, _ in messages:
                if queue.idle_seconds:
                    self._declare(queue, queue.idle_seconds)
            with self._producer.batch():
                for queue, body, _ in messages:
                    self._producer.publish(
                        body, routing_key=self._key(queue), content_type="application/json"
                    )
        if len(self._declared) > _MOST_DECLARED:
            self._declared.clear()
            self._channel.forget_queues()

    def probe(self) -> None:
        with _plain_errors():
            self._declare(_PROBE, expires=0.001)
        self.push([Message(_PROBE, b"probe")])

    def _declare(self, queue: Queue, expires: float) -> None:
        """kombu then renews the list's life with each message. A lasting list needs no word."""
        if queue not in self._declared:
            kombu.Queue(self._key(queue), channel=self._channel, expires=expires).queue_declare()
            self._declared.add(queue)


class _Consumer(_Connection):
    """It declares nothing: a server that is out of memory refuses that, but can be drained."""

    def __init__(
        self, url: BrokerUrl, context: ssl.SSLContext | None, host: Host, queue: Queue
    ) -> None:
        self._queue = queue
        self._received: list[bytes] = []
        self._streak = 0
        super().__init__(url, context, host)

    def _prepare(self) -> None:
        kombu.Consumer(
            self._channel,
            kombu.Queue(self._key(self._queue)),
            auto_declare=False,
            no_ack=True,
            on_message=self._receive,
        ).consume()

    def take(self, limit: int) -> list[bytes]:
        with _plain_errors():
            if self._streak >= _STREAK and not self._queue.prefetch_one:
                self._pop_backlog(limit)
            if not self._received:
                with suppress(TimeoutError), self._dropping_unreadable():
                    self._connection.drain_events(timeout=broker.POLL_SECONDS)
        self._streak = self._streak + 1 if self._received else 0
        received, self._received = self._received, []
        return received

    def cancel(self) -> list[bytes]:
        with self._dropping_unreadable():
            self._channel.close()  # waits for the answer to a BRPOP that is under way
        return self._received

    def _pop_backlog(self, limit: int) -> None:
        """A busy process comes round seldom, and one message each time would not keep up."""
        entries = self._channel.client.rpop(self._key(self._queue), limit) or []
        for entry in entries:
            with self._dropping_unreadable():
                self._receive(self._channel.message_to_python(json.loads(entry)))
        if not entries:
            self._streak = 0

    def _receive(self, message: Any) -> None:
        body = message.body or b""
        if not isinstance(body, bytes):
            raise TypeError("its body is not bytes")
        self._received.append(body)

    @contextmanager
    def _dropping_unreadable(self) -> Iterator[None]:
        try:
            yield
        except OSError:  # a certificate's error is a ValueError too
            raise
        except _NOT_A_MESSAGE as error:
            envelopes.log_unreadable(self._queue.name, error)
