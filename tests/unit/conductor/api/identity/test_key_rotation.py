"""`hostler keys rotate` under running conductors."""

import os
import shutil
import time

import pytest

from hostler.auth import keys
from hostler.cli.keys import COPY_SECONDS
from hostler.cli.main import main
from tests.support.accounts import another_conductor, client_from, trade_body
from tests.support.api import PROJECT, Client


@pytest.fixture
def rotate(api, tmp_path, capsys):
    config = tmp_path / "hostler.conf"
    config.write_text("[identity]\nkey_repository = keys\n")

    def run(*flags, status=0):
        assert main(["keys", "rotate", f"--config-file={config}", *flags]) == status
        return "".join(capsys.readouterr())

    return run


@pytest.fixture
def no_delay(monkeypatch):
    monkeypatch.setattr(keys, "REREAD_SECONDS", 0)


def token_from(api, app):
    return client_from(app, trade_body(api.member.token, PROJECT)).token


def status(app, token):
    return Client(app, token).get("/servers").status


def test_a_conductor_that_awaits_its_copy_takes_the_new_keys_tokens(
    api, rotate, tmp_path, no_delay
):
    copy = shutil.copytree(tmp_path / "keys", tmp_path / "copy")
    api.conf.set_override("key_repository", str(copy), "identity")
    behind = another_conductor(api)
    assert "Key 2 now signs" in rotate()
    new = token_from(api, api.app)
    assert status(behind, new) == status(api.app, token_from(api, behind)) == 200
    (copy / "0").unlink()
    assert status(behind, new) == 401


def test_a_conductor_that_has_missed_rotations_looks_again(api, rotate, monkeypatch):
    monkeypatch.setattr(keys, "REREAD_SECONDS", 3600)
    rotate()
    rotate()
    assert status(api.app, token_from(api, another_conductor(api))) == 200


def test_a_key_is_removed_only_once_its_tokens_have_expired(api, rotate, tmp_path):
    rotate()
    for age, names in [(-60, "0123"), (60, "0234")]:
        then = time.time() - api.conf.identity.token_expiration - COPY_SECONDS - age
        os.utime(tmp_path / "keys/2", (then, then))
        rotate()
        assert "".join(sorted(path.name for path in (tmp_path / "keys").iterdir())) == names


def test_revoking_all_keeps_no_key(api, rotate, tmp_path, no_delay):
    before = keys.load_keys(tmp_path / "keys")
    api.member.get("/servers", expect=200)
    assert "removed: 1" in rotate("--revoke-all")
    api.member.get("/servers", expect=401)
    assert not set(before) & set(keys.load_keys(tmp_path / "keys"))


def test_a_key_that_was_never_staged_does_not_sign(rotate, tmp_path):
    (tmp_path / "keys/0").unlink()
    (signing,) = keys.load_keys(tmp_path / "keys")
    assert "No key was staged" in rotate()
    assert keys.load_keys(tmp_path / "keys")[0] == signing


def test_a_damaged_folder_stops_a_rotation_and_no_conductor(
    api, rotate, tmp_path, no_delay, caplog
):
    (tmp_path / "keys/7").write_text("half")
    assert "keys/7" in rotate(status=2)
    assert status(api.app, token_from(api, api.app)) == 200
    assert caplog.text.count("stay in use") == 1
