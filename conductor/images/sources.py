"""Where agents fetch images and send snapshots, and the tickets that let them."""

import socket
import time
from collections.abc import Callable, Mapping, Sequence

from cryptography.fernet import InvalidToken
from oslo_config.cfg import ConfigOpts

from hostler.auth.keys import decrypt, fernet, load_keys
from hostler.ledger import images
from hostler.ledger.images import snapshots
from hostler.ledger.session import Reader
from hostler.model.guest_specs import DiskKind, ImageSource, ImageTarget
from hostler.model.images import Image
from hostler.model.servers import Server

_PURPOSE = b"image tickets"


def issue_ticket(keys: Sequence[bytes], file_id: str, expires_at: float) -> str:
    """It lets its bearer fetch that one file until then."""
    return fernet(tuple(keys), _PURPOSE).encrypt(f"{int(expires_at)} {file_id}".encode()).decode()


def ticket_admits(keys: Sequence[bytes], ticket: str, file_id: str, now: float) -> bool:
    try:
        expiry, named = decrypt(fernet(tuple(keys), _PURPOSE), ticket).decode().split(" ", 1)
    except InvalidToken:
        return False
    return named == file_id and now < int(expiry)


def upload_name(image_id: str) -> str:
    """What a ticket for an upload names. No file has such an id."""
    return f"upload:{image_id}"


FILES_PATH, UPLOADS_PATH = "/hostler/files", "/hostler/uploads"  # in the Image API
_CLOCK_SKEW_SECONDS = 60.0


class ImageSources:
    def __init__(self, conf: ConfigOpts, clock: Callable[[], float] = time.time) -> None:
        self._clock = clock
        self._key_repository: str = conf.identity.key_repository
        self._files_url = f"{_agent_url(conf)}/image{FILES_PATH}"
        self._uploads_url = f"{_agent_url(conf)}/image{UPLOADS_PATH}"
        # A build may wait for its turn on the host for as long as it may last.
        self._lifetime: float = conf.instance_build_timeout + _CLOCK_SKEW_SECONDS

    def of(self, making: Sequence[Server]) -> dict[str, ImageSource]:
        """By image id. An image with no data is left out.

        A server has its own copy of its image's record, which serves after the image is deleted.
        """
        stored = {image.id: image for s in making if (image := s.boot_image).data}
        return self._sources(stored)

    def of_shelves(
        self, db: Reader, making: Sequence[Server]
    ) -> dict[str, dict[DiskKind, ImageSource]]:
        """By server id, for those that are being unshelved. One that lacks an image is left out."""
        if not (shelved := {server.id: server.shelf.images for server in making if server.shelf}):
            return {}
        ids = {image_id for named in shelved.values() for image_id in named.values()}
        sources = self._sources(images.get_many(db, ids))
        return {
            server_id: {disk: sources[image_id] for disk, image_id in named.items()}
            for server_id, named in shelved.items()
            if sources.keys() >= set(named.values())
        }

    def _sources(self, stored: Mapping[str, Image]) -> dict[str, ImageSource]:
        keys = load_keys(self._key_repository) if stored else []
        return {
            image.id: ImageSource(
                id=image.id,
                disk_format=image.disk_format,
                size=image.data.size,
                sha512=image.data.sha512,
                url=f"{self._files_url}/{image.data.file_id}",
                ticket=issue_ticket(keys, image.data.file_id, self._clock() + self._lifetime),
            )
            for image in stored.values()
            if image.data and image.disk_format
        }

    def targets(self, db: Reader, some: Sequence[Server]) -> dict[str, ImageTarget]:
        """By image id, for those that have a snapshot."""
        if not (ids := {s.snapshot.image_id: (s, s.snapshot) for s in some if s.snapshot}):
            return {}
        keys, deleted = load_keys(self._key_repository), snapshots.deleted_images(db, ids)
        return {
            image_id: ImageTarget(
                id=image_id,
                url=f"{self._uploads_url}/{image_id}",
                ticket=issue_ticket(keys, upload_name(image_id), self._clock() + self._lifetime),
                project_id=server.project_id,
                deleted=image_id in deleted,
                disk=snapshot.disk,
                must_quiesce=snapshot.must_quiesce,
            )
            for image_id, (server, snapshot) in ids.items()
        }


def _agent_url(conf: ConfigOpts) -> str:
    if url := conf.images.agent_url or conf.api.public_url:
        return str(url)
    host = socket.gethostname() if conf.api.listen in ("0.0.0.0", "::") else conf.api.listen
    scheme = "https" if conf.api.ssl_cert_file else "http"
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{conf.api.port}"
