"""An HTTP and HTTPS server for a WSGI application. It needs `green.patch()`."""

import errno
import logging
import os
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any
from wsgiref.types import StartResponse

import eventlet
from eventlet import wsgi

from hostler.model.errors import ConfigError
from hostler.runtime import http_limits, sockets, tls
from hostler.runtime.tls import PemFile

LOG = logging.getLogger(__name__)

MAX_CONNECTIONS = 10_000
STOP_TIMEOUT = 10.0
_MOST_UNSENT_BYTES = 256 * 1024  # or the kernel keeps megabytes for a client that does not read
HANDSHAKE_SECONDS = 10.0
_NOT_HTTPS = b"This port speaks TLS. Use https:// in the URL.\n"
_NOT_HTTPS_REPLY = (
    b"HTTP/1.1 400 Use HTTPS\r\nConnection: close\r\nContent-Type: text/plain\r\n"
    b"Content-Length: %d\r\n\r\n%b" % (len(_NOT_HTTPS), _NOT_HTTPS)
)


class Certificate:
    """The server's certificate and key, which are read again when their files change."""

    def __init__(self, cert_file: str | None, key_file: str | None) -> None:
        self._files = (
            PemFile(cert_file, "[api] ssl_cert_file"),
            PemFile(key_file, "[api] ssl_key_file"),
        )
        self._seen = self._stamps()
        self._context = tls.server_context(*self._files)

    def context(self) -> ssl.SSLContext:
        if (stamps := self._stamps()) != self._seen:
            self._seen = stamps
            try:
                self._context = tls.server_context(*self._files)
            except ConfigError as error:
                # A renewal replaces one file before the other.
                LOG.warning("The API keeps its old certificate: %s", error)
            else:
                LOG.info("The API has read its new certificate")
        return self._context

    def _stamps(self) -> list[tuple[int, int, int]]:
        stamps = []
        for file in self._files:
            with suppress(OSError):
                status = os.stat(file.path or "")  # noqa: PTH116
                stamps.append((status.st_ino, status.st_size, status.st_ctime_ns))
        return stamps


def _tls_options(certificate: Certificate) -> dict[str, Any]:
    """The arguments that make eventlet's server speak TLS on a plain listening socket."""

    class Protocol(http_limits.LimitedProtocol):
        # This runs in the connection's own thread, so a slow handshake holds up no other.
        def __init__(self, state: list[Any], server: Any) -> None:
            try:
                with eventlet.Timeout(HANDSHAKE_SECONDS, TimeoutError("the handshake is too slow")):
                    if not _begins_tls(state[1]):
                        return
                    # The server shuts down the socket in this list when it stops.
                    state[1] = certificate.context().wrap_socket(
                        state[1], server_side=True, do_handshake_on_connect=False
                    )
                    state[1].do_handshake()
                super().__init__(state, server)
            except OSError as error:
                LOG.debug("The TLS connection from %s failed: %s", state[0][0], error)

    return {"protocol": Protocol, "environ": {"wsgi.url_scheme": "https", "HTTPS": "on"}}


def _begins_tls(connection: socket.socket) -> bool:
    first = connection.recv(1, socket.MSG_PEEK)
    if not first.isalpha():
        return bool(first)
    connection.sendall(_NOT_HTTPS_REPLY)
    # To close with the request unread would reset the connection, and lose the reply.
    connection.shutdown(socket.SHUT_WR)
    while connection.recv(65536):
        pass
    return False


class HttpServer:
    def __init__(
        self,
        app: Callable[..., Any],
        listener: socket.socket,
        certificate: Certificate | None = None,
    ) -> None:
        self.port: int = listener.getsockname()[1]
        # Accepted sockets inherit these.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MOST_UNSENT_BYTES)
        pool = eventlet.GreenPool(MAX_CONNECTIONS)
        self._acceptor = eventlet.spawn(
            wsgi.server,
            _RetryingListener(listener, pool),
            partial(_capitalising, app),
            capitalize_response_headers=False,
            log=LOG,
            log_output=LOG.isEnabledFor(logging.DEBUG),
            log_x_forwarded_for=False,
            custom_pool=pool,
            socket_timeout=http_limits.IDLE_SECONDS,
            debug=False,  # or clients would be sent tracebacks
            **(
                _tls_options(certificate)
                if certificate
                else {"protocol": http_limits.LimitedProtocol}
            ),
        )
        eventlet.sleep(0)  # let it reach its accept loop, where alone it stops cleanly

    def stop(self) -> None:
        """Accept no more, close idle connections, and let running requests finish."""
        self._acceptor.kill(SystemExit)
        with eventlet.Timeout(STOP_TIMEOUT, False):
            self._acceptor.wait()


def _capitalising(app: Callable[..., Any], environ: Any, start: StartResponse) -> Any:
    """eventlet would work out each name of a reply's headers anew."""

    def start_capitalised(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
        return start(status, [(_capitalised(name), text) for name, text in headers], *error)

    return app(environ, start_capitalised)


@lru_cache(maxsize=256)
def _capitalised(header: str) -> str:
    return "-".join(word.capitalize() for word in header.split("-"))


class _RetryingListener:
    """Outlasts errors such as "too many open files", which would end eventlet's server."""

    def __init__(self, listener: socket.socket, pool: Any) -> None:
        self._listener, self._pool = listener, pool

    def __getattr__(self, name: str) -> Any:
        return getattr(self._listener, name)

    def accept(self) -> tuple[socket.socket, Any]:
        while True:
            try:
                accepted = self._listener.accept()
            except OSError as error:
                if error.errno == errno.EMFILE and http_limits.close_the_longest_silent():
                    time.sleep(0.001)  # its thread closes it
                else:
                    LOG.warning("Cannot accept a connection: %s", error)
                    time.sleep(0.5)
            else:
                if self._pool.free() <= 0:
                    http_limits.close_the_longest_silent()
                return accepted


def serve_http(
    app: Callable[..., Any],
    host: str,
    port: int,
    cert_file: str | None = None,
    key_file: str | None = None,
) -> HttpServer:
    """Serve in the background, on the socket that a supervisor passed down if there is one."""
    certificate = Certificate(cert_file, key_file) if cert_file or key_file else None
    listener = sockets.inherited() or sockets.bind(host, port, "[api] listen and [api] port")
    return HttpServer(app, listener, certificate)
