"""Key pairs, each known by its user and its name."""

from collections.abc import Collection

import sqlalchemy as sa
from msgspec.structs import asdict

from hostler.ledger import records
from hostler.ledger.records import Records
from hostler.ledger.schema import key_pairs
from hostler.ledger.session import Reader, Transaction
from hostler.model.keypairs import KeyPair

_RECORDS = Records(key_pairs, KeyPair)
_NAMED = _RECORDS.select.filter_by(user_id=sa.bindparam("user"), name=sa.bindparam("name"))


def add(tx: Transaction, pair: KeyPair) -> None:
    row = asdict(pair)
    del row["id"]
    tx.execute(key_pairs.insert(), row)


def get(db: Reader, user_id: str, name: str) -> KeyPair | None:
    return next(iter(_RECORDS.find(db, _NAMED, user=user_id, name=name)), None)


def get_many(db: Reader, keys: Collection[tuple[str, str]]) -> dict[tuple[str, str], KeyPair]:
    """Keys are pairs of a user's id and a name."""
    return {key: pair for key in keys if (pair := get(db, *key))}


def page(db: Reader, user_id: str, after: KeyPair | None, most: int) -> list[KeyPair]:
    """By name."""
    name = records.by_code_point(key_pairs.c.name, db.connection.dialect.name)
    query = _RECORDS.select.filter_by(user_id=user_id).where(name > (after.name if after else ""))
    return _RECORDS.find(db, query.order_by(name).limit(most))


def count(db: Reader, user_id: str) -> int:
    return db.count(key_pairs, user_id=user_id)


def delete(tx: Transaction, user_id: str, name: str) -> bool:
    """Whether there was one. Servers keep their copies of the key."""
    return bool(tx.delete(key_pairs, user_id=user_id, name=name))
