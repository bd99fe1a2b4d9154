"""Tickets: each lets its bearer fetch one image's file until a set time."""

import hmac
from collections.abc import Sequence

# No token's signature can be one of these keys, since what a token signs is ASCII.
_PURPOSE = b"\xff image tickets"
_MOST_DIGITS = 20


def issue(keys: Sequence[bytes], file_id: str, expires_at: float) -> str:
    return _ticket(keys[0], file_id, int(expires_at))


def admits(keys: Sequence[bytes], ticket: str, file_id: str, now: float) -> bool:
    expiry = ticket.partition(".")[0]
    if not (ticket.isascii() and expiry.isdigit() and len(expiry) <= _MOST_DIGITS):
        return False
    return now < int(expiry) and any(
        hmac.compare_digest(_ticket(key, file_id, int(expiry)), ticket) for key in keys
    )


def _ticket(key: bytes, file_id: str, expiry: int) -> str:
    own_key = hmac.digest(key, _PURPOSE, "sha256")
    return f"{expiry}.{hmac.digest(own_key, f'{expiry} {file_id}'.encode(), 'sha256').hex()}"
