import hashlib
from contextlib import contextmanager

import pytest

from hostler.auth.bootstrap import ensure_account
from hostler.auth.keys import ensure_keys, load_keys
from hostler.auth.passwords import hash_password, verify_password
from hostler.auth.tokens import Signer, Token
from hostler.ledger import identity
from hostler.model.errors import ConfigError

KEY, NEWER_KEY = bytes(range(32)), bytes(range(1, 33))
TOKEN = Token(
    user_id="user",
    project_id="project",
    roles=frozenset(["reader"]),
    methods=("password",),
    issued_at=0.0,
    expires_at=100.0,
    audit_id="audit",
)


def test_a_hash_is_salted_and_accepts_only_its_password():
    stored = hash_password("sésame")
    assert stored != hash_password("sésame")
    assert verify_password("sésame", stored)
    assert not verify_password("sesame", stored)


def test_an_unknown_user_costs_the_same_work(monkeypatch):
    stored, costs = hash_password("secret"), []

    def scrypt(_password, *, salt, **cost):
        costs.append((len(salt), cost))
        return b""

    monkeypatch.setattr(hashlib, "scrypt", scrypt)
    assert not verify_password("guess", stored)
    assert not verify_password("guess", None)
    assert costs[0] == costs[1]


def test_a_token_expires_even_once_it_is_cached():
    signer = Signer([KEY])
    text = signer.sign(TOKEN)
    assert signer.verify(text, now=99.0) == TOKEN
    assert signer.verify(text, now=100.0) is None


def test_any_change_to_a_token_spoils_it():
    signer = Signer([KEY])
    text = signer.sign(TOKEN)
    changed = [text[:n] + "AB"[text[n] == "A"] + text[n + 1 :] for n in range(len(text))]
    for spoilt in (*changed, "", ".", text[:-1], f"{text}é", text[:-44], f"{text}\n"):
        assert signer.verify(spoilt, now=0.0) is None


def test_older_keys_verify_and_the_newest_signs():
    rotated = Signer([NEWER_KEY, KEY])
    assert rotated.verify(Signer([KEY]).sign(TOKEN), now=0.0) == TOKEN
    assert Signer([KEY]).verify(rotated.sign(TOKEN), now=0.0) is None


def test_the_first_keys_are_private_and_made_once(tmp_path):
    ensure_keys(tmp_path / "keys")
    first = load_keys(tmp_path / "keys")
    ensure_keys(tmp_path / "keys")
    assert load_keys(tmp_path / "keys") == first
    modes = {path.name: path.stat().st_mode & 0o777 for path in (tmp_path / "keys").iterdir()}
    assert modes == {"0": 0o600, "1": 0o600}


def test_keys_read_newest_first_however_they_were_saved(tmp_path):
    (tmp_path / "9").write_text(KEY.hex())
    (tmp_path / "10").write_text(f"\ufeff {NEWER_KEY.hex().upper()}\r\n")
    assert load_keys(tmp_path) == [NEWER_KEY, KEY]


@pytest.mark.parametrize("content", [None, b"", b"abcd", b"\xff" * 64])
def test_a_missing_or_weak_key_is_refused_by_option(tmp_path, content):
    if content is not None:
        (tmp_path / "1").write_bytes(content)
    with pytest.raises(ConfigError, match="key_repository"):
        load_keys(tmp_path)


def test_no_password_is_hashed_under_the_write_lock(ledger, monkeypatch):
    real, transaction, locked, hashed = hashlib.scrypt, ledger.transaction, [], []

    @contextmanager
    def noting_the_lock():
        with transaction() as tx:
            locked.append(True)
            yield tx
        locked.clear()

    monkeypatch.setattr(ledger, "transaction", noting_the_lock)
    monkeypatch.setattr(
        hashlib, "scrypt", lambda *a, **k: hashed.append(bool(locked)) or real(*a, **k)
    )
    for password in "old", "new":
        ensure_account(ledger, "ann", password, "lab", "member")
    assert hashed == [False] * 3


def test_ensuring_an_account_again_changes_only_its_password(any_ledger):
    ensure_account(any_ledger, "ann", "old", "lab", "member")
    ensure_account(any_ledger, "ann", "new", "lab", "member")
    with any_ledger.transaction() as tx:
        (user,), (project,) = identity.find_users(tx), identity.find_projects(tx)
        grants = identity.find_grants(tx, user_id=user.id)
        assert [(each.project_id, each.role) for each in grants] == [(project.id, "member")]
    assert verify_password("new", user.password_hash)


def test_a_hash_takes_a_block_too_large_for_malloc_to_keep():
    _, n, r, *_ = hash_password("secret").split("$")
    assert 128 * int(n) * int(r) >= 32 * 2**20


def test_a_hash_of_another_cost_still_verifies():
    digest = hashlib.scrypt(b"secret", salt=b"salt", n=16, r=8, p=1, dklen=32)
    assert verify_password("secret", f"scrypt$16$8$1${b'salt'.hex()}${digest.hex()}")
