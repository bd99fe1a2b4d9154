"""RabbitMQ: a queue of the same name, reached through the default exchange."""

import socket
import ssl
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import amqp
from oslo_config import cfg

from hostler.conf.options.broker import RABBIT_GROUP
from hostler.rpc.drivers import broker, tls
from hostler.rpc.drivers.broker import Queue
from hostler.rpc.drivers.url import BrokerUrl, Host

# Queues expire and are deleted, so a producer trusts its own declarations only for so long.
_REDECLARE_SECONDS = broker.REPLY_QUEUE_SECONDS / 2
_CLOSE_SECONDS = 0.4
_READ_BYTES = 16384


class RabbitBroker:
    def __init__(
        self, conf: cfg.ConfigOpts, url: BrokerUrl, context: ssl.SSLContext | None
    ) -> None:
        self._options = conf[RABBIT_GROUP]
        self._url = url
        self._hosts = url.hosts
        self._context = context

    def producer(self) -> broker.Producer:
        return _Producer(self._connect(), self._url.prefix, self._options.rabbit_quorum_queue)

    def consumer(self, queue: Queue) -> broker.Consumer:
        return _Consumer(
            self._connect(), self._url.prefix, self._options.rabbit_quorum_queue, queue
        )

    def _connect(self) -> Any:
        """Try a cluster's nodes in turn, starting with the one that answered last."""
        hosts = self._hosts
        for position, host in enumerate(hosts[:-1]):
            with suppress(OSError, amqp.AMQPError):
                return self._connect_to(host)
            self._hosts = hosts[position + 1 :] + hosts[: position + 1]
        return self._connect_to(hosts[-1])

    def _connect_to(self, host: Host) -> Any:
        options = self._options
        name = f"[{host.name}]" if ":" in host.name else host.name
        connection = _Connection(
            f"{name}:{host.port or (5671 if options.ssl else 5672)}",
            userid=host.username or "",
            password=host.password or "",
            virtual_host=self._url.path[1:] or "/",
            ssl=options.ssl and {"context": self._context, "name": host.name},
            heartbeat=options.heartbeat_timeout_threshold,
            connect_timeout=broker.CONNECT_TIMEOUT_SECONDS,
        )
        try:
            connection.connect()
        except amqp.AMQPError:
            connection.collect()
            raise
        except OSError as error:
            raise tls.explained(error, RABBIT_GROUP, options.ssl) from None
        sock = connection.sock
        sock.settimeout(broker.SOCKET_TIMEOUT_SECONDS)
        # Left alone, the library makes nine reads for each message, and polls before each send.
        connection.transport._quick_recv = lambda size: sock.recv(max(size, _READ_BYTES))
        connection.client_properties = {**connection.client_properties, "capabilities": {}}
        return connection


class _TlsTransport(amqp.transport.SSLTransport):  # type: ignore[misc]
    """The library's own makes a context of its own for each connection."""

    def _wrap_socket(self, sock: Any, context: ssl.SSLContext, name: str) -> ssl.SSLSocket:
        return context.wrap_socket(sock, server_hostname=name, do_handshake_on_connect=False)

    def _shutdown_transport(self) -> None:
        """Do not wait for the broker's farewell, which a frozen one never sends."""


class _Connection(amqp.Connection):  # type: ignore[misc]
    def Transport(self, host: str, timeout: float, ssl: Any, *args: Any, **options: Any) -> Any:
        if ssl:
            return _TlsTransport(host, connect_timeout=timeout, ssl=ssl)
        return super().Transport(host, timeout, ssl, *args, **options)


class _Link:
    def __init__(self, connection: Any, prefix: str, quorum: bool) -> None:
        self._connection = connection
        self._prefix = prefix
        self._quorum = quorum
        try:
            self._channel = connection.channel()
            self._prepare()
        except Exception:
            _Link.close(self)
            raise

    def close(self) -> None:
        with suppress(Exception):
            self._connection.sock.settimeout(_CLOSE_SECONDS)
            self._connection.close()
        self._connection.collect()

    def _prepare(self) -> None:
        raise NotImplementedError

    def _declare(self, queue: Queue) -> str:
        name = f"{self._prefix}.{queue.name}"
        arguments: dict[str, Any] = {"x-queue-type": "classic"}
        if queue.idle_seconds:
            arguments["x-expires"] = queue.idle_seconds * 1000
        if self._quorum and not queue.transient:
            arguments["x-queue-type"] = "quorum"
        self._channel.queue_declare(name, durable=True, auto_delete=False, arguments=arguments)
        return name

    def _read_what_has_arrived(self) -> None:
        with suppress(TimeoutError):
            while True:
                self._connection.drain_events(timeout=0)


class _Producer(_Link):
    def _prepare(self) -> None:
        self._names: dict[Queue, str] = {}
        self._redeclare_at = 0.0
        self._published = 0
        self._unconfirmed: set[int] = set()
        self._channel.events["basic_ack"].add(self._on_confirm)
        self._channel.events["basic_nack"].add(self._on_refusal)
        self._channel.confirm_select()

    def push(self, messages: Sequence[tuple[Queue, bytes]]) -> None:
        if (now := time.monotonic()) > self._redeclare_at:
            self._redeclare_at = now + _REDECLARE_SECONDS
            self._names.clear()
        for queue, _ in messages:
            if queue not in self._names:
                # Declared by the sender too, a queue keeps messages for a listener yet to start.
                self._names[queue] = self._declare(queue)
        # Sent in few packets, the messages wake the broker once, and are confirmed together.
        sock = self._connection.sock
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, len(messages) > 1)
        for queue, body in messages:
            self._published += 1
            self._unconfirmed.add(self._published)
            self._channel.basic_publish(amqp.Message(body), routing_key=self._names[queue])
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, False)
        while self._unconfirmed:
            self._connection.drain_events()

    def keep_alive(self) -> None:
        self._read_what_has_arrived()
        self._connection.heartbeat_tick()

    def _on_confirm(self, tag: int, multiple: bool) -> None:
        if multiple:
            self._unconfirmed = {other for other in self._unconfirmed if other > tag}
        else:
            self._unconfirmed.discard(tag)

    def _on_refusal(self, _tag: int, _multiple: bool) -> None:
        raise amqp.MessageNacked("RabbitMQ refused a message")


class _Consumer(_Link):
    def __init__(self, connection: Any, prefix: str, quorum: bool, queue: Queue) -> None:
        self._queue = queue
        # The broker gives these to another consumer if this one closes before it takes them.
        self._prefetched: deque[Any] = deque()
        self._tick_at = 0.0
        super().__init__(connection, prefix, quorum)

    def _prepare(self) -> None:
        self._channel.auto_decode = False
        self._channel.basic_qos(0, 1 if self._queue.singly else broker.BATCH_SIZE, False)
        self._channel.basic_consume(self._declare(self._queue), callback=self._prefetched.append)

    def take(self, limit: int) -> list[bytes]:
        if (now := time.monotonic()) > self._tick_at:
            self._tick_at = now + 1
            self._connection.heartbeat_tick()
        if not self._prefetched:
            with suppress(TimeoutError):
                self._connection.drain_events(timeout=broker.POLL_SECONDS)
            if self._connection.transport._read_buffer:
                self._read_what_has_arrived()
        taken = [self._prefetched.popleft() for _ in range(min(limit, len(self._prefetched)))]
        if taken:
            self._channel.basic_ack(taken[-1].delivery_tag, multiple=True)
        return [message.body or b"" for message in taken]
