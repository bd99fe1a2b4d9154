"""Images."""

from collections.abc import Collection

from hostler.ledger.rows import Records
from hostler.ledger.schema import images
from hostler.ledger.session import Reader, Transaction
from hostler.model.images import Image

_RECORDS = Records(images, Image)


def add(tx: Transaction, image: Image) -> None:
    _RECORDS.insert(tx, [image])


def get_many(db: Reader, ids: Collection[str]) -> dict[str, Image]:
    return _RECORDS.by_id(db, ids)
