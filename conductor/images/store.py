"""The folder of image files that conductors share, kept in step with the ledger.

Each upload writes a file of its own, which nothing reads until the ledger says that it is whole.
The ledger knows of a file before it is made and until it is gone, so a crash orphans none.
"""

import errno
import logging
import os
import shutil
import threading
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace
from oslo_config.cfg import ConfigOpts

from hostler.images import files, inspection
from hostler.ledger import images
from hostler.ledger.engine import sqlite_space
from hostler.ledger.images import files as image_files
from hostler.ledger.ledger import Ledger
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import Conflict, Forbidden, Invalid, NotFound, TooLarge, Unavailable
from hostler.model.guest_specs import UploadOffer
from hostler.model.images import SIMULATED_ONLY, FileState, Image, ImageData, ImageStatus
from hostler.runtime.files import remove, sync
from hostler.runtime.green import blocking
from hostler.runtime.periodic import Periodic
from hostler.runtime.text import one_line

LOG = logging.getLogger(__name__)

SWEEP_SECONDS = 30.0
# An upload that has not been renewed for this long belongs to a conductor that has died.
LEASE_SECONDS = 60.0
_RENEWAL_SECONDS = 10.0
_MB = 1024 * 1024
_LEAST_RESERVE = 16 * _MB
# An upload that announces no size is charged to its project this much at a time.
STEP_BYTES = 1024 * _MB


def find_image(db: Reader, image_id: str) -> Image:
    if image := images.get_many(db, [image_id]).get(image_id):
        return image
    raise NotFound(f"Image {image_id} could not be found.")


