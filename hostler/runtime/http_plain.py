"""A short cut for the requests that nearly every client sends.

The standard parser reads headers as it would an email, which costs more than most handlers do.
A head that is at all unusual still goes to it, so every refusal and limit stays its own.
"""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import unquote
from wsgiref.types import StartResponse

from eventlet import wsgi

from hostler.runtime.http_limits import LimitedProtocol

_PLAIN_HEAD = re.compile(
    rb"([A-Z]{3,7}) (/(?!/)[!-~]{0,4096}+) HTTP/1\.1\r\n"
    rb"((?:[A-Za-z0-9-]{1,64}+:[ -~]{0,4096}+\r\n){1,64}+)\r\n"
)
_LENGTH = re.compile(r"[0-9]{1,18}")


def plain_head(arrived: bytes) -> tuple[int, dict[str, Any]] | None:
    """The size of the head that these bytes begin with, and its part of the WSGI environment."""
    if not (head := _PLAIN_HEAD.match(arrived)):
        return None
    method, target, block = map(bytes.decode, head.groups())
    lines = [line.partition(":") for line in block.splitlines()]
    environ = {_variable(name): value.strip() for name, _, value in lines}
    if (
        len(environ) < len(lines)
        or "HTTP_TRANSFER_ENCODING" in environ
        or "HTTP_EXPECT" in environ
        or not _LENGTH.fullmatch(environ.get("CONTENT_LENGTH", "0"))
    ):
        return None
    path, has_query, query = target.partition("?")
    if has_query:
        environ["QUERY_STRING"] = query
    environ.setdefault("CONTENT_TYPE", "text/plain")
    environ["REQUEST_METHOD"], environ["RAW_PATH_INFO"] = method, path
    environ["PATH_INFO"] = unquote(path, encoding="latin1")
    return head.end(), environ


@lru_cache(maxsize=256)
def _variable(header: str) -> str:
    name = header.upper().replace("-", "_")
    return name if name in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{name}"


@lru_cache(maxsize=256)
def _capitalised(header: str) -> str:
    return "-".join(word.capitalize() for word in header.split("-"))


class PlainProtocol(LimitedProtocol):
    def setup(self) -> None:
        super().setup()
        here, there = map(wsgi.addr_to_host_port, (self.request.getsockname(), self.client_address))
        self._of_connection = self.server.get_environ() | {
            "GATEWAY_INTERFACE": "CGI/1.1",
            "SCRIPT_NAME": "",
            "SERVER_PROTOCOL": "HTTP/1.0",
            "SERVER_NAME": here[0],
            "SERVER_PORT": str(here[1]),
            "REMOTE_ADDR": there[0],
            "REMOTE_PORT": str(there[1]),
        }

    def handle_one_request(self) -> None:
        if not (arrived := self.await_request()):
            self.close_connection = True
        elif head := plain_head(arrived):
            self._handle_plain(*head)
        else:
            self.capitalize_response_headers = True
            super().handle_one_request()

    def _handle_plain(self, size: int, given: dict[str, Any]) -> None:
        self.conn_state[2] = wsgi.STATE_REQUEST
        self.requestline = self.rfile.read(size).partition(b"\r")[0].decode()
        self.command, self.request_version = given["REQUEST_METHOD"], "HTTP/1.1"
        # All that eventlet's writer asks of the headers. It closes the connection if this says so.
        self.headers = {"Connection": given.get("HTTP_CONNECTION", "")}
        self.close_connection = False
        body = self.guarded(wsgi.Input(self.rfile, given.get("CONTENT_LENGTH", 0), self.connection))
        self.environ = self._of_connection | given
        self.environ |= {"wsgi.input": body, "eventlet.input": body, "eventlet.posthooks": ()}
        self.application, self.capitalize_response_headers = self._answer, False
        with suppress(ConnectionError):
            self.handle_one_response()

    def _answer(self, environ: dict[str, Any], start: StartResponse) -> Any:
        def start_capitalised(status: str, headers: list[tuple[str, str]], *error: Any) -> Any:
            return start(status, [(_capitalised(name), text) for name, text in headers], *error)

        return self.server.app(environ, start_capitalised)
