"""What one connection may cost before, and after, the application sees its request."""

import errno
import io
import logging
import socket
import time
from contextlib import suppress
from email.errors import MissingHeaderBodySeparatorDefect
from http import HTTPStatus
from http.client import HTTPMessage
from typing import Any

from eventlet import wsgi

from hostler.runtime.text import one_line

LOG = logging.getLogger(__name__)

IDLE_SECONDS = 120.0  # between requests, and the longest pause in a body or a reply
FIRST_SECONDS = 20.0  # for a request to arrive, beside what it earns by its size
BYTES_TO_EARN_A_SECOND = 1024
REPLY_BYTES_TO_EARN_A_SECOND = 16 * 1024
DISCARD_SECONDS = 30.0
MOST_FRAMING_BYTES = 64 * 1024  # of a chunked body, beyond what its data has earned

_silent: dict[socket.socket, None] = {}  # those that are waited for, the longest first


def close_the_longest_silent() -> bool:
    """To make room for a new connection, so that idle ones cannot shut everybody out."""
    if connection := next(iter(_silent), None):
        del _silent[connection]
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
    return connection is not None


class _Headers(HTTPMessage):
    """Indexed by name. A request makes a dozen lookups, and an email's each go through all."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._by_name: dict[str, list[str]] = {}

    def set_raw(self, name: str, value: str) -> None:
        super().set_raw(name, value)
        self._by_name.setdefault(name.lower(), []).append(value)

    def get_all(self, name: str, failobj: Any = None) -> Any:
        return self._by_name.get(name.lower(), failobj)

    def get(self, name: str, failobj: Any = None) -> Any:
        return self._by_name.get(name.lower(), (failobj,))[0]

    def get_content_type(self) -> str:
        """The parser asks, to look for MIME parts. eventlet asks only if no type was given."""
        return "text/plain"


class LimitedProtocol(wsgi.HttpProtocol):  # type: ignore[misc]
    """eventlet's timeout begins anew with each byte, and it takes chunk headers of any length."""

    MessageClass = _Headers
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

    def _read_request_line(self) -> Any:
        try:
            arrived = self.rfile.peek(1)
        except (OSError, ValueError):  # idle for too long, reset, or shut as the server stops
            return b""
        self._paced.allowance = FIRST_SECONDS
        return arrived and super()._read_request_line()

    def parse_request(self) -> bool:
        if not super().parse_request():
            return False
        if problem := self._framing_problem():
            self.send_error(HTTPStatus.BAD_REQUEST, problem)
        return not problem

    def _framing_problem(self) -> str | None:
        """If a proxy saw it end elsewhere, the rest would pass for another request."""
        headers = self.headers
        if any(isinstance(each, MissingHeaderBodySeparatorDefect) for each in headers.defects):
            return "Each header must read NAME: VALUE."
        codings = headers.get_all("Transfer-Encoding", ())
        if codings and [coding.strip().lower() for coding in codings] != ["chunked"]:
            return "Transfer-Encoding may only be chunked."
        lengths = {length.strip() for length in headers.get_all("Content-Length", ())}
        if len(lengths) > 1 or not all(text.isdecimal() for text in lengths):
            return "Content-Length must be one number of bytes."
        return None

    def get_environ(self) -> Any:
        environ = super().get_environ()
        environ["wsgi.input"] = environ["eventlet.input"] = _Body(environ["eventlet.input"], self)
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

    def __init__(self, plain: wsgi.Input, protocol: LimitedProtocol) -> None:
        self.__dict__.update(vars(plain))
        self._protocol = protocol
        if plain.chunked_input:
            self.rfile = _Chunks(plain.rfile)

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
