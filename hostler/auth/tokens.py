"""Tokens: signing them, and whether one is good, or was ended by a change to an account."""

import secrets
from collections.abc import Sequence
from concurrent.futures import Future
from functools import lru_cache

import msgspec
from cryptography.fernet import InvalidToken
from msgspec.structs import replace

from hostler.auth.keys import Keyring, decrypt, fernet
from hostler.ledger import application_credentials, identity
from hostler.ledger.ledger import Ledger
from hostler.ledger.session import Reader
from hostler.model.application_credentials import AccessRule
from hostler.model.errors import Unauthorized
from hostler.model.identity import with_implied

# For how long the ledger's word on a token is reused: the time that another conductor's change
# can take to count here.
TRUST_SECONDS = 1.0
_MOST_CHARACTERS = 4096


def new_audit_id() -> str:
    return secrets.token_urlsafe(16)


class Token(msgspec.Struct, frozen=True, kw_only=True, array_like=True):
    """Tokens outlive a restart, so new fields go at the end and have defaults."""

    user_id: str
    project_id: str = ""  # empty if unscoped
    roles: frozenset[str] = frozenset()  # with the roles that they imply
    methods: tuple[str, ...]
    issued_at: float
    expires_at: float
    audit_id: str = msgspec.field(default_factory=new_audit_id)
    # What it rests on. It ends when an epoch advances, a grant goes, or an ancestor is revoked.
    user_epoch: int = 0
    project_epoch: int = 0
    grant_ids: frozenset[int] = frozenset()
    ancestors: tuple[str, ...] = ()  # the audit ids of the tokens that were traded for it
    # The application credential that it came from, and ends with.
    credential_id: str = ""
    restricted: bool = False
    has_access_rules: bool = False


class Signer:
    def __init__(self, keys: Sequence[bytes]) -> None:
        self.keys, self._fernet = keys, fernet(tuple(keys), b"tokens")
        # A failure raises and so is not cached: rubbish cannot push good tokens out.
        self._open = lru_cache(maxsize=10_000)(self._open_afresh)

    def sign(self, token: Token) -> str:
        return self._fernet.encrypt(msgspec.msgpack.encode(token)).decode()

    def verify(self, text: str, now: float) -> Token | None:
        """None if it is forged, damaged or expired."""
        try:
            token = self._open(text)
        except InvalidToken:
            return None
        return token if now < token.expires_at else None

    def _open_afresh(self, text: str) -> Token:
        if len(text) > _MOST_CHARACTERS:
            raise InvalidToken
        return msgspec.msgpack.decode(decrypt(self._fernet, text), type=Token)


class TokenProvider:
    def __init__(self, keyring: Keyring, ledger: Ledger) -> None:
        self._keyring, self._ledger = keyring, ledger
        self._signer = Signer(keyring.current())
        self._verdicts: dict[str, Future[Token | None] | Token] = {}
        self._since = 0.0
        self.access_rules = lru_cache(maxsize=1000)(self._read_access_rules)  # they never change

    def sign(self, token: Token) -> str:
        return self._signer_of(self._keyring.current()).sign(token)

    def verify(self, text: str) -> Token | None:
        """For every request. A busy token costs one look at the ledger a second."""
        now = self._ledger.clock()
        token = self._open(text, now)
        return token and self._as_of_late(text, token, now)

    def verify_afresh(self, db: Reader, text: str) -> Token | None:
        """For a request that makes a token or changes an account, and so outlasts the second."""
        token = self._open(text, self._ledger.clock())
        return token and _as_of_now(db, token)

    def forget(self) -> None:
        """Call it once a change that may end tokens is committed."""
        self._verdicts = {}  # a look that is under way leaves its verdict in the old dictionary

    def _read_access_rules(self, credential_id: str) -> list[AccessRule]:
        """It raises if the credential is gone, so that nothing is cached."""
        with self._ledger.snapshot() as db:
            if credential := application_credentials.get(db, credential_id):
                return application_credentials.rules_of(db, credential)
        raise Unauthorized("The application credential has been deleted.")

    def _open(self, text: str, now: float) -> Token | None:
        if not text:
            return None
        token = self._signer_of(self._keyring.current()).verify(text, now)
        # Another conductor may have seen a rotation first.
        return token or self._signer_of(self._keyring.reread()).verify(text, now)

    def _signer_of(self, keys: list[bytes]) -> Signer:
        if keys != self._signer.keys:
            self._signer = Signer(keys)
        return self._signer

    def _as_of_late(self, text: str, token: Token, now: float) -> Token | None:
        if not 0 <= now - self._since < TRUST_SECONDS:
            self._verdicts, self._since = {}, now
        verdicts = self._verdicts
        if (verdict := verdicts.get(text)) is not None:  # parallel requests share one look
            return verdict if isinstance(verdict, Token) else verdict.result()
        verdict = verdicts[text] = Future()
        try:
            with self._ledger.read() as db:
                current = _as_of_now(db, token)
        except BaseException as error:
            verdicts.pop(text, None)
            verdict.set_exception(error)
            raise
        verdict.set_result(current)
        verdicts[text] = current or verdict  # a token takes no lock to read
        return current


def _as_of_now(db: Reader, token: Token) -> Token | None:
    """With the roles that its user has gained since. None if it has ended."""
    account = identity.account_status(db, token.user_id, token.project_id)
    if not (
        account is not None
        and account.user_epoch == token.user_epoch
        and (not token.project_id or account.project_epoch == token.project_epoch)
        and token.grant_ids <= {each.id for each in account.held}
        and not identity.any_revoked(db, [token.audit_id, *token.ancestors])
    ):
        return None
    if token.credential_id:  # its roles are fixed
        return token if application_credentials.exists(db, token.credential_id) else None
    return replace(token, roles=token.roles | with_implied(each.role for each in account.held))
