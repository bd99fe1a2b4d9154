"""Sending. One thread owns the connection, so a sender can give up whatever the broker does."""

import threading
from collections.abc import Callable
from contextlib import suppress

from hostler.rpc.bus import BrokerUnavailable
from hostler.rpc.drivers import broker as brokers
from hostler.rpc.drivers.broker import (
    Broker,
    Message,
    Outage,
    Producer,
    WritesRefused,
    describe,
    is_transient,
    public_cause,
)
from hostler.rpc.drivers.envelopes import merge
from hostler.runtime import health

SEND_SECONDS = 1.8
# A wait is cut into slices, so that a pause of this process costs one slice, not a false alarm.
_SLICES = 4


def unusable(masked_url: str, error: Exception) -> BrokerUnavailable:
    return BrokerUnavailable(
        f"Cannot use the broker at {masked_url} ([DEFAULT] transport_url): {describe(error)}",
        transient=is_transient(error),
    )


class _PendingSend:
    __slots__ = ("done", "failure", "messages")

    def __init__(self, messages: list[Message]) -> None:
        self.messages = messages
        self.failure: str | None = None
        self.done = threading.Lock()
        self.done.acquire()


class Outbox:
    """Messages that arrive during one round trip to the broker share the next."""

    def __init__(
        self, broker: Broker, masked_url: str, vital: bool = True, lazy: bool = False
    ) -> None:
        self._broker = broker
        self._masked_url = masked_url
        self._vital = vital
        try:
            self._producer: Producer | None = broker.producer() if vital and not lazy else None
        except Exception as error:
            raise unusable(masked_url, error) from None
        self._outage = Outage(f"send to {masked_url}")
        self._lock = threading.Lock()
        self._waiting: list[_PendingSend] = []
        self._closed = False
        # A bare lock as the doorbell: an Event costs several times as much.
        self._bell = threading.Lock()
        self._bell.acquire()
        self._asleep = False
        self._thread = threading.Thread(target=self._run, name="rpc-outbox", daemon=True)
        self._thread.start()

    def send(self, message: Message, timeout: float = SEND_SECONDS) -> None:
        self.send_all([message], timeout)

    def send_all(self, messages: list[Message], timeout: float = SEND_SECONDS) -> None:
        parcel = _PendingSend(messages)
        with self._lock:
            if self._closed:
                raise self.unavailable("the connection was closed")
            self._waiting.append(parcel)
            self._ring()
        for _ in range(_SLICES):
            if parcel.done.acquire(timeout=timeout / _SLICES):
                if parcel.failure is not None:
                    raise self.unavailable(parcel.failure)
                return
        with self._lock, suppress(ValueError):
            self._waiting.remove(parcel)
        raise self.unavailable(f"no answer in {timeout:g} s")

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._ring()
        self._thread.join(0.5)

    def unavailable(self, reason: str) -> BrokerUnavailable:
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
                while not self._bell.acquire(timeout=brokers.PROBE_SECONDS):
                    self._attempt(lambda producer: producer.probe())
        self._disconnect()
        health.clear_failure(self)

    def _push(self, messages: list[Message]) -> str | None:
        merged = merge(messages)
        return self._attempt(lambda producer: producer.push(merged))

    def _attempt(self, action: Callable[[Producer], None]) -> str | None:
        """Returns why it failed, if it did."""
        # The broker may have restarted since the last message, so an old connection is tried twice.
        for last_try in (True,) if self._producer is None else (False, True):
            try:
                self._producer = self._producer or self._broker.producer()
                action(self._producer)
                break
            except Exception as error:
                if isinstance(error, WritesRefused) and not error.reconnect:
                    return self._report(error)
                self._disconnect()
                if last_try:
                    return self._report(error)
        self._outage.end()
        health.clear_failure(self)
        return None

    def _report(self, error: Exception) -> str:
        self._outage.begin(error)
        if self._vital:
            health.report_failure(self, "broker", public_cause(error))
        return describe(error)

    def _disconnect(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            with suppress(Exception):
                producer.close()
