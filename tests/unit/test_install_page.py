"""The install page stays true to the options and to the files that the wheel carries."""

import re
import subprocess
from pathlib import Path

import pytest

from hostler.conf import load
from hostler.conf.networks import declared_networks

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/admin/install.md").read_text()
SCRIPT = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.S))


def test_it_installs_every_system_file():
    words = " ".join(re.findall(r" ((?:systemd|sysusers\.d|tmpfiles\.d)/\S+)", SCRIPT))
    named = subprocess.check_output(["bash", "-c", f"echo {words}"], text=True).split()
    shipped = [str(path.relative_to(ROOT / "etc")) for path in ROOT.glob("etc/[st]*/*")]
    assert sorted(named) == sorted(shipped)


@pytest.mark.parametrize("service", ["conductor", "scheduler", "compute-agent"])
def test_its_configuration_loads(service, tmp_path):
    documents = re.findall(r"^([^\n]*)<<END\n(.*?)^END$", SCRIPT, re.S | re.M)
    (shared,) = [text for _, text in documents if "transport_url" in text]
    own = "".join(text for command, text in documents if f"/hostler-{service}.conf" in command)
    (without_ovn,) = re.findall(r"```ini\n(.*?)```", PAGE, re.S)
    (tmp_path / "shared.conf").write_text(shared + without_ovn)
    (tmp_path / "own.conf").write_text(own.replace("$address", "198.51.100.11"))

    conf = load(service, [f"--config-file={tmp_path}/{name}.conf" for name in ("shared", "own")])

    assert [network.name for network in declared_networks(conf)] == ["lan"]
    assert bool(conf.database.connection) == (service != "compute-agent")
    if service == "conductor":
        assert conf.ovn.nb_connection and conf.ovn.sb_connection


def test_its_commands_parse():
    subprocess.run(["bash", "-n"], input=SCRIPT, text=True, check=True)
