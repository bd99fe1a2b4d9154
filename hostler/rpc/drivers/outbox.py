"""Sending. One thread owns the connection, so a sender can give up whatever the broker does."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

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
)
from hostler.rpc.drivers.envelopes import merge

SEND_SECONDS = 1.8
# A wait is cut into slices, so that a pause of this process costs one slice, not a false alarm.
_SLICES = 4


def unusable(masked_url: str, error: Exception) -> BrokerUnavailable:
    return BrokerUnavailable(
        f"Cannot use the broker at {masked_url} ([DEFAULT] transport_url): {describe(error)}",
        transient=is_transient(error),
    )


class _PendingSend(NamedTuple):
    messages: list[Message]
    failure: Future[str | None]


class Outbox:
    """Messages that arrive during one round trip to the broker share the next."""

    def __init__(self, broker: Broker, masked_url: str, critical: bool, lazy: bool) -> None:
        self.broker, self.masked_url, self.critical = broker, masked_url, critical
        try:
            self._producer: Producer | None = broker.producer() if critical and not lazy else None
        except Exception as error:
            raise unusable(masked_url, error) from None
        self._outage = Outage(f"send to {masked_url}", critical)
        self._lock = threading.Lock()
        self._waiting: list[_PendingSend] = []
        self._closed = False
        # A bare lock wakes the thread: an Event costs several times as much.
        self._wakeup = threading.Lock()
        self._wakeup.acquire()
        self._asleep = False
        self._thread = threading.Thread(target=self._run, name="rpc-outbox", daemon=True)
        self._thread.start()

    def send(self, message: Message, timeout: float = SEND_SECONDS) -> None:
        self.send_all([message], timeout)

    def send_all(self, messages: list[Message], timeout: float = SEND_SECONDS) -> None:
        send = _PendingSend(messages, Future())
        with self._lock:
            if self._closed:
                raise self.unavailable("the connection was closed")
            self._waiting.append(send)
            self._wake()
        for _ in range(_SLICES):
            with suppress(TimeoutError):
                if failure := send.failure.result(timeout / _SLICES):
                    raise self.unavailable(failure)
                return
        with self._lock, suppress(ValueError):
            self._waiting.remove(send)
        raise self.unavailable(f"no answer in {timeout:g} s")

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._wake()
        self._thread.join(0.5)

    def unavailable(self, reason: str) -> BrokerUnavailable:
        return BrokerUnavailable(f"The broker at {self.masked_url} is unavailable: {reason}")

    def _wake(self) -> None:
        if self._asleep:
            self._asleep = False
            self._wakeup.release()

    def _run(self) -> None:
        while True:
            with self._lock:
                sends, self._waiting = self._waiting, []
                if self._closed and not sends:
                    break
                self._asleep = not sends
            if sends:
                failure = self._push([message for send in sends for message in send.messages])
                for send in sends:
                    send.failure.set_result(failure)
            else:
                while not self._wakeup.acquire(timeout=brokers.PROBE_SECONDS):
                    self._attempt(lambda producer: producer.probe())
        self._disconnect()
        self._outage.close()

    def _push(self, messages: list[Message]) -> str | None:
        merged = merge(messages)
        return self._attempt(lambda producer: producer.push(merged))

    def _attempt(self, action: Callable[[Producer], None]) -> str | None:
        """Returns why it failed, if it did."""
        # The broker may have restarted since the last message, so an old connection is tried twice.
        for last_try in (True,) if self._producer is None else (False, True):
            try:
                self._producer = self._producer or self.broker.producer()
                action(self._producer)
                break
            except Exception as error:
                if isinstance(error, WritesRefused) and not error.reconnect:
                    return self._report(error)
                self._disconnect()
                if last_try:
                    return self._report(error)
        self._outage.end()
        return None

    def _report(self, error: Exception) -> str:
        self._outage.begin(error)
        return describe(error)

    def _disconnect(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            with suppress(Exception):
                producer.close()
