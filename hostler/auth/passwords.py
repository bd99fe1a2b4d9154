"""Password hashes. Each names its own cost, so the cost can rise without losing old hashes."""

import hashlib
import hmac
import secrets
import threading

from hostler.runtime.green import blocking

# scrypt's N, r and p. A hash takes a block of 128 * N * r bytes. glibc gives back a block of over
# 32 MiB at once, but keeps a smaller one for every thread that has ever hashed.
_COST = (2**15, 8, 1)
_MOST_MEMORY = 2**28
# A hash takes 32 MiB, a core and a native thread, and the ledger's commits need those threads too.
_ONE_AT_A_TIME = threading.Lock()


def hash_password(password: str) -> str:
    salt = secrets.token_bytes(16)
    return "$".join(["scrypt", *map(str, _COST), salt.hex(), _derive(password, salt, *_COST).hex()])


def verify_password(password: str, stored: str | None) -> bool:
    """With no stored hash it takes just as long, so that time does not tell which users exist."""
    if stored is None:
        _derive(password, bytes(16), *_COST)
        return False
    _, n, r, p, salt, expected = stored.split("$")
    derived = _derive(password, bytes.fromhex(salt), int(n), int(r), int(p))
    return hmac.compare_digest(derived.hex(), expected)


def _derive(password: str, salt: bytes, n: int, r: int, p: int) -> bytes:
    secret = password.encode()
    with _ONE_AT_A_TIME:
        return blocking(
            lambda: hashlib.scrypt(secret, salt=salt, n=n, r=r, p=p, maxmem=_MOST_MEMORY, dklen=32)
        )
