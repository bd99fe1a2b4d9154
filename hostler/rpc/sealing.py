"""Sealing a message and its reply with AES-GCM, and knowing one that has been seen before."""

import binascii
import itertools
import secrets
import threading
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

# How far the time in a message may be from its receiver's, by waiting or by their clocks.
MAX_AGE_SECONDS = 120.0

_NONCE_BYTES = 12
_BUCKET_SECONDS = 10

# Counted from a random start: random nonces would limit a key to 2**32 messages.
_nonces = itertools.count(secrets.randbits(8 * _NONCE_BYTES - 1))
_cipher = lru_cache(maxsize=1024)(AESGCM)


class Sealed(NamedTuple):
    text: str
    nonce: bytes


class Opened(NamedTuple):
    content: bytes
    nonce: bytes
    key: bytes


def seal(key: bytes, content: bytes, context: bytes) -> Sealed:
    """The context is not sent. Only a receiver that has the same one can open the result."""
    nonce = next(_nonces).to_bytes(_NONCE_BYTES)
    box = nonce + _cipher(key).encrypt(nonce, content, context)
    return Sealed(binascii.b2a_base64(box, newline=False).decode(), nonce)


def unseal(keys: Iterable[bytes], text: Any, context: bytes) -> Opened | None:
    """None if it was not sealed with one of these keys, for this context."""
    try:
        box = binascii.a2b_base64(text)
    except (TypeError, ValueError):
        return None
    nonce, ciphertext = box[:_NONCE_BYTES], box[_NONCE_BYTES:]
    for key in keys if ciphertext else ():
        try:
            return Opened(_cipher(key).decrypt(nonce, ciphertext, context), nonce, key)
        except InvalidTag:
            continue
    return None


class ReplayCache:
    """Remembers each message until its age alone would refuse it."""

    def __init__(self) -> None:
        self._buckets: dict[int, set[bytes]] = {}
        self._lock = threading.Lock()

    def is_new(self, message_id: bytes, sent_at: float, now: float) -> bool:
        number = int(sent_at // _BUCKET_SECONDS)
        with self._lock:
            if (seen := self._buckets.get(number)) is None:
                oldest = (now - MAX_AGE_SECONDS) // _BUCKET_SECONDS
                self._buckets = {n: each for n, each in self._buckets.items() if n >= oldest}
                seen = self._buckets[number] = set()
            if message_id in seen:
                return False
            seen.add(message_id)
            return True
