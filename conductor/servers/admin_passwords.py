"""A guest's `adminPass`, which waits in its server's row, sealed, until a config drive has it."""

import logging
import os
import re
from contextlib import suppress
from functools import cached_property

from cryptography.fernet import InvalidToken
from oslo_config.cfg import ConfigOpts

from hostler.auth.keys import Keyring, fernet
from hostler.ledger.ledger import Ledger
from hostler.ledger.servers import admin_passwords
from hostler.model.servers import Server

LOG = logging.getLogger(__name__)

RESEAL_SECONDS = 3600.0  # a key is kept for a day after it has stopped signing
_LENGTH = 16
_SYMBOLS = b"23456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"  # no two look alike
_SYMBOL_OF_BYTE = (_SYMBOLS * 5)[:256]
_suits_windows = re.compile(rb"(?=.*\d)(?=.*[A-Z])(?=.*[a-z])").match
_PURPOSE = b"admin passwords"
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
        return fernet(tuple(self._keyring.current()), _PURPOSE).encrypt(password.encode()).decode()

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
            if not _open(sealed, keys[:1]) and (password := _open(sealed, keys))
        ]
        for first in range(0, len(resealed), _MOST_PER_TRANSACTION):
            with ledger.transaction() as tx:
                admin_passwords.exchange(tx, resealed[first : first + _MOST_PER_TRANSACTION])


def _open(sealed: str, keys: list[bytes]) -> str | None:
    with suppress(InvalidToken):
        return fernet(tuple(keys), _PURPOSE).decrypt(sealed).decode()
    return None
