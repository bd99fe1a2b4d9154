"""Images."""

from collections.abc import Collection

import sqlalchemy as sa

from hostler.ledger.rows import Records
from hostler.ledger.schema import images
from hostler.ledger.session import Reader, Transaction
from hostler.model.images import Image

_RECORDS = Records(images, Image)


def add(tx: Transaction, image: Image) -> None:
    _RECORDS.insert(tx, [image])


def get_many(db: Reader, ids: Collection[str]) -> dict[str, Image]:
    return _RECORDS.by_id(db, ids)


def visible_to(db: Reader, project_id: str | None) -> list[Image]:
    """The public images and the project's own; with None, all images."""
    query = _RECORDS.select
    if project_id is not None:
        query = query.where(sa.or_(images.c.public, images.c.project_id == project_id))
    return _RECORDS.find(db, query)
