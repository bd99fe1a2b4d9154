"""Images."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from hostler.ledger.images import files
from hostler.ledger.records import Records
from hostler.ledger.schema import images, servers
from hostler.ledger.session import Condition, Reader, Transaction
from hostler.model.images import Image, ImageStatus

_RECORDS = Records(images, Image)

# The fields that say whether a project can have a disk made from it.
ACCESS = ("status", "public", "sharing", "members", "project_id")

add = _RECORDS.add


def save(tx: Transaction, image: Image) -> Image:
    image = replace(image, updated_at=tx.now)
    access = {name: getattr(image, name) for name in ACCESS}
    if not tx.exists(images, id=image.id, **access):
        tx.touch_blocker(image.id)
    _RECORDS.save(tx, image)
    return image


def delete(tx: Transaction, image: Image) -> None:
    """A sweep removes its file, once no server needs that."""
    emptied = replace(image, properties={}, tags=(), snapshot_of=None, shelf_of=None)
    save(tx, replace(emptied, status=ImageStatus.DELETED))
    files.retire_kept(tx, image.id)


def get_many(db: Reader, ids: Collection[str]) -> dict[str, Image]:
    found = _RECORDS.get_many(db, ids).values()
    return {image.id: image for image in found if image.status is not ImageStatus.DELETED}


def any_ever_added(db: Reader, ids: Collection[str]) -> bool:
    return bool(_RECORDS.get_many(db, ids))


def in_use(db: Reader, image_id: str) -> bool:
    """Whether any server that has not been deleted was made from it, or may turn out to be."""
    named = sa.or_(*(names_image(c, image_id) for c in servers.c["spec", "rebuild", "rescue"]))
    return db.exists(servers, ~servers.c.deleted, named)


def count_of_project(db: Reader, project_id: str | None) -> int:
    return db.count(images, images.c.status != ImageStatus.DELETED, project_id=project_id)


def names_image(column: sa.ColumnElement[Any], image_id: str) -> Condition:
    # No text of a user's can look so in a packed spec: JSON escapes its quotes.
    packed = sa.type_coerce(column, sa.Text)
    return packed.contains(f'"image":{{"id":"{image_id}"', autoescape=True)
