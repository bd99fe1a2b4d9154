"""An oslo.messaging RPC driver for any broker of named queues. A message is one JSON document."""

import hashlib
import itertools
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any
from urllib.parse import quote

import msgspec
import oslo_messaging
from oslo_config import cfg
from oslo_messaging._drivers import base

from hostler.model.errors import Invalid, Unavailable
from hostler.rpc.bus import BrokerUnavailable
from hostler.rpc.drivers.broker import Broker, Queue
from hostler.rpc.drivers.inbox import Reader, Workers
from hostler.rpc.drivers.outbox import SEND_SECONDS, Outbox

LOG = logging.getLogger(__name__)

# oslo.messaging wants every listener to name a server. This one stands for the topic's own queue.
ANY_SERVER = "*"
MAX_MESSAGE_BYTES = 16 * 1024 * 1024
# With the prefix, this fits in a file name and in a RabbitMQ queue name.
_MAX_NAME_LENGTH = 180


class _Request(msgspec.Struct, omit_defaults=True, frozen=True):
    message: dict[str, Any]
    context: dict[str, Any] = {}
    # A caller cannot have its reply written to a service's queue.
    reply_to: Annotated[str, msgspec.Meta(pattern=r"^reply-[0-9a-f]{32}\Z")] = ""
    call_id: int = 0


class _Reply(msgspec.Struct, omit_defaults=True, frozen=True):
    call_id: int
    result: Any = None
    # The kind of error, and its text.
    failure: tuple[str, str] | None = None


_decode_request = msgspec.json.Decoder(_Request).decode
_decode_reply = msgspec.json.Decoder(_Reply).decode
_UNREADABLE = (ValueError, msgspec.DecodeError, RecursionError)


def _encode(envelope: _Request | _Reply) -> bytes:
    try:
        body = msgspec.json.encode(envelope)
    except (TypeError, ValueError, RecursionError) as error:
        raise Invalid(f"The message cannot be written as JSON: {error}") from None
    if len(body) > MAX_MESSAGE_BYTES:
        raise Invalid(f"A message of {len(body)} bytes is over the limit of {MAX_MESSAGE_BYTES}")
    return body


class _Incoming(base.RpcIncomingMessage):  # type: ignore[misc]
    def __init__(self, request: _Request, outbox: Outbox) -> None:
        super().__init__(request.context, request.message, request.call_id)
        self.is_call = bool(request.reply_to)
        self._reply_to = request.reply_to
        self._outbox = outbox

    def reply(self, reply: Any = None, failure: Any = None) -> None:
        if not self.is_call:
            return
        try:
            body = _encode(_Reply(self.msg_id, reply, _summary(failure[1]) if failure else None))
        except Invalid as error:
            body = _encode(_Reply(self.msg_id, None, _summary(error)))
        try:
            self._outbox.send(Queue(self._reply_to, transient=True), body)
        except BrokerUnavailable as error:
            LOG.debug("A reply was lost: %s", error)

    def requeue(self) -> None:
        raise NotImplementedError("RPC messages are never requeued")

    def heartbeat(self) -> None:
        raise NotImplementedError("Calls are not monitored")


def _summary(error: BaseException) -> tuple[str, str]:
    kind = Unavailable if isinstance(error, Unavailable) else type(error)
    return kind.__name__, str(error)


class _Listener(base.Listener):  # type: ignore[misc]
    """Calls back on its own pool, since only the pool knows how many messages it has room for."""

    def __init__(
        self, broker: Broker, queue: Queue, outbox: Outbox, pool_size: int, vital: bool
    ) -> None:
        super().__init__(batch_size=1, batch_timeout=None)
        self._vital = vital
        self._broker = broker
        self._queue = queue
        self._outbox = outbox
        self._workers = Workers(pool_size, self._handle)

    def start(self, on_incoming_callback: Callable[[list[_Incoming]], None]) -> None:
        super().start(on_incoming_callback)
        self._reader = Reader(
            self._broker, self._queue, self._deliver, self._workers.room, self._vital
        )

    def ask_to_stop(self) -> None:
        self._reader.ask_to_stop()

    def stop(self) -> None:
        self._reader.stop()

    def cleanup(self) -> None:
        self._workers.close()

    def _deliver(self, bodies: list[bytes]) -> None:
        if not self._workers.submit(bodies):
            # The broker answered only after the listener had stopped. These belong to another.
            for body in bodies:
                self._outbox.send(self._queue, body)

    def _handle(self, body: bytes) -> None:
        try:
            if len(body) > MAX_MESSAGE_BYTES:
                raise ValueError(f"it is over the limit of {MAX_MESSAGE_BYTES} bytes")
            request = _decode_request(body)
        except _UNREADABLE as error:
            LOG.warning("Dropped an unreadable message from %s: %s", self._queue.name, error)
        else:
            self.on_incoming_callback([_Incoming(request, self._outbox)])


