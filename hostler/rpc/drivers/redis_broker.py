"""Redis and Valkey: a list for each queue."""

import ssl
from collections.abc import Sequence
from typing import Any

import redis

from hostler.conf.options.broker import REDIS_GROUP
from hostler.rpc.drivers import broker, tls
from hostler.rpc.drivers.broker import Queue
from hostler.rpc.drivers.url import BrokerUrl


class RedisBroker:
    def __init__(self, url: BrokerUrl, context: ssl.SSLContext | None) -> None:
        self._url = url
        self._context = context

    def producer(self) -> broker.Producer:
        return _Producer(self._url, self._context)

    def consumer(self, queue: Queue) -> broker.Consumer:
        return _Consumer(self._url, self._context, queue)


class _TlsConnection(redis.Connection):
    """The library's own makes a context for each connection, and trusts the system's too."""

    def __init__(self, context: ssl.SSLContext, **settings: Any) -> None:
        super().__init__(**settings)  # type: ignore[no-untyped-call]
        self._context = context

    def _connect(self) -> ssl.SSLSocket:
        with super()._connect() as plain:  # type: ignore[no-untyped-call]
            return self._context.wrap_socket(plain, server_hostname=self.host)


class _Link:
    """A bare connection. The full client's pool, retries and hooks cost more than the command."""

    def __init__(self, url: BrokerUrl, context: ssl.SSLContext | None) -> None:
        host = url.hosts[0]
        settings: dict[str, Any] = {
            "db": url.database,
            "username": host.username,
            "password": host.password,
            "protocol": 2,
            "socket_timeout": broker.CONNECT_TIMEOUT_SECONDS,
            "socket_connect_timeout": broker.CONNECT_TIMEOUT_SECONDS,
        }
        self._prefix = url.prefix
        self._connection: Any
        if url.scheme == "redis+unix":
            settings["path"] = url.path
            self._connection = redis.UnixDomainSocketConnection(**settings)  # type: ignore[abstract]
        else:
            settings |= {"host": host.name, "port": host.port or 6379}
            self._connection = (
                _TlsConnection(context, **settings) if context else redis.Connection(**settings)
            )
        try:
            # Proves the login, and that the server is new enough to pop several at once.
            self._execute([(b"LPOP", self._key(Queue("")), b"1")])
        except redis.ResponseError as error:
            self.close()
            if "wrong number of arguments" in str(error):
                raise redis.ResponseError("Redis 6.2 or newer is needed") from None
            raise
        except (redis.RedisError, OSError) as error:
            raise tls.explained(error, REDIS_GROUP, context is not None) from None
        self._connection._sock.settimeout(broker.SOCKET_TIMEOUT_SECONDS)

    def close(self) -> None:
        self._connection.disconnect()

    def _key(self, queue: Queue) -> bytes:
        return f"{self._prefix}:{queue.name}".encode()

    def _execute(self, commands: Sequence[Sequence[bytes]]) -> list[Any]:
        pieces = []
        for command in commands:
            pieces.append(b"*%d\r\n" % len(command))
            pieces += [b"$%d\r\n%b\r\n" % (len(word), word) for word in command]
        self._connection.send_packed_command([b"".join(pieces)], check_health=False)
        return [self._connection.read_response() for _ in commands]


class _Producer(_Link):
    def push(self, messages: Sequence[tuple[Queue, bytes]]) -> None:
        bodies: dict[Queue, list[bytes]] = {}
        for queue, body in messages:
            bodies.setdefault(queue, []).append(body)
        commands: list[Sequence[bytes]] = []
        for queue, batch in bodies.items():
            key = self._key(queue)
            commands.append((b"RPUSH", key, *batch))
            if queue.idle_seconds:
                commands.append((b"EXPIRE", key, b"%d" % queue.idle_seconds))
        self._execute(commands)

    def keep_alive(self) -> None:
        self._execute([(b"PING",)])


class _Consumer(_Link):
    def __init__(self, url: BrokerUrl, context: ssl.SSLContext | None, queue: Queue) -> None:
        super().__init__(url, context)
        self._list = self._key(queue)
        self._wait_for_one = (b"BLPOP", self._list, str(broker.POLL_SECONDS).encode())

    def take(self, limit: int) -> list[bytes]:
        # One round trip waits for the first message and takes those behind it.
        commands = [self._wait_for_one]
        if limit > 1:
            commands.append((b"LPOP", self._list, b"%d" % (limit - 1)))
        first, *rest = self._execute(commands)
        bodies: list[bytes] = [first[1]] if first else []
        return bodies + rest[0] if rest and rest[0] else bodies
