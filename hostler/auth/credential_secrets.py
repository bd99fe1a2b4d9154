"""The secrets of application credentials, which whole fleets of programs send at once.

One that is made here cannot be guessed, so a quick hash keeps it safe. One that a user has chosen
may be weak, and is hashed like a password.
"""

import hashlib
import hmac
import secrets
import threading

from cachetools import LRUCache

from hostler.auth.passwords import hash_password, verify_password

_QUICK = "sha256$"
_MOST_REMEMBERED = 10_000


def new_secret(chosen: str | None) -> tuple[str, str]:
    """The secret, and its hash."""
    if chosen:
        return chosen, hash_password(chosen)
    secret = secrets.token_hex(32)  # no leading dash, which would pass for a command's flag
    return secret, _quick_hash(secret)


def is_generated(secret: str, stored: str) -> bool:
    """Whether it is the right one, and was made here."""
    return hmac.compare_digest(_quick_hash(secret), stored)


def is_chosen(secret: str, stored: str | None) -> bool:
    """Whether it is the right one, and a user chose it. It takes as long whatever is stored."""
    return verify_password(secret, None if stored is None or stored.startswith(_QUICK) else stored)


def _quick_hash(secret: str) -> str:
    return _QUICK + hashlib.sha256(secret.encode()).hexdigest()


class ProvenSecrets:
    """The chosen secrets that addresses have got right, so that each pays for one slow hash."""

    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)
        self._digests: LRUCache[tuple[str, str], bytes] = LRUCache(_MOST_REMEMBERED)
        self._lock = threading.Lock()

    def remember(self, address: str, stored: str, secret: str) -> None:
        with self._lock:
            self._digests[address, stored] = self._digest(secret)

    def recognise(self, address: str, stored: str, secret: str) -> bool:
        """A wrong guess makes it forget, or guesses here would escape the throttle."""
        with self._lock:
            digest = self._digests.pop((address, stored), b"")
            if is_right := hmac.compare_digest(digest, self._digest(secret)):
                self._digests[address, stored] = digest
        return is_right

    def _digest(self, secret: str) -> bytes:
        return hmac.digest(self._key, secret.encode(), "sha256")
