"""`hostler keys` lets no wrong name pass, and leaves no key open to others."""

from contextlib import redirect_stdout

import pytest

from hostler.cli.main import main
from hostler.ledger import hosts
from tests.support import values


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [("agent-1", 0, ""), ("agnet-1", 1, "did you mean agent-1?"), ("a", 1, "served by agent-1")],
)
def test_revoke_checks_the_name(ledger, ledger_url, tmp_path, capsys, name, status, words):
    ledger.write(lambda tx: hosts.report(tx, {"a": ("agent-1", values.inventory())}))
    config = tmp_path / "conf"
    config.write_text(f"[DEFAULT]\nstate_path = {tmp_path}\n[database]\nconnection = {ledger_url}")
    assert main(["keys", "init", f"--config-file={config}"]) == 0
    assert main(["keys", "revoke", name, f"--config-file={config}"]) == status
    assert words in capsys.readouterr().err


def test_a_key_that_is_sent_to_a_file_closes_it_to_others(tmp_path):
    config, key_file = tmp_path / "conf", tmp_path / "host.key"
    config.write_text(f"[DEFAULT]\nstate_path = {tmp_path}")
    assert main(["keys", "init", f"--config-file={config}"]) == 0
    with key_file.open("w") as output, redirect_stdout(output):
        key_file.chmod(0o644)
        assert main(["keys", "issue", "kvm1", f"--config-file={config}"]) == 0
    assert key_file.stat().st_mode & 0o777 == 0o600
    assert "kvm1" in key_file.read_text()
