"""An oslo.messaging RPC driver for any broker of named queues. A message is one JSON document."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import quote

import oslo_messaging
from oslo_config import cfg
from oslo_messaging._drivers import base

from hostler.model.errors import Invalid
from hostler.rpc.bus import BrokerUnavailable, failure_of
from hostler.rpc.drivers import envelopes
from hostler.rpc.drivers.broker import Message, Queue
from hostler.rpc.drivers.envelopes import Reply, Request, encode
from hostler.rpc.drivers.inbox import Reader, Replies, Workers
from hostler.rpc.drivers.outbox import SEND_SECONDS, Outbox

LOG = logging.getLogger(__name__)

# oslo.messaging wants every listener to name a server. This one stands for the topic's own queue.
ANY_SERVER = "*"
# With the prefix, this fits in a file name and in a RabbitMQ queue name.
_MAX_NAME_LENGTH = 180
_LEAST_SEND_SECONDS = 0.2


class _Incoming(base.RpcIncomingMessage):  # type: ignore[misc]
    def __init__(self, request: Request, outbox: Outbox) -> None:
        super().__init__(request.context, request.message, request.call_id)
        self.is_call = bool(request.reply_to)
        self._reply_to = request.reply_to
        self._outbox = outbox

    def reply(self, reply: Any = None, failure: Any = None) -> None:
        self._send(
            Reply(self.msg_id, time.time(), reply, failure_of(failure[1]) if failure else None)
        )

    def report_expiry(self) -> None:
        self._send(Reply(self.msg_id, time.time(), expired=True))

    def requeue(self) -> None:
        raise NotImplementedError("RPC messages are never requeued")

    def heartbeat(self) -> None:
        raise NotImplementedError("Calls are not monitored")

    def _send(self, reply: Reply) -> None:
        if not self.is_call:
            return
        try:
            body = encode(reply)
        except Invalid as error:
            body = encode(Reply(reply.call_id, reply.clock, None, failure_of(error)))
        try:
            self._outbox.send(Message(Queue(self._reply_to, transient=True), body))
        except BrokerUnavailable as error:
            LOG.debug("A reply was lost: %s", error)


class _Listener(base.Listener):  # type: ignore[misc]
    """Calls back on its own pool, since only the pool knows how many messages it has room for."""

    def __init__(self, queue: Queue, outbox: Outbox, pool_size: int) -> None:
        super().__init__(batch_size=1, batch_timeout=None)
        self._queue = queue
        self._outbox = outbox
        self._workers = Workers(pool_size, self._handle)

    def start(self, on_incoming_callback: Callable[[list[_Incoming]], None]) -> None:
        super().start(on_incoming_callback)
        broker, critical = self._outbox.broker, self._outbox.critical
        self._reader = Reader(broker, self._queue, self._deliver, self._workers.room, critical)

    def request_stop(self) -> None:
        self._reader.request_stop()

    def stop(self) -> None:
        self._reader.stop()

    def cleanup(self) -> None:
        self._workers.close()

    def _deliver(self, bodies: list[bytes]) -> None:
        if not self._workers.submit(bodies):
            # The broker answered only after the listener had stopped. These belong to another.
            for body in bodies:
                self._outbox.send(Message(self._queue, body))

    def _handle(self, body: bytes) -> None:
        try:
            request = envelopes.decode_request(body)
        except envelopes.UNREADABLE as error:
            envelopes.log_unreadable(self._queue.name, error)
            return
        incoming = _Incoming(request, self._outbox)
        if incoming.is_call and request.deadline < time.time():
            incoming.report_expiry()
        else:
            self.on_incoming_callback([incoming])


class QueueDriver(base.BaseDriver):  # type: ignore[misc]
    """Casts and calls. There is no fanout and there are no notifications."""

    def __init__(self, outbox: Outbox, pool_size: int) -> None:
        # oslo.messaging registers many more options. Given its own set, it keeps their defaults.
        super().__init__(cfg.ConfigOpts(), outbox.masked_url)
        self._outbox = outbox
        self._pool_size = pool_size
        self._queues: dict[tuple[str, str | None], Queue] = {}
        # For each queue, its listeners' clock less this process's monotonic one.
        self._clock_offsets: dict[str, float] = {}
        self._replies: Replies | None = None
        self._closed = False
        self._lock = threading.Lock()

    def send(
        self,
        target: oslo_messaging.Target,
        ctxt: dict[str, Any],
        message: dict[str, Any],
        wait_for_reply: bool | None = None,
        timeout: float = 0,
        **_unused: Any,
    ) -> Any:
        queue = self._queue_of(target)
        if not wait_for_reply:
            self._outbox.send(Message(queue, encode(Request(message, ctxt))))
            return None

        deadline = time.monotonic() + timeout
        reply = self._call(queue, ctxt, message, deadline)
        while reply.expired:
            # It was not run, and yet there is time: the listener's clock is ahead, as is now known.
            reply = self._call(queue, ctxt, message, deadline)
        if reply.failure is not None:
            raise oslo_messaging.RemoteError(*reply.failure)
        return reply.result

    def cast_all(self, casts: Iterable[tuple[oslo_messaging.Target, dict[str, Any]]]) -> None:
        """They stay separate messages, but share one round trip to the broker."""
        if messages := [Message(self._queue_of(to), encode(Request(each))) for to, each in casts]:
            self._outbox.send_all(messages)

    def limit_prefetch(self, target: oslo_messaging.Target) -> None:
        self._queues[target.topic, target.server] = self._queue_of(target)._replace(
            prefetch_one=True
        )

    def listen(self, target: oslo_messaging.Target, *_batching: Any) -> _Listener:
        return _Listener(self._queue_of(target), self._outbox, self._pool_size)

    def send_notification(self, *_args: Any, **_kwargs: Any) -> None:
        raise NotImplementedError("This driver carries RPC only")

    def listen_for_notifications(self, *_args: Any, **_kwargs: Any) -> None:
        raise NotImplementedError("This driver carries RPC only")

    def cleanup(self) -> None:
        with self._lock:
            self._closed = True
        if self._replies is not None:
            self._replies.close()
        self._outbox.close()

    def _call(
        self, queue: Queue, context: dict[str, Any], message: dict[str, Any], deadline: float
    ) -> Reply:
        def send(reply_to: str, call_id: int) -> None:
            if (left := deadline - time.monotonic()) > 0:
                offset = self._clock_offsets.get(queue.name, time.time() - time.monotonic())
                body = encode(Request(message, context, reply_to, call_id, deadline + offset))
                timeout = min(max(left, _LEAST_SEND_SECONDS), SEND_SECONDS)
                self._outbox.send(Message(queue, body, ttl=left), timeout)

        if (reply := self._read_replies().call(send, deadline)) is None:
            raise oslo_messaging.MessagingTimeout(f"No reply from {queue.name}")
        self._clock_offsets[queue.name] = reply.clock - time.monotonic()
        return reply

    def _queue_of(self, target: oslo_messaging.Target) -> Queue:
        key = (target.topic, target.server)
        if key not in self._queues:
            name = quote(target.topic, safe="")
            if per_agent := target.server not in (None, ANY_SERVER):
                name += f"@{quote(target.server, safe='')}"
            if len(name) > _MAX_NAME_LENGTH:
                name = f"{name[:100]}-{hashlib.sha256(name.encode()).hexdigest()}"
            self._queues[key] = Queue(name, per_agent=per_agent)
        return self._queues[key]

    def _read_replies(self) -> Replies:
        with self._lock:
            if self._closed:
                raise self._outbox.unavailable("the connection was closed")
            if self._replies is None:
                self._replies = Replies(self._outbox)
            return self._replies
