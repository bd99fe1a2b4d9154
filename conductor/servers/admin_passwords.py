"""A guest's `adminPass`, which waits in its server's row, sealed, until a config drive has it."""

import hmac
import logging
import os
import re
from base64 import b64decode, b64encode
from contextlib import suppress
from functools import cached_property, lru_cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from oslo_config.cfg import ConfigOpts

from hostler.auth.keys import Keyring
from hostler.ledger.ledger import Ledger
from hostler.ledger.servers import admin_passwords
from hostler.model.servers import Server

LOG = logging.getLogger(__name__)

RESEAL_SECONDS = 3600.0  # a key is kept for a day after it has stopped signing
_LENGTH = 16
_SYMBOLS = b"23456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"  # no two look alike
_SYMBOL_OF_BYTE = (_SYMBOLS * 5)[:256]
_suits_windows = re.compile(rb"(?=.*\d)(?=.*[A-Z])(?=.*[a-z])").match
_NONCE_BYTES = 12
_MOST_PER_TRANSACTION = 200


def generate() -> str:
    while not _suits_windows(password := os.urandom(_LENGTH).translate(_SYMBOL_OF_BYTE)):
        pass
    return password.decode()


class AdminPasswords:
    """It seals with the keys of tokens, which every conductor has and no database does."""

    def __init__(self, conf: ConfigOpts) -> None:
        self._key_repository: str = conf.identity.key_repository

    @cached_property
    def _keyring(self) -> Keyring:
        return Keyring(self._key_repository)

    def seal(self, password: str) -> str | None:
        """An empty one asks for none."""
        if not password:
            return None
        nonce, cipher = os.urandom(_NONCE_BYTES), _cipher(self._keyring.current()[0])
        return b64encode(nonce + cipher.encrypt(nonce, password.encode(), None)).decode()

    def of(self, server: Server) -> str | None:
        """If its key has been revoked, the guest is made without it."""
        if (sealed := server.admin_pass) is None:
            return None
        # Another conductor may have seen a rotation first.
        password = _open(sealed, self._keyring.current()) or _open(sealed, self._keyring.reread())
        if password is None:
            LOG.warning("Server %s gets no adminPass: the key that sealed it is gone", server.id)
        return password

    def reseal(self, ledger: Ledger) -> None:
        """A server may wait for its lease for longer than a key is kept."""
        with ledger.read() as db:
            waiting = admin_passwords.of_unbuilt(db)
        keys = self._keyring.current() if waiting else []
        resealed = [
            (server_id, sealed, self.seal(password))
            for server_id, sealed in waiting
            if not _open(sealed, keys[:1]) and (password := _open(sealed, keys[1:]))
        ]
        for first in range(0, len(resealed), _MOST_PER_TRANSACTION):
            with ledger.transaction() as tx:
                admin_passwords.exchange(tx, resealed[first : first + _MOST_PER_TRANSACTION])


@lru_cache(maxsize=8)
def _cipher(key: bytes) -> AESGCM:
    """Not Fernet, which takes ten times as long, on the path of every boot."""
    return AESGCM(hmac.digest(key, b"admin passwords", "sha256"))


def _open(sealed: str, keys: list[bytes]) -> str | None:
    for key in keys:
        with suppress(InvalidTag, ValueError):
            data = b64decode(sealed)
            return _cipher(key).decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None).decode()
    return None
