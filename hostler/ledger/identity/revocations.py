"""Tokens that were revoked before their time."""

from collections.abc import Collection

import sqlalchemy as sa

from hostler.ledger.engine.rows import among, rows_for
from hostler.ledger.schema import revoked_tokens
from hostler.ledger.session import Reader, Transaction

_REVOKED = sa.select(revoked_tokens.c.audit_id).where(among(revoked_tokens.c.audit_id))


def add(tx: Transaction, audit_id: str, expires_at: float) -> None:
    tx.execute(revoked_tokens.insert(), {"audit_id": audit_id, "expires_at": expires_at})


def any_of(db: Reader, audit_ids: Collection[str]) -> bool:
    return bool(rows_for(db, _REVOKED, audit_ids))
