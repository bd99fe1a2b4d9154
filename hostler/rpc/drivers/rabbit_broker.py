"""RabbitMQ, through kombu: a queue of the same name, reached through the default exchange."""

import logging
import socket
import ssl
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import amqp
import kombu
from amqp.method_framing import frame_handler
from oslo_config import cfg

from hostler.conf.options.common import RABBIT_GROUP
from hostler.rpc.drivers import broker, envelopes
from hostler.rpc.drivers.broker import Message, Queue, WritesRefused
from hostler.rpc.drivers.url import BrokerUrl, Failover, Host

LOG = logging.getLogger(__name__)

# Queues expire and are deleted, so a producer trusts its own declarations only for so long.
_REDECLARE_SECONDS = 30
_CLOSE_SECONDS = 0.4
# With a timeout of 0, amqp would spin until the rest of a frame has come.
_INSTANT = 1e-6
# A cluster takes up to 75 s, by its default net_ticktime, to give up on a silent node.
_SETTLE_SECONDS = 90


class _Cluster(NamedTuple):
    url: BrokerUrl
    nodes: Failover
    # What kombu.Connection takes under these names.
    ssl: dict[str, Any] | None
    heartbeat: int
    quorum: bool

    @property
    def settling(self) -> bool:
        return self.nodes.seconds_since_failover < _SETTLE_SECONDS


class RabbitBroker:
    def __init__(self, conf: cfg.ConfigOpts, url: BrokerUrl) -> None:
        options = conf[RABBIT_GROUP]
        secure = {
            "ca_certs": options.ssl_ca_file or None,
            "certfile": options.ssl_cert_file or None,
            "keyfile": options.ssl_key_file or None,
            "cert_reqs": ssl.CERT_REQUIRED,
            "tls_minimum_version": ssl.TLSVersion.TLSv1_2,
        }
        quorum = options.rabbit_quorum_queue
        self._cluster = _Cluster(
            url,
            Failover(url.hosts),
            secure if options.ssl else None,
            options.heartbeat_timeout_threshold,
            len(url.hosts) > 1 if quorum is None else quorum,
        )

    def producer(self) -> broker.Producer:
        return self._cluster.nodes.connect(partial(_Producer, self._cluster))

    def consumer(self, queue: Queue) -> broker.Consumer:
        return self._cluster.nodes.connect(partial(_Consumer, self._cluster, queue=queue))


