"""`hostler keys revoke` does not let a wrong name pass."""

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
