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


def keys_in(public_key: str) -> list[str]:
    """A team's pair has several SSH keys, one to a line as in authorized_keys."""
    lines = [line.lstrip("\ufeff").strip() for line in public_key.splitlines()]
    if any(line.startswith("-----BEGIN ") for line in lines):  # a certificate is one key
        return [public_key]
    return [line for line in lines if line and not line.startswith("#")]
