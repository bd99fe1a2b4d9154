"""The bus, over oslo.messaging's RPC client and server."""

import logging
import re
import threading
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from functools import cache
from typing import Any

import oslo_messaging
from oslo_config import cfg
from oslo_messaging.rpc.server import RPCServer
from oslo_messaging.transport import RPCTransport

from hostler.model.errors import HostlerError, Invalid, Unavailable
from hostler.rpc.bus import (
    Address,
    Arguments,
    Bus,
    Dropped,
    Handler,
    Listener,
    NoReply,
    RemoteFailure,
    Repeated,
)
from hostler.rpc.drivers import broker as driver_broker
from hostler.rpc.drivers import url as urls
from hostler.rpc.drivers.broker import Broker
from hostler.rpc.drivers.driver import ANY_SERVER, QueueDriver
from hostler.rpc.drivers.outbox import Outbox, unusable

LOG = logging.getLogger(__name__)

_VERSION = re.compile(r"[0-9]{1,4}\.[0-9]{1,4}")


def connect(conf: cfg.ConfigOpts, url: str, *, critical: bool = True, lazy: bool = False) -> Bus:
    """Raises ConfigError for a malformed URL, and BrokerUnavailable if the broker is not usable.

    A broker that is not `critical` is not waited for, and its outages leave the process healthy.
    A `lazy` bus does not try its broker before it is used.
    """
    parsed = urls.parse(url)
    outbox = Outbox(_broker(conf, parsed), parsed.masked, critical, lazy)
    return _OsloBus(QueueDriver(outbox, conf.executor_thread_pool_size))


def probe(conf: cfg.ConfigOpts, url: str) -> None:
    """Raises as `connect` does, and also if the broker is there but takes no messages."""
    parsed = urls.parse(url)
    broker = _broker(conf, parsed)
    try:
        with closing(broker.producer()) as producer:
            producer.probe()
    except Exception as error:
        raise unusable(parsed.masked, error) from None


def _broker(conf: cfg.ConfigOpts, url: urls.BrokerUrl) -> Broker:
    context = driver_broker.context_for(conf, url)
    # Client libraries are slow to import, so a process loads only the one that it uses.
    if url.scheme == "rabbit":
        from hostler.rpc.drivers.rabbit_broker import RabbitBroker

        return RabbitBroker(conf, url)
    if url.scheme == "file":
        from hostler.rpc.drivers.file_broker import FileBroker

        return FileBroker(url)
    from hostler.rpc.drivers.redis_broker import RedisBroker

    return RedisBroker(url, context)


@cache
def _target(address: Address) -> oslo_messaging.Target:
    return oslo_messaging.Target(
        topic=address.topic, version=address.version, server=address.server or ANY_SERVER
    )


class _OsloBus:
    def __init__(self, driver: QueueDriver) -> None:
        self._driver = driver
        self._transport = RPCTransport(driver)
        self._client = cache(self._new_client)
        self._listeners: list[_Listener] = []

    def cast(self, address: Address, method: str, arguments: Arguments) -> None:
        # As one keyword, so that no argument's name can clash with oslo.messaging's own.
        self._client(address).cast({}, method, arguments=arguments)

    def cast_all(self, method: str, messages: Iterable[tuple[Address, Arguments]]) -> None:
        """As oslo.messaging's client writes them, without its tracing and timing of each."""
        self._driver.cast_all(
            (_target(to), {"method": method, "version": to.version, "args": {"arguments": each}})
            for to, each in messages
        )

    def call(self, address: Address, method: str, arguments: Arguments, timeout: float) -> Any:
        client = self._client(address).prepare(timeout=timeout)
        try:
            return client.call({}, method, arguments=arguments)
        except oslo_messaging.MessagingTimeout:
            raise NoReply(f"{address} did not answer {method} in {timeout:g} s") from None
        except oslo_messaging.RemoteError as error:
            if error.exc_type == Unavailable.__name__:
                raise Unavailable(error.value) from None
            raise RemoteFailure(
                f"{method} failed on {address}: {error.exc_type}: {error.value}"
            ) from None

    def listen(self, address: Address, handlers: Mapping[str, Handler]) -> Listener:
        if address.prefetch_one:
            self._driver.limit_prefetch(_target(address))
        server = _Server(
            self._transport, _target(address), _Dispatcher(address, handlers), "threading"
        )
        server.start()
        listener = _Listener(server)
        self._listeners.append(listener)
        return listener

    def close(self) -> None:
        listeners, self._listeners = self._listeners, []
        for listener in listeners:
            listener.request_stop()
        for listener in listeners:
            listener.stop()
        self._transport.cleanup()

    def _new_client(self, address: Address) -> Any:
        return oslo_messaging.get_rpc_client(self._transport, _target(address)).prepare()


class _Server(RPCServer):  # type: ignore[misc]
    def _on_incoming(self, incoming: list[Any]) -> None:
        # The driver calls this on a thread of its own pool.
        if incoming[0].is_call:
            self._process_incoming(incoming)
        else:  # a cast needs none of the tracing and timing that go with a reply
            with suppress(oslo_messaging.ExpectedException):
                self.dispatcher.dispatch(incoming[0])


class _Listener:
    def __init__(self, server: _Server) -> None:
        self._server = server
        self._lock = threading.Lock()

    def request_stop(self) -> None:
        self._server.listener.request_stop()

    def stop(self) -> None:
        with self._lock:
            self._server.stop()
            self._server.wait()


def _arguments_of(message: Mapping[str, Any]) -> Arguments:
    match message:
        case {"method": str(), "version": str(version), "args": {"arguments": dict(arguments)}}:
            if _VERSION.fullmatch(version):
                return arguments
    raise Invalid("The message is malformed: it needs a method, a version and arguments")


class OtherRelease(RemoteFailure):
    """Both ends log it, since either may be the one to upgrade."""


class _Dispatcher:
    """Takes the place of the stock dispatcher, which builds a watchdog thread for each message."""

    def __init__(self, address: Address, handlers: Mapping[str, Handler]) -> None:
        self._address = address
        self._handlers = dict(handlers)

    def dispatch(self, incoming: Any) -> Any:
        message = incoming.message
        method, version = message.get("method"), message.get("version")
        try:
            arguments = _arguments_of(message)
            if version != self._address.version:
                raise OtherRelease(
                    f"It speaks RPC version {self._address.version}, not {version}, so the two "
                    "services are of different releases. Install one release on all machines"
                )
            if method not in self._handlers:
                raise RemoteFailure(f"It has no method {method}")
            return self._handlers[method](arguments)
        except Dropped as why:
            if isinstance(why, Repeated):
                incoming.is_call = False
            raise oslo_messaging.ExpectedException from None
        except HostlerError as error:
            # A caller hears of the failure. For a cast, the log is the only witness.
            heard = incoming.is_call and not isinstance(error, OtherRelease)
            level = logging.DEBUG if heard else logging.WARNING
            LOG.log(level, "%.100s failed on %s: %.2000s", method, self._address, error)
            raise oslo_messaging.ExpectedException from None
