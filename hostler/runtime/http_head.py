"""A request's line and headers, as llhttp reads them, and their place in the WSGI environment."""

from contextlib import suppress
from functools import lru_cache
from string import punctuation
from urllib.parse import quote, unquote

import httptools


class BadHead(ValueError):
    pass


class Head:
    """llhttp refuses a request whose end is unclear, which a proxy might see end elsewhere."""

    def __init__(self, lines: list[bytes]) -> None:
        """Takes the lines without their ends, which people type as a bare LF too."""
        self._url = ""
        self.headers: dict[str, str] = {}  # by their names in the environment
        parser = httptools.HttpRequestParser(self)
        first = quote(lines[0], safe=punctuation + " ").encode()  # curl sends UTF-8 as it is
        try:
            with suppress(httptools.HttpParserUpgrade):  # a server may ignore the offer
                parser.feed_data(b"\r\n".join([first, *lines[1:], b"", b""]))
        except httptools.HttpParserError as error:
            raise BadHead(f"The request is not valid HTTP: {error}.") from None
        self.method = parser.get_method().decode()
        self.version = f"HTTP/{parser.get_http_version()}"
        if self.headers.get("HTTP_TRANSFER_ENCODING", "chunked").lower() != "chunked":
            raise BadHead("Transfer-Encoding may only be chunked.")

    def on_url(self, url: bytes) -> None:
        self._url += url.decode("latin-1")

    def on_header(self, name: bytes, value: bytes) -> None:
        if b"_" not in name:  # in the environment it would pass for one with a hyphen
            key, text = _key(name), value.decode("latin-1").strip(" \t")
            self.headers[key] = f"{self.headers[key]},{text}" if key in self.headers else text

    def get(self, name: str, default: str | None = None) -> str | None:
        """eventlet asks by this name."""
        return self.headers.get(_key(name.encode()), default)

    def environ(self) -> dict[str, str]:
        path, _, query = self._url.partition("?")
        return {
            **self.headers,
            "REQUEST_METHOD": self.method,
            "PATH_INFO": unquote("/" + path.lstrip("/"), "latin-1"),
            "QUERY_STRING": query,
        }


@lru_cache(maxsize=256)
def _key(name: bytes) -> str:
    key = name.decode("latin-1").upper().replace("-", "_")
    return key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}"
