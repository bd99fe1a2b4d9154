"""Fetching an image from a conductor."""

import logging
import ssl
import time
from collections.abc import Callable
from http import HTTPStatus

import requests
from msgspec.structs import replace

from hostler.images.files import CHUNK_BYTES, SummingWriter
from hostler.model.errors import ConfigError, HostlerError
from hostler.model.guest_specs import TICKET_HEADER, ImageSource

LOG = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0
_MOST_RENEWED_TICKETS = 1000
_WORTH_ANOTHER_TRY = (502, 503, 504)
_REFUSALS = {
    401: "its ticket was refused, as one is that has expired or whose key has been retired",
    404: "the conductor does not have its data; all conductors must share [images] store_path",
}


class ImageError(HostlerError):
    """The image cannot be had. The message names URLs and paths, so it is for admins."""

    def __init__(self, source: ImageSource, why: str) -> None:
        super().__init__(f"Image {source.id} could not be fetched from {source.url}: {why}.")


class _Interrupted(Exception):
    pass


class _TicketRefused(Exception):
    pass


class Downloader:
    def __init__(self, ca_file: str | None, timeout: float) -> None:
        self._ca_file, self._timeout = ca_file, timeout
        self._renewed: dict[str, str] = {}  # the latest tickets by URL, oldest first
        if ca_file:
            try:
                ssl.create_default_context(cafile=ca_file)
            except OSError as error:
                message = f"[images] ca_file: cannot read certificates from {ca_file}"
                raise ConfigError(f"{message}: {error.strerror}") from None

    def renew_ticket(self, source: ImageSource) -> None:
        """A fetch may begin, or go on, long after its command's ticket has expired."""
        self._renewed.pop(source.url, None)
        self._renewed[source.url] = source.ticket
        if len(self._renewed) > _MOST_RENEWED_TICKETS:
            del self._renewed[next(iter(self._renewed))]

    def fetch(
        self, source: ImageSource, writer: SummingWriter, on_progress: Callable[[], None]
    ) -> None:
        """Write all of it, going on from where a broken connection stopped, and verify it."""
        deadline, pause = time.monotonic() + self._timeout, _FIRST_PAUSE_SECONDS
        while writer.size < source.size:
            had = writer.size
            try:
                self._fetch_rest(source, writer, on_progress)
            except _TicketRefused:
                if (ticket := self._renewed.get(source.url, source.ticket)) == source.ticket:
                    raise ImageError(source, _REFUSALS[HTTPStatus.UNAUTHORIZED]) from None
                source = replace(source, ticket=ticket)
            except _Interrupted as cause:
                if writer.size > had:
                    deadline, pause = time.monotonic() + self._timeout, _FIRST_PAUSE_SECONDS
                if time.monotonic() + pause >= deadline:
                    why = f"nothing came for {self._timeout:g} seconds ({cause})"
                    raise ImageError(source, why) from None
                LOG.info("Fetching image %s will be tried again: %s", source.id, cause)
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        if writer.sum("sha512") != source.sha512:
            raise ImageError(source, "its SHA-512 differs from the one recorded at its upload")

    def _fetch_rest(
        self, source: ImageSource, writer: SummingWriter, on_progress: Callable[[], None]
    ) -> None:
        headers = {TICKET_HEADER: source.ticket, "Accept-Encoding": "identity"}
        if writer.size:
            headers["Range"] = f"bytes={writer.size}-"
        try:
            with requests.Session() as session:
                session.trust_env = False  # no proxy and no redirect is given the ticket
                with session.get(
                    source.url,
                    headers=headers,
                    stream=True,
                    allow_redirects=False,
                    timeout=self._timeout,
                    verify=self._ca_file or _system_authorities(),
                ) as response:
                    _check_status(source, response.status_code, resuming=bool(writer.size))
                    for chunk in response.iter_content(CHUNK_BYTES):
                        if writer.size + len(chunk) > source.size:
                            raise ImageError(source, f"it is longer than {source.size} bytes")
                        writer.write(chunk)
                        on_progress()
        except requests.RequestException as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                why = f"its certificate is not trusted; see [images] ca_file ({error})"
                raise ImageError(source, why) from None
            raise _Interrupted(error) from None
        if writer.size < source.size:
            raise ImageError(source, f"it has {writer.size} bytes, and should have {source.size}")


def _system_authorities() -> str | bool:
    """Left alone, requests would trust a bundle of its own and not the machine's."""
    paths = ssl.get_default_verify_paths()
    return paths.cafile or paths.capath or True


def _check_status(source: ImageSource, status: int, resuming: bool) -> None:
    if status in _WORTH_ANOTHER_TRY:
        raise _Interrupted(f"HTTP status {status}")
    if status == HTTPStatus.UNAUTHORIZED:
        raise _TicketRefused
    if status != (HTTPStatus.PARTIAL_CONTENT if resuming else HTTPStatus.OK):
        raise ImageError(source, _REFUSALS.get(status, f"the answer had HTTP status {status}"))
