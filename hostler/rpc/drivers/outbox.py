"""Sending. One thread owns the connection, so a sender can give up whatever the broker does."""

import threading
from contextlib import suppress

from hostler.rpc.bus import BrokerUnavailable
from hostler.rpc.drivers.broker import Broker, Outage, Producer, Queue, describe

SEND_SECONDS = 1.8
# A wait is cut into slices, so that a pause of this process costs one slice, not a false alarm.
_SLICES = 4
_KEEP_ALIVE_SECONDS = 5.0


class _Parcel:
    __slots__ = ("done", "failure", "messages")

    def __init__(self, messages: list[tuple[Queue, bytes]]) -> None:
        self.messages = messages
        self.failure: str | None = None
        self.done = threading.Lock()
        self.done.acquire()


class Outbox:
    """Messages that arrive during one round trip to the broker share the next."""

    def __init__(self, broker: Broker, masked_url: str, connect_now: bool = True) -> None:
        self._broker = broker
        self._masked_url = masked_url
        try:
            self._producer: Producer | None = broker.producer() if connect_now else None
        except Exception as error:
            raise BrokerUnavailable(
                f"Cannot use the broker at {masked_url} ([DEFAULT] transport_url): "
                f"{describe(error)}"
            ) from None
        self._outage = Outage(f"send to {masked_url}")
        self._lock = threading.Lock()
        self._waiting: list[_Parcel] = []
        self._closed = False
        # A bare lock as the doorbell: an Event costs several times as much.
        self._bell = threading.Lock()
        self._bell.acquire()
        self._asleep = False
        self._thread = threading.Thread(target=self._run, name="rpc-outbox", daemon=True)
        self._thread.start()

    def send(self, queue: Queue, body: bytes, timeout: float = SEND_SECONDS) -> None:
        self.send_all([(queue, body)], timeout)

    def send_all(self, messages: list[tuple[Queue, bytes]], timeout: float = SEND_SECONDS) -> None:
        parcel = _Parcel(messages)
        with self._lock:
            if self._closed:
                raise self._unavailable("the connection was closed")
            self._waiting.append(parcel)
            self._ring()
        for _ in range(_SLICES):
            if parcel.done.acquire(timeout=timeout / _SLICES):
                if parcel.failure is not None:
                    raise self._unavailable(parcel.failure)
                return
        with self._lock, suppress(ValueError):
            self._waiting.remove(parcel)
        raise self._unavailable(f"no answer in {timeout:g} s")

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._ring()
        self._thread.join(0.5)

    def _unavailable(self, reason: str) -> BrokerUnavailable:
        return BrokerUnavailable(f"The broker at {self._masked_url} is unavailable: {reason}")

    def _ring(self) -> None:
        if self._asleep:
            self._asleep = False
            self._bell.release()

    def _run(self) -> None:
        while True:
            with self._lock:
                parcels, self._waiting = self._waiting, []
                if self._closed and not parcels:
                    break
                self._asleep = not parcels
            if parcels:
                failure = self._push([message for parcel in parcels for message in parcel.messages])
                for parcel in parcels:
                    parcel.failure = failure
                    parcel.done.release()
            else:
                while not self._bell.acquire(timeout=_KEEP_ALIVE_SECONDS):
                    self._keep_alive()
        self._disconnect()

    def _push(self, messages: list[tuple[Queue, bytes]]) -> str | None:
        if self._producer is not None:
            try:
                self._producer.push(messages)
            except Exception:
                # The broker may have restarted since the last message: try a new connection.
                self._disconnect()
            else:
                return None
        try:
            self._producer = self._broker.producer()
            self._producer.push(messages)
        except Exception as error:
            self._disconnect()
            self._outage.begin(error)
            return describe(error)
        self._outage.end()
        return None

    def _keep_alive(self) -> None:
        if self._producer is not None:
            try:
                self._producer.keep_alive()
            except Exception:
                self._disconnect()

    def _disconnect(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            with suppress(Exception):
                producer.close()