class ImageStore:
    def __init__(self, conf: ConfigOpts, ledger: Ledger) -> None:
        self._folder, self._ledger = Path(conf.images.store_path), ledger
        self._most_mb: int = conf.images.max_size_mb
        self._most_project_mb: int = conf.images.max_project_size_mb
        self._space = FreeSpace(self._folder, conf.images.reserved_disk_mb)

    def upload(
        self,
        image_id: str,
        chunks: Iterable[bytes],
        size: int | None,
        offer: UploadOffer | None = None,
    ) -> None:
        """Make a queued image active. `size` is what the sender announced, if anything.

        With an `offer`, the sender is the host of a snapshot's server.
        """
        self._check_store(size)
        file_id = uuid.uuid4().hex
        begin = partial(self._begin, image_id=image_id, file_id=file_id, size=size, offer=offer)
        disk_format, room = self._ledger.write(begin)
        try:
            with self._leased(image_id, file_id) as lost, self._failures(), self._draft(file_id):
                data = self._receive(
                    image_id, file_id, disk_format, _until(lost, chunks), size, room
                )
                if offer and data.sha512 != offer.sha512:
                    raise Conflict("The data's SHA-512 differs from the one that was announced.")
            self._ledger.write(lambda tx: _complete(tx, image_id, file_id, data, offer))
        except BaseException:
            with suppress(Unavailable):  # the lease runs out, and a sweep does the same
                self._abort(image_id, file_id)
            raise

    def prepare_for(self, image_id: str, offer: UploadOffer) -> bool:
        """Whether a snapshot still needs its data. If so, this raises what would refuse it.

        The host has given up any earlier upload, whose conductor may have died, so that one ends.
        """
        with self._ledger.transaction() as tx:
            if (image := find_image(tx, image_id)).snapshot_of is None:
                return False
            image_files.reject_uploads(tx, image_id)
            if image.status is ImageStatus.SAVING:
                images.save(tx, replace(image, status=ImageStatus.QUEUED))
        self.collect(image_id)
        self._check_store(offer.size)
        with self._ledger.read() as db:
            self._check_room(offer.size, self._left(db, image))
        return True

    def open(self, file_id: str) -> BinaryIO:
        with self._failures():
            try:
                return blocking(lambda: (self._folder / file_id).open("rb"))
            except FileNotFoundError:
                LOG.warning("[images] store_path %s has no file %s", self._folder, file_id)
                raise NotFound("The image's data is missing from the image store.") from None

    def has_data_of(self, image_ids: Collection[str]) -> bool:
        """Whether the files are there, which a restored ledger or folder may leave untrue."""
        with self._ledger.read() as db:
            stored = [image.data for image in images.get_many(db, image_ids).values() if image.data]
        with self._failures(), suppress(FileNotFoundError):
            return len(stored) == len(image_ids) and all(
                blocking((self._folder / data.file_id).stat).st_size == data.size for data in stored
            )
        return False

    def make_room_to_delete(self, image: Image) -> None:
        """On a disk too full to record a delete, the image's own files go first."""
        if (
            image.protected
            or image.shelf_of
            or not sqlite_space.is_full_with(self._ledger, self._folder)
        ):
            return
        with self._ledger.read() as db:
            own = [f for state in FileState for f in image_files.in_state(db, state, image.id)]
            unneeded = [] if images.in_use(db, image.id) else own
        for file in unneeded:
            self._unlink(file.id)

    def sweep(self) -> None:
        """End the uploads of dead conductors, and remove the files that nothing needs."""
        before = self._ledger.clock() - LEASE_SECONDS
        with self._ledger.read() as db:  # an idle cloud takes no lock
            silent = image_files.silent_since(db, before)
        if sqlite_space.is_full_with(self._ledger, self._folder):  # nothing can be recorded yet
            for file in silent:
                self._unlink(file.id)
        if silent:
            with self._ledger.transaction() as tx:
                for file in image_files.silent_since(tx, before):
                    LOG.warning("The upload of image %s was cut off", file.image_id)
                    _reject(tx, file.image_id, file.id)
        self.collect()

    def collect(self, image_id: str | None = None) -> None:
        """No server can take up a deleted image, so one that is unused stays unused."""
        with self._ledger.read() as db:
            retired = image_files.in_state(db, FileState.RETIRED, image_id)
            unneeded = [file for file in retired if not images.in_use(db, file.image_id)]
            unneeded += image_files.in_state(db, FileState.REJECTED, image_id)
        for file in unneeded:
            self._remove(file.id)

    def _check_store(self, size: int | None) -> None:
        self._check_size(size or 0)
        with self._failures():
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._space.require(size or 1)

    def _begin(
        self,
        tx: Transaction,
        image_id: str,
        file_id: str,
        size: int | None,
        offer: UploadOffer | None,
    ) -> tuple[str, int]:
        """The disk format, and the bytes that are set aside, so that parallel uploads all fit."""
        image = find_image(tx, image_id)
        if image.status is not ImageStatus.QUEUED:
            raise Conflict(
                f"Image {image_id} is {image.status}, and only a queued image takes data."
            )
        if offer:
            image = replace(image, disk_format=offer.disk_format, container_format="bare")
        elif image.snapshot_of:
            raise Conflict(f"Image {image_id} is a snapshot, and its server's host sends its data.")
        if not (image.disk_format and image.container_format):
            raise Invalid(
                "The image's disk_format and container_format must be set before its upload."
            )
        left = self._left(tx, image)
        self._check_room(size or 0, left)
        room = min(left, self._most_mb * _MB, STEP_BYTES) if size is None else size
        images.save(tx, replace(image, status=ImageStatus.SAVING))
        image_files.begin(tx, file_id, image_id, room)
        return image.disk_format, room

    def _left(self, db: Reader, image: Image) -> int:
        used = image_files.bytes_of_project(db, image.project_id)
        return max(0, self._most_project_mb * _MB - used)

    def _extend(self, image_id: str, file_id: str, room: int) -> int:
        with self._ledger.transaction() as tx:
            if (image := _advance(tx, image_id, file_id, FileState.UPLOADING)) is None:
                raise _cancelled()
            room += min(self._left(tx, image), STEP_BYTES)
            image_files.set_size(tx, file_id, room)
        return room

    def _receive(
        self,
        image_id: str,
        file_id: str,
        disk_format: str,
        chunks: Iterator[bytes],
        size: int | None,
        room: int,
    ) -> ImageData:
        head = b""
        with open(self._folder / file_id, "xb", opener=partial(os.open, mode=0o600)) as file:
            writer = files.SummingWriter(file, "md5", "sha512")
            for chunk in chunks:
                self._check_size(writer.size + len(chunk))
                if size is not None and writer.size + len(chunk) > size:
                    raise Invalid(f"The upload announced {size} bytes, and brought more.")
                if writer.size + len(chunk) > room:
                    room = self._extend(image_id, file_id, room)
                self._check_room(writer.size + len(chunk), room)
                with self._space.writing(len(chunk)):
                    writer.write(chunk)
                if len(head) < inspection.HEAD_BYTES:
                    head += chunk
                    if len(head) >= inspection.HEAD_BYTES:  # a bad image need not be stored whole
                        inspection.virtual_size(head, writer.size, disk_format)
            if size not in (None, writer.size):
                raise Invalid(f"The upload announced {size} bytes, and brought {writer.size}.")
            virtual_size = inspection.virtual_size(head, writer.size, disk_format)
            writer.finish()
        sync(self._folder)
        return ImageData(
            file_id=file_id,
            size=writer.size,
            virtual_size=virtual_size,
            md5=writer.sum("md5"),
            sha512=writer.sum("sha512"),
        )

    @contextmanager
    def _draft(self, file_id: str) -> Iterator[None]:
        """A failed upload's file goes before the ledger is told, which may need the room."""
        try:
            yield
        except Exception:
            self._unlink(file_id)
            raise

    @contextmanager
    def _leased(self, image_id: str, file_id: str) -> Iterator[threading.Event]:
        """Renew the upload's lease meanwhile. The event says that it is no longer wanted."""
        lost = threading.Event()

        def renew() -> None:
            with self._ledger.transaction() as tx:
                if not _advance(tx, image_id, file_id, FileState.UPLOADING):
                    lost.set()

        renewing = Periodic("Renewing an upload", _RENEWAL_SECONDS, renew)
        try:
            yield lost
        finally:
            renewing.stop()

    def _abort(self, image_id: str, file_id: str) -> None:
        with self._ledger.transaction() as tx:
            _reject(tx, image_id, file_id)
            # A commit that seemed to fail may have been made.
            kept = [
                file.id
                for state in (FileState.KEPT, FileState.RETIRED)
                for file in image_files.in_state(tx, state, image_id)
            ]
        if file_id not in kept:
            self._remove(file_id)

    def _remove(self, file_id: str) -> None:
        self._unlink(file_id)
        self._ledger.write(lambda tx: image_files.forget(tx, file_id))

    def _unlink(self, file_id: str) -> None:
        with self._failures():
            remove(self._folder / file_id)

    def _check_size(self, size: int) -> None:
        if size > self._most_mb * _MB:
            raise TooLarge(f"The image is larger than {self._most_mb} MiB ([images] max_size_mb).")

    def _check_room(self, size: int, room: int) -> None:
        if size > room:
            raise TooLarge(
                f"The project's images may take {self._most_project_mb} MiB "
                f"([images] max_project_size_mb), and only {room} bytes of that are left."
            )

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                LOG.error("[images] store_path %s is full", self._folder)
                raise TooLarge("The image store has no room for this image.") from None
            raise Unavailable(f"[images] store_path {self._folder}: {error}") from None


