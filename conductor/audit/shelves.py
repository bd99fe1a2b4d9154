"""Shelved servers against the images that hold their disks."""

from collections.abc import Iterator

from conductor.audit.violations import Violation, violation
from hostler.ledger.audit import Rows
from hostler.model.images import ImageStatus
from hostler.model.servers import State


def check(rows: Rows) -> Iterator[Violation]:
    unclaimed = {image.id: image for image in rows.shelved_images}
    for server in rows.servers.values():
        named = server.shelf.images if server.shelf else {}
        found = {disk: unclaimed.pop(image_id, None) for disk, image_id in named.items()}
        if server.state not in (State.SHELVED, State.SHELVED_OFFLOADED):
            continue
        lost = [
            disk
            for disk, image in found.items()
            if not (image and image.shelf_of == server.id and image.status is ImageStatus.ACTIVE)
        ]
        if lost or not found:
            disks = ", ".join(lost) or "any"
            message = f"Server {server.id} is shelved, and no whole image holds its disk: {disks}."
            yield violation("shelved-image-missing", message, [server.id], [server.host])
    for image in unclaimed.values():
        message = f"Image {image.id} is held for server {image.shelf_of}, which has no use for it."
        yield violation("shelved-image-leaked", message, [image.shelf_of])