class _Connection:
    def __init__(self, cluster: _Cluster, node: Host) -> None:
        self._cluster, self._node = cluster, node
        self._alarm: str | None = None
        self._broken = False
        self._connection = kombu.Connection(
            f"[{node.name}]" if ":" in node.name else node.name,
            transport="pyamqp",
            port=node.port,
            userid=node.username,
            password=node.password,
            virtual_host=cluster.url.path[1:] or "/",
            ssl=cluster.ssl and cluster.ssl | {"server_hostname": node.name},
            heartbeat=cluster.heartbeat,
            connect_timeout=broker.CONNECT_TIMEOUT_SECONDS,
            transport_options={"frame_handler": self._noting_alarms},
        )
        try:
            self._connection.ensure_connection(max_retries=0, reraise_as_library_errors=False)
        except OSError as error:
            raise broker.explained(error, RABBIT_GROUP, cluster.ssl is not None) from None
        except (amqp.ConnectionForced, amqp.InternalError) as error:
            raise ConnectionError(str(error)) from None  # the node is stopping, or still starting
        # kombu's read_timeout is a socket option, which green sockets do not heed.
        self._socket: socket.socket = self._connection.connection.sock
        self._socket.settimeout(broker.SOCKET_TIMEOUT_SECONDS)
        try:
            self._channel = self._connection.channel()
            self._prepare()
        except Exception:
            self._broken = True
            self.close()
            raise

    def close(self) -> None:
        with suppress(Exception):
            # A frozen node never says its farewell.
            self._socket.settimeout(_CLOSE_SECONDS)
            if not self._broken and not self._alarm:
                self._connection.release()
        self._connection.collect()

    def _prepare(self) -> None:
        raise NotImplementedError

    def _noting_alarms(self, connection: Any, dispatch: Callable[..., None]) -> Any:
        """amqp's own on_blocked drops the reason that RabbitMQ gives, such as "low on disk"."""

        def on_method(channel: int, method: Any, payload: bytes, content: Any) -> None:
            if method == amqp.spec.Connection.Blocked:
                self._alarm = payload[5:].decode(errors="replace")
            elif method == amqp.spec.Connection.Unblocked:
                self._alarm = None
            dispatch(channel, method, payload, content)

        return frame_handler(connection, on_method)

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        """A node that falls silent on one connection is left by all, as it may be cut off."""
        if self._node != self._cluster.nodes.preferred:
            raise ConnectionError("another node of the cluster is taking over")
        try:
            yield
        except WritesRefused:
            raise
        except Exception as error:
            self._broken = True
            # Just after a failover, sound nodes are slow too, while they elect new leaders.
            if isinstance(error, TimeoutError) and not self._cluster.settling:
                self._cluster.nodes.demote(self._node)
            elif isinstance(error, self._connection.connection_errors):
                raise ConnectionError(broker.describe(error)) from None
            raise

    def _name(self, queue: Queue) -> str:
        return f"{self._cluster.url.prefix}.{queue.name}"

    def _declare(self, queue: Queue) -> Any:
        quorum = self._cluster.quorum and not queue.transient
        entity = kombu.Queue(
            self._name(queue),
            channel=self._channel,
            durable=not queue.transient,
            # It lives on the node of its reader's connection, and ends with that.
            exclusive=queue.transient,
            expires=None if queue.transient else queue.idle_seconds,
            queue_arguments={"x-queue-type": "quorum" if quorum else "classic"},
        )
        try:
            entity.queue_declare()
        except amqp.PreconditionFailed:
            # It exists with other arguments. Any queue will do, unless it has to be replicated.
            if quorum:
                LOG.info("Replacing the queue %s with a quorum queue", entity.name)
                entity.delete()
                entity.queue_declare()
        return entity

    def _read_what_has_arrived(self) -> None:
        with suppress(TimeoutError):
            while True:
                self._connection.drain_events(timeout=_INSTANT)


