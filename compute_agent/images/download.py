"""Fetching an image from a conductor."""

import logging
from collections.abc import Callable
from http import HTTPStatus

from msgspec.structs import replace

from compute_agent.images import http
from hostler.images.files import CHUNK_BYTES, SummingWriter
from hostler.model.errors import HostlerError
from hostler.model.guest_specs import TICKET_HEADER, ImageSource

LOG = logging.getLogger(__name__)

_MOST_RENEWED_TICKETS = 1000
_REFUSALS = {
    401: "its ticket was refused, as one is that has expired or whose key has been retired",
    404: "the conductor does not have its data; all conductors must share [images] store_path",
}


class ImageError(HostlerError):
    """The image cannot be had. The message names URLs and paths, so it is for admins."""

    def __init__(self, source: ImageSource, why: str) -> None:
        super().__init__(f"Image {source.id} could not be fetched from {source.url}: {why}.")


class _TicketRefused(Exception):
    pass


class Downloader:
    def __init__(self, ca_file: str | None, timeout: float) -> None:
        self._ca_file, self._timeout = ca_file, timeout
        self._renewed: dict[str, str] = {}  # the latest tickets by URL, oldest first
        http.check_authorities(ca_file)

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
        retries = http.Retries(self._timeout)
        while writer.size < source.size:
            had = writer.size
            try:
                self._fetch_rest(source, writer, on_progress)
            except _TicketRefused:
                if (ticket := self._renewed.get(source.url, source.ticket)) == source.ticket:
                    raise ImageError(source, _REFUSALS[HTTPStatus.UNAUTHORIZED]) from None
                source = replace(source, ticket=ticket)
            except http.Untrusted as cause:
                raise ImageError(source, str(cause)) from None
            except http.Interrupted as cause:
                if not retries.pause(advanced=writer.size > had):
                    why = f"nothing came for {self._timeout:g} seconds ({cause})"
                    raise ImageError(source, why) from None
                LOG.info("Fetching image %s will be tried again: %s", source.id, cause)
        if writer.sum("sha512") != source.sha512:
            raise ImageError(source, "its SHA-512 differs from the one recorded at its upload")

    def _fetch_rest(
        self, source: ImageSource, writer: SummingWriter, on_progress: Callable[[], None]
    ) -> None:
        headers = {TICKET_HEADER: source.ticket, "Accept-Encoding": "identity"}
        if writer.size:
            headers["Range"] = f"bytes={writer.size}-"
        with http.request("GET", source.url, headers, self._ca_file, self._timeout) as response:
            _check_status(source, response.status_code, resuming=bool(writer.size))
            for chunk in response.iter_content(CHUNK_BYTES):
                if writer.size + len(chunk) > source.size:
                    raise ImageError(source, f"it is longer than {source.size} bytes")
                writer.write(chunk)
                on_progress()
        if writer.size < source.size:
            raise ImageError(source, f"it has {writer.size} bytes, and should have {source.size}")


def _check_status(source: ImageSource, status: int, resuming: bool) -> None:
    if status in http.WORTH_ANOTHER_TRY:
        raise http.Interrupted(f"HTTP status {status}")
    if status == HTTPStatus.UNAUTHORIZED:
        raise _TicketRefused
    if status != (HTTPStatus.PARTIAL_CONTENT if resuming else HTTPStatus.OK):
        raise ImageError(source, _REFUSALS.get(status, f"the answer had HTTP status {status}"))
