"""`hostler db sync`, `bootstrap` and `check`, from an empty machine on."""

import io
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import pytest

from hostler.auth.message_keys import ControllerKeys, ensure_root_keys
from hostler.auth.passwords import verify_password
from hostler.cli.main import main
from hostler.conf import defaults
from hostler.ledger import identity
from hostler.ledger.ledger import Ledger
from hostler.rpc import conductor, oslo_bus
from hostler.rpc.sealed_bus import SealedBus
from tests.support.processes.sealing import issue_key

NOBODY = 65534


class Machine:
    def __init__(self, root, capsys):
        self.root, self._capsys = root, capsys
        self.state = root / "state"
        self.state.mkdir()
        self.url = f"sqlite:///{self.state}/ledger.db"
        self.configure(f"[database]\nconnection = {self.url}")
        (root / "password").write_text("correct horse\n")
        self.password = ("--password-file", str(root / "password"))

    def configure(self, text, broker=None, timeout=0.2):
        (self.root / "a.conf").write_text(
            f"[DEFAULT]\ntransport_url = {broker or f'file://{self.state}/bus'}\n"
            f"state_path = {self.state}\nrpc_response_timeout = {timeout}\n{text}"
        )
        self.flags = ("--config-file", str(self.root / "a.conf"))

    def run(self, *arguments):
        status = main([*arguments, *self.flags])
        return status, "".join(self._capsys.readouterr())

    def check(self, *services):
        """The exit status, and each finding by its service and check."""
        status, output = self.run("check", "--json", *services)
        return status, {(f["service"], f["check"]): f for f in json.loads(output)["checks"]}

    def admin(self):
        with closing(Ledger(self.url)) as ledger, ledger.read() as db:
            (user,) = identity.find_users(db)
            return user

    def keys(self):
        return {path: path.read_text() for path in (self.state / "keys").rglob("[0-9]")}


@pytest.fixture
def machine(tmp_path, capsys):
    return Machine(tmp_path, capsys)


def troubles(findings):
    return {key[1]: found["fix"] for key, found in findings.items() if found["status"] != "ok"}


def test_check_leads_through_the_set_up(machine):
    status, findings = machine.check("conductor")
    assert (status, troubles(findings).keys()) == (1, {"schema", "keys"})
    assert "hostler db sync" in troubles(findings)["schema"]
    assert "hostler bootstrap" in troubles(findings)["keys"]
    status, output = machine.run("bootstrap", *machine.password)
    assert (status, "hostler db sync" in output) == (2, True)

    assert machine.run("db", "sync")[0] == machine.run("db", "sync")[0] == 0
    status, output = machine.run("bootstrap", *machine.password)
    assert (status, "horse" in output) == (0, False)
    status, findings = machine.check()
    assert (status, troubles(findings)) == (0, {})
    assert {service for service, _ in findings} == {"conductor", "scheduler"}


def test_check_finds_a_controller_whose_keys_are_not_the_conductors(machine):
    machine.configure(f"[database]\nconnection = {machine.url}", timeout=30)
    machine.run("db", "sync")
    machine.run("bootstrap", *machine.password)
    ensure_root_keys(machine.root / "other")
    with closing(oslo_bus.connect(defaults(), f"file://{machine.state}/bus")) as bus:
        running = Mock(conductor.ConductorClient, **{"ping.return_value": None})
        conductor.listen(SealedBus(bus, ControllerKeys(machine.root / "other")), running)
        status, findings = machine.check()
    failed = {key for key, found in findings.items() if found["status"] != "ok"}
    assert (status, failed) == (1, {("conductor", "accepted"), ("scheduler", "accepted")})
    assert "key_repository" in findings["scheduler", "accepted"]["message"]


def test_bootstrap_repeats_and_recovers_a_password(machine, monkeypatch):
    machine.run("db", "sync")
    machine.run("bootstrap", *machine.password)
    admin, keys = machine.admin(), machine.keys()
    Path(machine.password[1]).write_bytes("correct horse\r\n\r\n".encode("utf-8-sig"))
    assert machine.run("bootstrap", *machine.password)[0] == 0
    assert (machine.admin(), machine.keys()) == (admin, keys)

    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"another\n")))
    assert machine.run("bootstrap", "--password-file", "-")[0] == 0
    assert (machine.admin().id, machine.keys()) == (admin.id, keys)
    assert verify_password("another", machine.admin().password_hash)


