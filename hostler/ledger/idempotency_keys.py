"""The answers given to requests that bore an idempotency key."""

from hostler.ledger.records import Records
from hostler.ledger.schema import idempotency_keys
from hostler.model.idempotency_keys import StoredReply

_RECORDS = Records(idempotency_keys, StoredReply)

add, get_many = _RECORDS.insert, _RECORDS.get_many