class _Call:
    __slots__ = ("answered", "reply")
    reply: _Reply

    def __init__(self) -> None:
        self.answered = threading.Lock()
        self.answered.acquire()


class QueueDriver(base.BaseDriver):  # type: ignore[misc]
    """Casts and calls. There is no fanout and there are no notifications."""

    def __init__(
        self,
        conf: cfg.ConfigOpts,
        broker: Broker,
        masked_url: str,
        pool_size: int,
        vital: bool = True,
        lazy: bool = False,
    ) -> None:
        super().__init__(conf, masked_url)
        self._broker = broker
        self._pool_size = pool_size
        self._vital = vital
        self._outbox = Outbox(broker, masked_url, connect_now=vital and not lazy)
        self._queues: dict[tuple[str, str | None], Queue] = {}
        self._calls: dict[int, _Call] = {}
        self._gathered: dict[int, list[tuple[Queue, bytes]]] = {}
        self._call_ids = itertools.count(1)
        self._reply_queue = Queue(f"reply-{uuid.uuid4().hex}", transient=True)
        self._reply_reader: Reader | None = None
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
            cast = (queue, _encode(_Request(message, ctxt)))
            if (gathered := self._gathered.get(threading.get_ident())) is not None:
                gathered.append(cast)
            else:
                self._outbox.send_all([cast])
            return None

        deadline = time.monotonic() + timeout
        self._read_replies()
        call_id = next(self._call_ids)
        call = self._calls[call_id] = _Call()
        try:
            body = _encode(_Request(message, ctxt, self._reply_queue.name, call_id))
            self._outbox.send(queue, body, min(max(timeout, 0.2), SEND_SECONDS))
            if not call.answered.acquire(timeout=max(deadline - time.monotonic(), 0)):
                raise oslo_messaging.MessagingTimeout(f"No reply from {queue.name}")
        finally:
            self._calls.pop(call_id, None)
        if call.reply.failure is not None:
            raise oslo_messaging.RemoteError(*call.reply.failure)
        return call.reply.result

    @contextmanager
    def gathering_casts(self) -> Iterator[None]:
        """This thread's casts stay separate messages, but share one round trip to the broker."""
        gathered = self._gathered[threading.get_ident()] = []
        try:
            yield
        finally:
            del self._gathered[threading.get_ident()]
        if gathered:
            self._outbox.send_all(gathered)

    def take_singly(self, target: oslo_messaging.Target) -> None:
        self._queues[target.topic, target.server] = self._queue_of(target)._replace(singly=True)

    def listen(self, target: oslo_messaging.Target, *_batching: Any) -> _Listener:
        return _Listener(
            self._broker, self._queue_of(target), self._outbox, self._pool_size, self._vital
        )

    def send_notification(self, *_args: Any, **_kwargs: Any) -> None:
        raise NotImplementedError("This driver carries RPC only")

    def listen_for_notifications(self, *_args: Any, **_kwargs: Any) -> None:
        raise NotImplementedError("This driver carries RPC only")

    def cleanup(self) -> None:
        with self._lock:
            self._closed = True
        if self._reply_reader is not None:
            self._reply_reader.stop()
        self._outbox.close()
        self._fail_calls("The connection was closed")

    def _fail_calls(self, reason: str = "The connection to the broker was lost") -> None:
        """Their replies may have gone with it, and the callers would wait out their timeouts."""
        for call_id in list(self._calls):
            self._answer(_Reply(call_id, None, _summary(Unavailable(reason))))

    def _queue_of(self, target: oslo_messaging.Target) -> Queue:
        key = (target.topic, target.server)
        if key not in self._queues:
            name = quote(target.topic, safe="")
            if personal := target.server not in (None, ANY_SERVER):
                name += f"@{quote(target.server, safe='')}"
            if len(name) > _MAX_NAME_LENGTH:
                name = f"{name[:100]}-{hashlib.sha256(name.encode()).hexdigest()}"
            self._queues[key] = Queue(name, personal=personal)
        return self._queues[key]

    def _read_replies(self) -> None:
        with self._lock:
            if self._reply_reader is None and not self._closed:
                self._reply_reader = Reader(
                    self._broker, self._reply_queue, self._on_replies, vital=self._vital
                )
                self._reply_reader.on_failure = self._fail_calls

    def _on_replies(self, bodies: list[bytes]) -> None:
        for body in bodies:
            try:
                self._answer(_decode_reply(body))
            except _UNREADABLE as error:
                LOG.warning("Dropped an unreadable reply: %s", error)

    def _answer(self, reply: _Reply) -> None:
        if call := self._calls.pop(reply.call_id, None):
            call.reply = reply
            call.answered.release()