def _until(lost: threading.Event, chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        if lost.is_set():
            raise _cancelled()
        yield chunk


def _cancelled() -> Conflict:
    return Conflict("The image was deleted, or its upload was given up, while its data arrived.")


def _advance(tx: Transaction, image_id: str, file_id: str, state: FileState) -> Image | None:
    """The image, if it still awaits this upload."""
    image = images.get_many(tx, [image_id]).get(image_id)
    return image if image and image_files.advance(tx, file_id, state) else None


def _complete(
    tx: Transaction, image_id: str, file_id: str, data: ImageData, offer: UploadOffer | None
) -> None:
    image = _advance(tx, image_id, file_id, FileState.KEPT)
    if image is None:
        raise _cancelled()
    image_files.set_size(tx, file_id, data.size)
    if offer and offer.simulated:
        kept = {key: text for key, text in image.properties.items() if key != "hypervisor_type"}
        image = replace(image, properties=kept | SIMULATED_ONLY)
        data = replace(data, simulated=True)
    images.save(tx, replace(image, status=ImageStatus.ACTIVE, data=data, snapshot_of=None))
    if image.shelf_of:  # a ledger that is restored to an earlier time could not tell
        LOG.info(
            "File %s holds %s, of server %s", file_id, one_line(image.name or ""), image.shelf_of
        )


def _reject(tx: Transaction, image_id: str, file_id: str) -> None:
    if image_files.advance(tx, file_id, FileState.REJECTED):
        for image in images.get_many(tx, [image_id]).values():
            images.save(tx, replace(image, status=ImageStatus.QUEUED))


class FreeSpace:
    """Keeps uploads from filling the store's disk, which the ledger and the logs may share.

    Room is claimed as data arrives, so an upload that stalls keeps none from another.
    """

    def __init__(self, folder: Path, reserved_mb: int | None) -> None:
        self._folder, self._reserved_mb = folder, reserved_mb
        self._being_written = 0
        self._guard = threading.Lock()

    def require(self, size: int) -> None:
        usage = blocking(shutil.disk_usage, self._folder)
        reserve = self._reserve(usage.total)
        if size > usage.free - reserve:
            raise TooLarge(
                "The image store has no room for this image. Uploads leave "
                f"{reserve // _MB} MiB of its disk free ([images] reserved_disk_mb)."
            )

    @contextmanager
    def writing(self, size: int) -> Iterator[None]:
        """It counts what this conductor's other uploads are about to write as well."""
        with self._guard:
            self._being_written += size
            together = self._being_written
        try:
            self.require(together)
            yield
        finally:
            with self._guard:
                self._being_written -= size

    def _reserve(self, total: int) -> int:
        if self._reserved_mb is not None:
            return self._reserved_mb * _MB
        return max(_LEAST_RESERVE, min(total // 10, 1024 * _MB))


def check_not_shelved(image: Image) -> None:
    if image.shelf_of:
        raise Conflict(
            f"Image {image.id} holds a disk of the shelved server {image.shelf_of}. It stays as "
            "it is until that server is unshelved or deleted."
        )


def delete_image(tx: Transaction, image_id: str) -> Image:
    """Returns it as it was."""
    image = find_image(tx, image_id)
    if image.protected:
        raise Forbidden(f"Image {image_id} is protected, and so cannot be deleted.")
    check_not_shelved(image)
    images.delete(tx, image)
    return image
