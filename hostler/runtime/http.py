"""An HTTP server for a WSGI application. It needs `green.patch()`."""

import errno
import logging
import socket
import time
from collections.abc import Callable
from typing import Any

import eventlet
from eventlet import wsgi

from hostler.runtime import http_limits, http_plain, https, sockets

LOG = logging.getLogger(__name__)

MAX_CONNECTIONS = 10_000
STOP_TIMEOUT = 10.0
_MOST_UNSENT_BYTES = 256 * 1024  # or the kernel keeps megabytes for a client that does not read

_PLAIN = {"protocol": http_plain.PlainProtocol}


class HttpServer:
    def __init__(
        self,
        app: Callable[..., Any],
        listener: socket.socket,
        certificate: https.Certificate | None = None,
    ) -> None:
        self.port: int = listener.getsockname()[1]
        # Accepted sockets inherit these.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _MOST_UNSENT_BYTES)
        pool = eventlet.GreenPool(MAX_CONNECTIONS)
        self._acceptor = eventlet.spawn(
            wsgi.server,
            _PatientListener(listener, pool),
            app,
            log=LOG,
            log_output=LOG.isEnabledFor(logging.DEBUG),
            log_x_forwarded_for=False,
            custom_pool=pool,
            socket_timeout=http_limits.IDLE_SECONDS,
            debug=False,  # or clients would be sent tracebacks
            **(https.server_options(certificate) if certificate else _PLAIN),
        )
        eventlet.sleep(0)  # let it reach its accept loop, where alone it stops cleanly

    def stop(self) -> None:
        """Accept no more, close idle connections, and let running requests finish."""
        self._acceptor.kill(SystemExit)
        with eventlet.Timeout(STOP_TIMEOUT, False):
            self._acceptor.wait()


class _PatientListener:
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
    certificate = https.Certificate(cert_file, key_file) if cert_file or key_file else None
    listener = sockets.inherited() or sockets.bind(host, port, "[api] listen and [api] port")
    return HttpServer(app, listener, certificate)
