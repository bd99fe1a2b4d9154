"""How logging in has gone lately."""

from collections.abc import Collection

from hostler.ledger.engine.rows import Records
from hostler.ledger.schema import login_attempts
from hostler.ledger.session import Reader, Transaction
from hostler.model.identity import Attempts

_RECORDS = Records(login_attempts, Attempts)


def get_many(db: Reader, ids: Collection[str]) -> dict[str, Attempts]:
    found = _RECORDS.by_id(db, ids)
    return {id_: found.get(id_) or Attempts(id=id_) for id_ in ids}


def save(tx: Transaction, changed: Collection[Attempts]) -> None:
    replaced = login_attempts.c.id.in_([attempts.id for attempts in changed])
    tx.execute(login_attempts.delete().where(replaced))
    _RECORDS.insert(tx, changed)
