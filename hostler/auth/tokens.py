"""Tokens, and their signatures."""

import base64
import hmac
from collections.abc import Sequence
from functools import lru_cache

import msgspec

_MOST_CHARACTERS = 4096


class Token(msgspec.Struct, frozen=True, kw_only=True, array_like=True):
    """Tokens outlive a restart, so new fields go at the end and have defaults."""

    user_id: str
    project_id: str  # empty if unscoped
    roles: frozenset[str]  # with the roles that they imply
    methods: tuple[str, ...]
    issued_at: float
    expires_at: float
    audit_id: str
    # What it rests on. It ends when an epoch advances, a grant goes, or an ancestor is revoked.
    user_epoch: int = 0
    project_epoch: int = 0
    grant_ids: frozenset[int] = frozenset()
    ancestors: tuple[str, ...] = ()  # the audit ids of the tokens that were traded for it


class Signer:
    def __init__(self, keys: Sequence[bytes]) -> None:
        self.keys = keys
        # A failure raises and so is not cached: rubbish cannot push good tokens out.
        self._open = lru_cache(maxsize=10_000)(self._open_afresh)

    def sign(self, token: Token) -> str:
        payload = _to_text(msgspec.msgpack.encode(token))
        return f"{payload}.{_signature(self.keys[0], payload)}"

    def verify(self, text: str, now: float) -> Token | None:
        """None if it is forged, damaged or expired."""
        try:
            token = self._open(text)
        except ValueError:
            return None
        return token if now < token.expires_at else None

    def _open_afresh(self, text: str) -> Token:
        payload, _, signature = text.partition(".")
        if not (
            len(text) <= _MOST_CHARACTERS
            and text.isascii()
            and any(hmac.compare_digest(_signature(key, payload), signature) for key in self.keys)
        ):
            raise ValueError("not signed by any key")
        return msgspec.msgpack.decode(base64.urlsafe_b64decode(f"{payload}=="), type=Token)


def _signature(key: bytes, payload: str) -> str:
    return _to_text(hmac.digest(key, payload.encode(), "sha256"))


def _to_text(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()
