"""Just enough HTTP/1.1. The client shares its cores with the cloud, and `http.client` spends
several times as long on each answer's headers."""

import select
import socket
import ssl
from collections.abc import Iterable
from io import BufferedReader
from itertools import chain
from typing import NamedTuple
from urllib.parse import urlsplit

TIMEOUT = 300.0


class Answer(NamedTuple):
    status: int
    headers: dict[bytes, bytes]  # names in lower case
    body: bytes


class Connection:
    """Kept open between requests. One thread at a time may use it."""

    def __init__(self, base_url: str, headers: dict[str, str], ca_file: str | None) -> None:
        self._url, self._ca_file = urlsplit(base_url), ca_file
        fixed = {"Host": self._url.netloc, **headers}
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in fixed.items())
        self._open: tuple[socket.socket, BufferedReader] | None = None

    def request(self, method: str, path: str, body: bytes = b"") -> Answer:
        return self._answer(self.send(method, path, body))

    def send(self, method: str, path: str, body: bytes = b"") -> BufferedReader:
        """Leaves the answer unread."""
        headers = f"Content-Type: application/json\r\nContent-Length: {len(body)}"
        return self._send([self._head(method, path, headers) + body])

    def upload(self, path: str, chunks: Iterable[bytes]) -> Answer:
        headers = "Content-Type: application/octet-stream\r\nTransfer-Encoding: chunked"
        framed = (b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in chain(chunks, [b""]))
        return self._answer(self._send(chain([self._head("PUT", path, headers)], framed)))

    def _head(self, method: str, path: str, headers: str) -> bytes:
        line = f"{method} {self._url.path}{path} HTTP/1.1"
        return f"{line}\r\n{self._headers}{headers}\r\n\r\n".encode()

    def _send(self, parts: Iterable[bytes]) -> BufferedReader:
        sock, reader = self._connected()
        try:
            for part in parts:
                sock.sendall(part)
        except BaseException:
            self.close()
            raise
        return reader

    def _answer(self, reader: BufferedReader) -> Answer:
        try:
            answer = _read_answer(reader)
        except BaseException:
            self.close()
            raise
        if answer.headers.get(b"connection", b"").lower() == b"close":
            self.close()
        return answer

    def close(self) -> None:
        for each in self._open or ():
            each.close()
        self._open = None

    def _connected(self) -> tuple[socket.socket, BufferedReader]:
        if self._open and select.select([self._open[0]], [], [], 0)[0]:
            self.close()  # the server has hung up
        if self._open is None:
            host, secure = self._url.hostname, self._url.scheme == "https"
            port = self._url.port or (443 if secure else 80)
            sock = socket.create_connection((host, port), TIMEOUT)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if secure:
                context = ssl.create_default_context(cafile=self._ca_file)
                sock = context.wrap_socket(sock, server_hostname=host)
            self._open = sock, sock.makefile("rb")
        return self._open


def _read_answer(reader: BufferedReader) -> Answer:
    first = reader.readline()
    if not first.startswith(b"HTTP/1."):
        raise ConnectionError("the server gave no HTTP answer")
    status, headers = int(first[9:12]), {}
    while line := reader.readline().rstrip():
        name, _, value = line.partition(b":")
        headers[name.lower()] = value.lstrip()
    if status == 204:
        body = b""
    elif b"content-length" in headers:
        body = reader.read(int(headers[b"content-length"]))
    elif headers.get(b"transfer-encoding") == b"chunked":
        body = _read_chunks(reader)
    else:
        body = reader.read()
    return Answer(status, headers, body)


def _read_chunks(reader: BufferedReader) -> bytes:
    chunks = []
    while size := int(reader.readline().partition(b";")[0], 16):
        chunks.append(reader.read(size))
        reader.readline()
    while reader.readline().rstrip():  # trailers
        pass
    return b"".join(chunks)
