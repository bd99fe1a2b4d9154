"""What one connection may cost before, and after, the application sees its request."""

import errno
import io
import logging
import socket
import time
from contextlib import suppress
from http import HTTPStatus
from typing import Any

from eventlet import wsgi

from hostler.runtime.http_head import BadHead, Head
from hostler.runtime.text import one_line

LOG = logging.getLogger(__name__)

IDLE_SECONDS = 120.0  # between requests, and the longest pause in a body or a reply
FIRST_SECONDS = 20.0  # for a request to arrive, beside what it earns by its size
BYTES_TO_EARN_A_SECOND = 1024
REPLY_BYTES_TO_EARN_A_SECOND = 16 * 1024
DISCARD_SECONDS = 30.0
MOST_HEADERS = 99
MOST_FRAMING_BYTES = 64 * 1024  # of a chunked body, beyond what its data has earned

_silent: dict[socket.socket, None] = {}  # those that are waited for, the longest first


def close_the_longest_silent() -> bool:
    """To make room for a new connection, so that idle ones cannot shut everybody out."""
    if connection := next(iter(_silent), None):
        del _silent[connection]
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
    return connection is not None


class LimitedProtocol(wsgi.HttpProtocol):  # type: ignore[misc]
    """eventlet's timeout begins anew with each byte, and it takes chunk headers of any length."""

    error_content_type = "text/plain; charset=utf-8"
    error_message_format = "%(message)s\n"
    default_request_version = "HTTP/1.0"  # a reply in 0.9 would have no status
    rfile: io.BufferedReader
    wfile: io.BufferedWriter

    def setup(self) -> None:
        super().setup()
        self.rfile.close()
        self._paced = _PacedSocket(self.connection)
        self.rfile = io.BufferedReader(self._paced)
        self.wfile.close()
        self.wfile = io.BufferedWriter(_PacedReply(self.connection), self.wbufsize)
        name, port = self.connection.getsockname()[:2]
        self._environ = self.server.get_environ() | {
            "SCRIPT_NAME": "",
            "SERVER_PROTOCOL": "HTTP/1.0",
            "SERVER_NAME": name,
            "SERVER_PORT": str(port),
            "REMOTE_ADDR": self.client_address[0],
            "CONTENT_TYPE": "text/plain",
            "eventlet.posthooks": (),
        }

    def _read_request_line(self) -> Any:
        try:
            arrived = self.rfile.peek(1)
        except (OSError, ValueError):  # idle for too long, reset, or shut as the server stops
            return b""
        self._paced.allowance = FIRST_SECONDS
        return arrived and super()._read_request_line()

    def parse_request(self) -> bool:
        """The standard library would read the headers as an email, which is slow."""
        self.command, self.request_version = None, self.default_request_version
        self.requestline = self.raw_requestline.decode("latin-1").strip()
        self.close_connection = True
        lines: list[bytes] = []
        line = self.raw_requestline
        while text := line.rstrip(b"\r\n"):
            if len(lines) > MOST_HEADERS:
                self.send_error(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "Too many headers")
                return False
            lines.append(text)
            line = self.rfile.readline()
        if not lines or not line:  # no request, or only a part of one
            return False
        try:
            self.headers = head = Head(lines)
        except BadHead as error:
            self.send_error(HTTPStatus.BAD_REQUEST, str(error))
            return False
        self.command, self.request_version = head.method, head.version
        self.close_connection = False  # unless the reply finds that the client wants otherwise
        return True

    def get_environ(self) -> Any:
        environ = self._environ | self.headers.environ()
        environ["wsgi.input"] = environ["eventlet.input"] = _Body(environ, self)
        return environ

    def handle_one_response(self) -> None:
        super().handle_one_response()
        self._paced.allowance = IDLE_SECONDS

    def log_message(self, template: str, *arguments: Any) -> None:
        LOG.debug("From %s: %.200s", self.client_address[0], one_line(template % arguments))


class _PacedSocket(io.RawIOBase):
    """Waiting for the client uses up `allowance`, and what the client sends earns it back."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self.allowance = FIRST_SECONDS

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        began = time.monotonic()
        self._connection.settimeout(max(self.allowance, 0.001))
        _silent[self._connection] = None
        try:
            count = self._connection.recv_into(buffer)
        finally:
            _silent.pop(self._connection, None)
            self._connection.settimeout(IDLE_SECONDS)
            self.allowance -= time.monotonic() - began
        self.allowance = min(self.allowance + count / BYTES_TO_EARN_A_SECOND, IDLE_SECONDS)
        return count


class _PacedReply(io.RawIOBase):
    """Likewise for a client that reads slowly. Once it is given up, nothing more is sent."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._allowance = IDLE_SECONDS

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if self._allowance > 0:
            began = time.monotonic()
            self._connection.settimeout(self._allowance)
            try:
                count = self._connection.send(data)
            except TimeoutError:
                self._allowance = 0
            else:
                earned = count / REPLY_BYTES_TO_EARN_A_SECOND - (time.monotonic() - began)
                self._allowance = min(self._allowance + earned, IDLE_SECONDS)
                return count
            finally:
                self._connection.settimeout(IDLE_SECONDS)
        raise BrokenPipeError(errno.EPIPE, "the client reads too slowly")


class _Body(wsgi.Input):  # type: ignore[misc]
    """After a failed read nobody knows where the next request begins, so there is none."""

    def __init__(self, environ: dict[str, Any], protocol: LimitedProtocol) -> None:
        chunked = "HTTP_TRANSFER_ENCODING" in environ
        waits = environ.get("HTTP_EXPECT", "").lower() == "100-continue"
        super().__init__(
            _Chunks(protocol.rfile) if chunked else protocol.rfile,
            None if chunked else environ.get("CONTENT_LENGTH", 0),
            protocol.connection,
            wfile=protocol.wfile if waits else None,
            wfile_line=b"HTTP/1.1 100 Continue\r\n",
            chunked_input=chunked,
        )
        self._protocol = protocol

    def read(self, length: int | None = None) -> Any:
        try:
            return super().read(length)
        except (OSError, ValueError):
            self._protocol.close_connection = True
            raise

    def discard(self, buffer_size: int = 16 * 1024) -> None:
        """Many clients read a refusal only when they have sent all, so they get a while to."""
        deadline = time.monotonic() + DISCARD_SECONDS
        try:
            while self.read(buffer_size):
                if time.monotonic() > deadline:
                    self._protocol.close_connection = True
                    return
                time.sleep(0)  # a fast sender never makes this thread wait
        except (OSError, ValueError) as error:
            LOG.debug("The rest of a request's body did not arrive: %s", error)


class _Chunks:
    """eventlet reads a chunked body's data with `read`, and all that frames it with `readline`."""

    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        self._framing_left = MOST_FRAMING_BYTES

    def read(self, size: int) -> bytes:
        data = self._file.read(size)
        self._framing_left = min(self._framing_left + len(data), MOST_FRAMING_BYTES)
        return data

    def readline(self) -> bytes:
        line = self._file.readline(self._framing_left + 1)
        self._framing_left -= len(line)
        if self._framing_left < 0:
            raise ValueError("the chunks have too much framing")
        return line
