"""A second `hostler up --config-file` drops nothing in silence."""

from contextlib import closing

import pytest

from hostler.cli.local.cloud import LocalCloud
from hostler.cli.local.settings import UpOptions
from hostler.ledger.ledger import Ledger
from hostler.ledger.networking import ports
from hostler.ledger.networking.declared import of_the_operator
from hostler.model.errors import ConfigError
from hostler.model.networking.ports import Port

LAN = "22222222-2222-4222-8222-222222222222"


def test_what_a_second_file_drops_is_named_or_refused(tmp_path, caplog):
    def up(text):
        (tmp_path / "options.conf").write_text(text)
        request = UpOptions(port=0, hosts=1, config_files=(tmp_path / "options.conf",))
        with LocalCloud(tmp_path / "cloud", request):
            pass

    url = f"sqlite:///{tmp_path}/elsewhere.db"
    database, network = f"[database]\nconnection = {url}\n", f"[network.lan]\nid = {LAN}\n"
    up(f"{database}{network}[quota]\ncores = 5\n")
    with closing(Ledger(url)) as ledger, ledger.transaction() as tx:
        port = Port(
            **of_the_operator(tx.now, "port"), network_id=LAN, mac_address="fa:00:00:00:00:01"
        )
        ports.add(tx, [port], {})

    with pytest.raises(ConfigError, match=r"leaves out \[database\] connection"):
        up(network)
    with pytest.raises(ConfigError, match=f"declares the network {LAN}"):
        up(database)
    up(f"{database}{network}[leases]\nproject_weights = demmo:3\n")
    assert "Dropped: [quota] cores" in caplog.text
    assert "no project demmo; did you mean demo?" in caplog.text
