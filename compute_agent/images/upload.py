"""Sending a guest's disk to a conductor, as the data of an image."""

import hashlib
import io
import logging
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from typing import Any, BinaryIO

import requests

from compute_agent.drivers import DriverError, Upload
from compute_agent.images import http
from hostler.images import files
from hostler.model.guest_specs import TICKET_HEADER, ImageTarget, UploadOffer
from hostler.runtime.green import blocking

LOG = logging.getLogger(__name__)

IMAGE_DELETED = "The image was deleted before it had its data."


class UploadRefused(DriverError):
    """The image takes no data, or not this much. Unlike a driver's error, its owner reads this."""


class _Body:
    """requests announces the length of a body that has one."""

    def __init__(self, chunks: Iterator[bytes], size: int) -> None:
        self._chunks, self._size = chunks, size

    def __iter__(self) -> Iterator[bytes]:
        return self._chunks

    def __len__(self) -> int:
        return self._size


class Uploader:
    """One for a process."""

    def __init__(self, ca_file: str | None, timeout: float) -> None:
        http.check_authorities(ca_file)
        self._ca_file, self.timeout = ca_file, timeout

    def request(
        self, method: str, url: str, headers: Mapping[str, str], body: _Body | None = None
    ) -> tuple[int, Any]:
        """The reply's status, and its JSON if it has any. Raises `http.Interrupted`."""
        with http.request(method, url, headers, self._ca_file, self.timeout, body) as response:
            try:
                return response.status_code, response.json()
            except requests.JSONDecodeError:
                return response.status_code, None


class ImageUpload(Upload):
    """For one command. Set `target` when the command comes again, with a later ticket."""

    def __init__(
        self, uploader: Uploader, target: ImageTarget, aborted: Callable[[], bool]
    ) -> None:
        self.target, self._advanced = target, False
        self._uploader, self._aborted = uploader, aborted
        self._furthest = 0

    def aborted(self) -> bool:
        return self._aborted()

    def check(self) -> None:
        if self._aborted():
            raise UploadRefused(IMAGE_DELETED)

    def advanced(self) -> None:
        self._advanced = True

    def must_quiesce(self) -> bool:
        return self.target.must_quiesce

    def take_progress(self) -> bool:
        """Whether it has advanced since the last call."""
        advanced, self._advanced = self._advanced, False
        return advanced

    def send(self, file: BinaryIO, disk_format: str, simulated: bool = False) -> None:
        size, digest = file.seek(0, io.SEEK_END), hashlib.sha512()
        for chunk in self._chunks(file, size):
            blocking(digest.update, chunk)
        self._furthest = 0
        offer = UploadOffer(disk_format, size, digest.hexdigest(), simulated)
        retries = http.Retries(self._uploader.timeout)
        while True:
            furthest = self._furthest
            try:
                self._try(file, offer)
                return
            except http.Untrusted as cause:
                raise self._failure(str(cause)) from None
            except http.Interrupted as cause:
                self.check()
                if not retries.pause(advanced=self._furthest > furthest):
                    why = f"it got no further for {self._uploader.timeout:g} seconds ({cause})"
                    raise self._failure(why) from None
                LOG.info("Uploading image %s will be tried again: %s", self.target.id, cause)

    def _try(self, file: BinaryIO, offer: UploadOffer) -> None:
        """It asks first, since a refusal in the middle of a body may only break the connection."""
        if not self._request("POST", offer)["whole"]:
            self._request("PUT", offer, _Body(self._chunks(file, offer.size), offer.size))

    def _request(self, method: str, offer: UploadOffer, body: _Body | None = None) -> Any:
        url, headers = f"{self.target.url}?{offer.query}", {TICKET_HEADER: self.target.ticket}
        status, reply = self._uploader.request(method, url, headers, body)
        said = reply.get("message", "") if isinstance(reply, dict) else ""
        if status == HTTPStatus.OK and isinstance(reply, dict) and "whole" in reply:
            return reply
        if status == HTTPStatus.GONE:
            raise UploadRefused(IMAGE_DELETED)
        if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE and said:
            raise UploadRefused(said)
        answer = f"HTTP status {status} {said}".strip().removesuffix(".")
        # The command brings a later ticket, and another attempt may have taken this one's place.
        if status in (*http.WORTH_ANOTHER_TRY, HTTPStatus.UNAUTHORIZED, HTTPStatus.CONFLICT):
            raise http.Interrupted(answer)
        raise self._failure(f"the answer had {answer}")

    def _chunks(self, file: BinaryIO, size: int) -> Iterator[bytes]:
        """Only what goes beyond every earlier attempt is progress."""
        done = file.seek(0)
        for chunk in files.chunks_of(file, size):
            self.check()
            yield chunk
            if (done := done + len(chunk)) > self._furthest:
                self._furthest = done
                self.advanced()

    def _failure(self, why: str) -> DriverError:
        return DriverError(f"Image {self.target.id} could not be sent to {self.target.url}: {why}.")
