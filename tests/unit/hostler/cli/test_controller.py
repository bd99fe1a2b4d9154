"""Commands that bypass the API leave a line in commands.log."""

import pytest

from hostler.cli.main import main
from hostler.runtime.users import own_name
from tests.support.accounts import CHEAP_HASHES


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(*CHEAP_HASHES)
    monkeypatch.setenv("SUDO_USER", "ann")
    monkeypatch.setenv("SSH_CONNECTION", "192.0.2.7 50000 192.0.2.1 22")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "conf").write_text(
        f"[DEFAULT]\nstate_path = {tmp_path}\ntransport_url = file://{tmp_path}/bus\n"
        f"[database]\nconnection = sqlite:///{tmp_path}/ledger.db\n"
    )
    return lambda *arguments: main([*arguments, "--config-file=conf"])


def test_each_is_logged_with_its_user_and_result_and_no_secret(run, tmp_path, capsys):
    (tmp_path / "password").write_text("hunter2")
    run("db", "sync")
    run("bootstrap", "--password-file=password")
    run("keys", "revoke", "a\nb")
    capsys.readouterr()
    run("keys", "issue", "kvm1")
    text = (tmp_path / "commands.log").read_text()
    who = f"user={own_name()} login=ann address=192.0.2.7"
    assert [line.split(" ", 1)[1] for line in text.splitlines()] == [
        f'{who} command="hostler {words} --config-file=conf" result={result}'
        for words, result in (
            ("db sync", "done"),
            ("bootstrap --password-file=password", "done"),
            (r"keys revoke 'a\nb'", "failed"),
            ("keys issue kvm1", "done"),
        )
    ]


def test_a_link_is_not_followed_and_the_line_is_not_lost(run, tmp_path, capsys):
    (tmp_path / "other").touch()
    (tmp_path / "commands.log").symlink_to("other")
    assert run("keys", "init") == 0
    assert (tmp_path / "other").read_text() == ""
    assert 'command="hostler keys init' in capsys.readouterr().err
