"""Images' data, in and out, a piece at a time."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

import msgspec

from conductor.api.framework import bodies
from conductor.api.framework.faults import HttpError
from conductor.api.framework.limiter import Load
from conductor.api.framework.routes import Json, Reply, Request, Route
from conductor.api.image.images import ONE
from conductor.images import operations as images
from conductor.images import sources
from conductor.images.sources import FILES_PATH, UPLOADS_PATH
from conductor.policy import ANY_READER, MEMBER, PUBLIC, define
from hostler.auth.keys import load_keys
from hostler.images import files
from hostler.model.errors import Invalid, NotFound, Unauthorized
from hostler.model.guest_specs import TICKET_HEADER, UploadOffer
from hostler.model.images import DISK_FORMATS

_OFFER = UploadOffer.__struct_fields__
_RANGE = re.compile(r"bytes=([0-9]{0,19})-([0-9]{0,19})")


def upload(request: Request, image_id: str) -> None:
    image = images.get(request, image_id)
    length = None
    if not request.header("Transfer-Encoding"):
        length = _count("Content-Length", request.environ.get("CONTENT_LENGTH") or "0")
    size = length
    if stated := request.header("X-OpenStack-Image-Size"):
        size = _count("X-OpenStack-Image-Size", stated)
    if length not in (None, size):
        raise Invalid(f"The upload announced {size} bytes, and brought {length}.")
    if size == 0:
        raise Invalid("The image's data is empty.")
    request.manager.image_store.upload(image.id, _body(request, length), size)


def download(request: Request, image_id: str) -> Reply:
    if (data := images.data_of(request, image_id)) is None:
        return Reply(status=204)
    # Clients of Glance expect the sum in hexadecimal.
    return _file(request, data.file_id, {"Content-MD5": data.md5})


def fetch(request: Request, file_id: str) -> Reply:
    """For agents, which have a ticket and no token."""
    _check_ticket(request, file_id)
    return _file(request, file_id, {})


def offer_snapshot(request: Request, image_id: str) -> Json:
    """For agents, before each attempt at an upload."""
    with _snapshot(request, image_id) as offer:
        return {"whole": not request.manager.image_store.prepare_for(image_id, offer)}


def upload_snapshot(request: Request, image_id: str) -> Json:
    with _snapshot(request, image_id) as offer:
        request.manager.image_store.upload(image_id, _body(request, offer.size), offer.size, offer)
    return {"whole": True}


@contextmanager
def _snapshot(request: Request, image_id: str) -> Iterator[UploadOffer]:
    _check_ticket(request, sources.upload_name(image_id))
    given = {name: request.query.text(name) for name in _OFFER}
    try:
        offer = msgspec.convert(given, UploadOffer, strict=False)
    except msgspec.ValidationError as error:
        raise Invalid(f"The query does not describe an upload: {error}.") from None
    if offer.disk_format not in DISK_FORMATS or offer.size <= 0:
        raise Invalid(f"A snapshot must have data, as {' or '.join(DISK_FORMATS)}.")
    try:
        yield offer
    except NotFound:  # a 404 could as well come from a wrong agent_url
        raise HttpError(410, f"Image {image_id} was deleted.") from None


def _check_ticket(request: Request, name: str) -> None:
    ticket = request.header(TICKET_HEADER) or ""
    keys = load_keys(request.conf.identity.key_repository)
    if not sources.ticket_admits(keys, ticket, name, request.now):
        raise Unauthorized(f"This request needs a valid ticket in {TICKET_HEADER}.")


def _count(header: str, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,19}", text):
        raise Invalid(f"{header} must be a number of bytes.")
    return int(text)


def _body(request: Request, length: int | None) -> Iterator[bytes]:
    stream, received = request.environ["wsgi.input"], 0
    while length is None or received < length:
        most = files.CHUNK_BYTES if length is None else min(files.CHUNK_BYTES, length - received)
        if not (chunk := bodies.read_stream(stream, most, "upload")):
            return
        received += len(chunk)
        yield chunk


def _file(request: Request, file_id: str, if_whole: dict[str, str]) -> Reply:
    file = request.manager.image_store.open(file_id)
    try:
        size = os.fstat(file.fileno()).st_size
        asked = request.header("Range")
        part = _part(asked, size) if asked else range(size)
    except BaseException:
        file.close()
        raise
    headers = {
        "Content-Type": "application/octet-stream",
        "Content-Length": str(len(part)),
        "Accept-Ranges": "bytes",
    }
    headers |= {"Content-Range": f"bytes {part[0]}-{part[-1]}/{size}"} if asked else if_whole
    return Reply(None, headers, 206 if asked else 200, stream=_stream(file, part))


def _part(asked: str, size: int) -> range:
    found = _RANGE.fullmatch(asked)
    first, last = found.groups() if found else ("", "")
    if first:
        part = range(int(first), min(int(last) + 1, size) if last else size)
    else:
        part = range(max(0, size - int(last or 0)), size)
    if not part:
        message = f"Range must be one range of bytes within the image's {size}."
        raise HttpError(416, message, {"Content-Range": f"bytes */{size}"})
    return part


def _stream(file: BinaryIO, part: range) -> Iterator[bytes]:
    with file:
        file.seek(part.start)
        yield from files.chunks_of(file, len(part))


_UPLOAD_RULE, _DOWNLOAD_RULE = define("upload_image", MEMBER), define("download_image", ANY_READER)
_for_hosts = partial(Route, query=_OFFER, load=Load.BATCHED)
ROUTES = [
    Route(
        "PUT", f"{ONE}/file", _UPLOAD_RULE, upload, status=204, streamed=True, load=Load.TRANSFER
    ),
    Route("GET", f"{ONE}/file", _DOWNLOAD_RULE, download, load=Load.TRANSFER),
    Route("GET", FILES_PATH + "/{file_id}", PUBLIC, fetch, load=Load.BATCHED),
    _for_hosts("POST", UPLOADS_PATH + "/{image_id}", PUBLIC, offer_snapshot),
    _for_hosts("PUT", UPLOADS_PATH + "/{image_id}", PUBLIC, upload_snapshot, streamed=True),
]