class _Producer(_Connection):
    """`_channel` declares. It is reopened after a refusal, so confirms need one of their own."""

    def _prepare(self) -> None:
        # Or amqp would look for an alarm before each message. Once for a batch is enough.
        self._connection.connection.client_properties["capabilities"] = {}
        self._declared: set[Queue] = set()
        self._redeclare_at = 0.0
        self._published = 0
        self._unconfirmed: set[int] = set()
        channel = self._connection.channel()
        channel.events["basic_ack"].add(self._on_confirm)
        channel.events["basic_nack"].add(self._on_refusal)
        # kombu's confirm_publish would wait for each message in turn.
        channel.confirm_select()
        self._confirmed = kombu.Producer(channel, auto_declare=False)
        self._replies = kombu.Producer(self._channel, auto_declare=False)

    def push(self, messages: Sequence[Message]) -> None:
        with self._in_use():
            self._require_no_alarm()
            self._declare_all(messages)
            # Sent in few packets, the messages wake the broker once, and are confirmed together.
            if corked := len(messages) > 1:
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, True)
            for message in messages:
                self._publish(message)
            if corked:
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, False)
            self._await_confirms()

    def probe(self) -> None:
        with self._in_use():
            self._read_what_has_arrived()
            self._connection.heartbeat_check()
            self._require_no_alarm()
            # RabbitMQ tells only publishers of an alarm. No queue has this name.
            self._publish(Message(Queue("probe!"), b"probe"))
            self._await_confirms()

    def _declare_all(self, messages: Sequence[Message]) -> None:
        if (now := time.monotonic()) > self._redeclare_at:
            self._redeclare_at = now + _REDECLARE_SECONDS
            self._declared.clear()
        for queue, _, _ in messages:
            if not queue.transient and queue not in self._declared:
                # Declared by the sender too, a queue keeps messages for a listener yet to start.
                self._declare(queue)
                self._declared.add(queue)

    def _publish(self, message: Message) -> None:
        if message.queue.transient:
            # Its queue may be on a node that has stopped, and must not hold up the others.
            producer = self._replies
        else:
            producer = self._confirmed
            self._published += 1
            self._unconfirmed.add(self._published)
        producer.publish(
            message.body,
            routing_key=self._name(message.queue),
            content_type="application/json",
            delivery_mode="transient",
            expiration=message.ttl,
        )

    def _await_confirms(self) -> None:
        if not self._unconfirmed:
            self._read_what_has_arrived()  # replies alone still learn that the broker has gone
        while self._unconfirmed and not self._alarm:
            self._connection.drain_events()
        self._unconfirmed.clear()
        self._require_no_alarm()

    def _require_no_alarm(self) -> None:
        if self._alarm:
            self._read_what_has_arrived()
        if self._alarm:
            # RabbitMQ does not read a blocked connection, so closed ones would pile up on it.
            raise WritesRefused(f"RabbitMQ takes no messages: it is {self._alarm}", reconnect=False)

    def _on_confirm(self, tag: int, multiple: bool) -> None:
        if multiple:
            self._unconfirmed = {other for other in self._unconfirmed if other > tag}
        else:
            self._unconfirmed.discard(tag)

    def _on_refusal(self, _tag: int, _multiple: bool) -> None:
        raise amqp.MessageNacked("RabbitMQ refused a message")


class _Consumer(_Connection):
    def __init__(self, cluster: _Cluster, node: Host, queue: Queue) -> None:
        self._queue = queue
        # The broker gives these to another consumer if this one closes before it takes them.
        self._prefetched: deque[Any] = deque()
        self._probe_at = time.monotonic() + broker.PROBE_SECONDS
        super().__init__(cluster, node)

    def _prepare(self) -> None:
        self._channel.auto_decode = False
        self._entity = self._declare(self._queue)
        self._consume()

    def _consume(self) -> None:
        # Outrank the consumers on a silent node, whom the cluster still sends their share.
        self._has_priority = self._cluster.settling and not self._queue.transient
        self._entity.consumer_arguments = {"x-priority": 1} if self._has_priority else None
        self._consumer = kombu.Consumer(
            self._channel,
            self._entity,
            auto_declare=False,
            no_ack=self._queue.transient,
            prefetch_count=1 if self._queue.prefetch_one else broker.BATCH_SIZE,
            on_message=self._prefetched.append,
            on_decode_error=self._drop,
        )
        self._consumer.consume()

    def take(self, limit: int) -> list[bytes]:
        with self._in_use():
            if (now := time.monotonic()) > self._probe_at:
                self._probe_at = now + broker.PROBE_SECONDS
                # Any round trip will do. Heartbeats take minutes to show that a node has vanished.
                self._consumer.qos(prefetch_count=self._consumer.prefetch_count)
                if self._has_priority and not self._cluster.settling:
                    self._consumer.cancel()
                    self._consume()
            if not self._prefetched:
                with suppress(TimeoutError):
                    self._connection.drain_events(timeout=broker.POLL_SECONDS)
            taken = [self._prefetched.popleft() for _ in range(min(limit, len(self._prefetched)))]
            if taken and not self._queue.transient:
                taken[-1].ack(multiple=True)
        return [message.body or b"" for message in taken]

    def cancel(self) -> list[bytes]:
        return []

    def _drop(self, message: Any, error: Exception) -> None:
        envelopes.log_unreadable(self._queue.name, error)
        if not self._queue.transient:
            self._channel.basic_ack(message.delivery_tag)