@pytest.mark.parametrize("text", [None, "", " \n", "two\nlines", "x" * 4097])
def test_bootstrap_invents_no_password(machine, text):
    Path(machine.password[1]).write_text(text or "")
    status, output = machine.run("bootstrap", *(() if text is None else machine.password))
    assert (status, "password" in output) == (2, True)
    assert [path.name for path in machine.state.iterdir()] == ["commands.log"]


def test_root_works_as_the_services_user(tmp_path, capsys):
    if os.geteuid() != 0:
        pytest.skip("it needs root")
    root = Path(tempfile.mkdtemp())  # pytest's own folders are closed to others
    try:
        root.chmod(0o755)
        machine = Machine(root, capsys)
        os.chown(machine.state, NOBODY, NOBODY)
        Path(machine.password[1]).chmod(0o600)
        probe = ["test", "-r", __file__]
        if subprocess.run(probe, user=NOBODY, group=NOBODY, extra_groups=[]).returncode:
            pytest.skip("other users cannot read this installation")
        # Python itself may be in root's home, so a first round as root imports all that is needed.
        rehearsal = Machine(tmp_path, capsys)
        commands = [
            [*command, *each.flags]
            for each in (rehearsal, machine)
            for command in (("db", "sync"), ("bootstrap", *each.password))
        ]
        for command in commands[2:]:
            rounds = [*commands[:2], command]
            script = f"from hostler.cli.main import main; exit(any(map(main, {rounds})))"
            subprocess.run([sys.executable, "-c", script], check=True)
        assert {path.stat().st_uid for path in machine.state.rglob("*")} == {NOBODY}
        (root / "a.conf").chmod(0o600)
        _, findings = machine.check("scheduler")
        assert "Permission denied" in findings["scheduler", "configuration"]["message"]
    finally:
        shutil.rmtree(root)


def test_an_agents_machine_needs_a_hypervisor_and_no_database(machine):
    (machine.root / "fleet.ini").write_text("[hosts.a]\nvcpus=4\nmemory_mb=8192\ndisk_gb=10")
    machine.configure("[simulated]\nfleet = fleet.ini")
    status, findings = machine.check()
    assert (status, troubles(findings).keys()) == (1, {"key"})
    issue_key(machine.root / "keys", socket.gethostname(), machine.state / "host.key")
    status, findings = machine.check()
    assert (status, troubles(findings).keys()) == (0, {"conductor"})
    assert "CPUs: 4" in findings["compute-agent", "hypervisor"]["message"]
    assert not list(machine.state.glob(".check*"))

    machine.configure("compute_driver = xen", f"redis+unix://:hunter2@{machine.root}/none.sock")
    status, output = machine.run("check")
    assert (status, output.count("Fix: "), "hunter2" in output) == (1, 2, False)
    assert "none.sock" in output
    assert "there is no driver xen" in output


def test_the_apis_files_are_checked_and_keystone_needs_no_password(machine):
    database = f"[database]\nconnection = {machine.url}\n"
    machine.configure(f"{database}[api]\nssl_cert_file = absent.pem\nauth_strategy = builtin")
    assert "absent.pem" in machine.check("conductor")[1]["conductor", "api"]["message"]
    machine.configure(f"{database}[api]\nauth_strategy = keystone")
    assert machine.run("bootstrap", *machine.password)[0] == 2
    assert machine.run("bootstrap")[0] == 0
    assert machine.keys()


def test_a_mistake_in_the_policy_file_is_a_finding(machine):
    (machine.root / "policy.yaml").write_text('"os_compute_api:server:delete": "role:admin"')
    machine.configure(
        f"[database]\nconnection = {machine.url}\n[oslo_policy]\npolicy_file = policy.yaml"
    )
    finding = machine.check("conductor")[1]["conductor", "api"]
    assert finding["status"] == "failed"
    assert "did you mean os_compute_api:servers:delete?" in finding["message"]


def test_a_misspelling_is_a_finding(machine):
    machine.configure("[databse]")
    status, output = machine.run("check")
    assert (status, "did you mean database?" in output) == (1, True)
    assert machine.run("check", "schedular") == (
        2,
        "hostler: there is no service schedular; did you mean scheduler?\n",
    )
