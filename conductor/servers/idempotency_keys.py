"""Telling a repeated request from a new one, in the transaction that would carry it out."""

from collections.abc import Iterable

from hostler.ledger import idempotency_keys
from hostler.ledger.session import Transaction
from hostler.model.errors import Conflict
from hostler.model.idempotency_keys import IdempotencyKey, Repeated, StoredReply


class IdempotencyKeys:
    """The stored replies that bear on a batch. A request with no key costs nothing here."""

    def __init__(self, tx: Transaction, keys: Iterable[IdempotencyKey | None]) -> None:
        self._tx = tx
        self._known = idempotency_keys.get_many(tx, {key.id for key in keys if key})
        self._new: list[StoredReply] = []

    def require_new(self, key: IdempotencyKey | None) -> None:
        """Call it before any other check: what the first request used may since have gone."""
        if key is None or (reply := self._known.get(key.id)) is None:
            return
        if reply.fingerprint != key.fingerprint:
            raise Conflict("Idempotency-Key: this key has been used for a different request.")
        raise Repeated(reply.answer)

    def note(self, key: IdempotencyKey | None, project_id: str, **answer: str) -> None:
        if key:
            reply = StoredReply(
                id=key.id,
                fingerprint=key.fingerprint,
                answer=answer,
                created_at=self._tx.now,
                project_id=project_id,
            )
            self._known[key.id] = reply
            self._new.append(reply)

    def store(self) -> None:
        idempotency_keys.add(self._tx, self._new)
