"""The answers given to requests that bore an idempotency key."""

from collections.abc import Collection, Iterable

from hostler.ledger.records import Records
from hostler.ledger.schema import receipts
from hostler.ledger.session import Reader, Transaction
from hostler.model.idempotency_keys import StoredReply

_RECORDS = Records(receipts, StoredReply)


def get_many(db: Reader, ids: Collection[str]) -> dict[str, StoredReply]:
    return _RECORDS.by_id(db, ids)


def add(tx: Transaction, new: Iterable[StoredReply]) -> None:
    _RECORDS.insert(tx, new)
