"""Images."""

from collections.abc import Collection
from typing import Any

import sqlalchemy as sa
from msgspec.structs import asdict, replace

from hostler.ledger.records import Records
from hostler.ledger.schema import images, servers
from hostler.ledger.session import Reader, Transaction
from hostler.model.images import Image, ImageStatus

_RECORDS = Records(images, Image)
_ACCESS = sa.select(*images.c["status", "public", "project_id"]).where(
    images.c.id == sa.bindparam("image")
)


def add(tx: Transaction, image: Image) -> None:
    _RECORDS.insert(tx, [image])


def save(tx: Transaction, image: Image) -> Image:
    image = replace(image, updated_at=tx.now)
    before = tx.execute(_ACCESS, {"image": image.id}).first()
    if before and tuple(before) != (image.status, image.public, image.project_id):
        tx.touch_blocker(image.id)
    tx.execute(images.update().where(images.c.id == image.id), asdict(image))
    return image


def get_many(db: Reader, ids: Collection[str]) -> dict[str, Image]:
    found = _RECORDS.by_id(db, ids).values()
    return {image.id: image for image in found if image.status is not ImageStatus.DELETED}


def any_ever_added(db: Reader, ids: Collection[str]) -> bool:
    return bool(_RECORDS.by_id(db, ids))


def count_of_project(db: Reader, project_id: str | None) -> int:
    query = sa.select(sa.func.count()).where(
        images.c.project_id == project_id, images.c.status != ImageStatus.DELETED
    )
    total: int = db.execute(query).scalar_one()
    return total


def in_use(db: Reader, image_id: str) -> bool:
    """Whether any server that has not been deleted was made from it, or may turn out to be."""
    named = _names(servers.c.spec, image_id) | _names(servers.c.rebuild, image_id)
    query = sa.select(servers.c.id).where(~servers.c.deleted, named).limit(1)
    return db.execute(query).first() is not None


def _names(column: sa.ColumnElement[Any], image_id: str) -> sa.ColumnElement[bool]:
    # No text of a user's can look so in a packed spec: JSON escapes its quotes.
    packed = sa.type_coerce(column, sa.Text)
    return packed.contains(f'"image":{{"id":"{image_id}"', autoescape=True)
