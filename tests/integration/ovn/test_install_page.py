"""Who may write to OVN's databases, once the install page's own commands have opened them."""

import re
import socket
import subprocess
from contextlib import ExitStack

import pytest

from tests.support.ovn.daemons import Daemons
from tests.support.waiting import until_really
from tests.unit.test_install_page import PAGE

(BLOCK,) = (each for each in re.findall(r"```sh\n(.*?)```", PAGE, re.S) if "ovn-nbctl" in each)
ROOTS = {"nb": "OVN_Northbound,NB_Global", "sb": "OVN_Southbound,SB_Global"}


@pytest.fixture(scope="module")
def ctl():
    """Runs ovn-nbctl or ovn-sbctl with the keys in a folder, and returns its complaint."""
    with ExitStack() as held:
        daemons = Daemons(held)
        top, ports = daemons.folder, {}
        script = re.sub("/(?=root/|etc/)", f"{top}/", BLOCK).replace("198.51.100.10", "127.0.0.1")
        for name in ("etc/ovn", "etc/hostler", *(f"root/for-kvm{n}" for n in (1, 2, 3))):
            (top / name).mkdir(parents=True)
        for (db, root), usual in zip(ROOTS.items(), ("6641", "6642"), strict=True):
            holder = held.enter_context(socket.socket())
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
            ports[db] = holder.getsockname()[1]
            script = script.replace(f"pssl:{usual}:", f"pssl:{ports[db]}:")
            start_as_debian_does(daemons, f"ovn{db}_db", f"ovn/ovn-{db}", root)
        daemons.start("northd", "ovn-northd")  # it writes the role's permissions
        daemons.run("bash", "-ec", "chown() { :; }\n" + script.replace("rsa:3072", "rsa:2048"))
        daemons.run("ovn-nbctl", "--wait=sb", "sync")

        def ctl(db, folder, words):
            keys = (top / folder / f"ovn{end}" for end in (".key", ".pem", "-ca.pem"))
            options = [f"-{flag}{key}" for flag, key in zip("pcC", keys, strict=True)]
            options.append(f"--db=ssl:127.0.0.1:{ports[db]}")
            command = daemons.command(f"ovn-{db}ctl", *options, *words.split())
            done = subprocess.run(command, capture_output=True, text=True)
            return done.stderr if done.returncode else ""

        for db in ROOTS:
            until_really(lambda db=db: not ctl(db, "etc/hostler", "show"), f"{db} to listen")
        yield ctl


def start_as_debian_does(daemons, name, schema, root):
    ssl = f"db:{root.partition(',')[0]},SSL"
    keys = (f"--{each.replace('_', '-')}={ssl},{each}" for each in ("private_key", "certificate"))
    remote = f"--remote=db:{root},connections"
    daemons.start_database(name, schema, remote, *keys, f"--ca-cert={ssl},ca_cert")


def test_only_a_conductor_reaches_the_northbound_database(ctl):
    assert "connection failed" in ctl("nb", "root/for-kvm1", "ls-add net")
    assert ctl("nb", "etc/hostler", "ls-add net") == ""


def test_a_host_writes_its_own_chassis_and_not_anothers_or_any_rule(ctl):
    assert ctl("sb", "root/for-kvm1", "chassis-add kvm1 geneve 192.0.2.1") == ""
    for words in (
        "chassis-add kvm3 geneve 192.0.2.3",
        "chassis-del kvm1",
        "set chassis kvm1 external_ids:by=kvm2",
        "create address_set name=rule",
        "set connection . role=other",
    ):
        assert "permission error" in ctl("sb", "root/for-kvm2", words)
