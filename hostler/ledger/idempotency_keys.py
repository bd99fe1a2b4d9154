"""The answers given to requests that bore an idempotency key."""

from collections.abc import Collection, Iterable

from hostler.ledger.engine.rows import Records
from hostler.ledger.schema import receipts
from hostler.ledger.session import Reader, Transaction
from hostler.model.idempotency_keys import Receipt

_RECORDS = Records(receipts, Receipt)


def get_many(db: Reader, ids: Collection[str]) -> dict[str, Receipt]:
    return _RECORDS.by_id(db, ids)


def add(tx: Transaction, new: Iterable[Receipt]) -> None:
    _RECORDS.insert(tx, new)
