"""Users' public keys."""

from enum import StrEnum

from msgspec import Struct


class KeyType(StrEnum):
    SSH = "ssh"
    X509 = "x509"


class KeyPair(Struct, frozen=True, kw_only=True):
    """Only its public half is ever stored."""

    user_id: str
    name: str
    type: KeyType
    public_key: str
    fingerprint: str
    created_at: float
    id: int | None = None  # the ledger gives it
