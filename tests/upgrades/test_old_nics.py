"""The NICs that 0.1.0 stored become ports, with the same MACs and addresses."""

import json
import sqlite3
from contextlib import closing
from ipaddress import ip_address

import pytest
import sqlalchemy as sa

from hostler.conf import defaults
from hostler.ledger import servers
from hostler.ledger.backup import dump
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations import migrate
from hostler.ledger.networking import declared, resources
from hostler.ledger.schema.networking import fixed_ips
from hostler.model.networking.addresses import number_of
from hostler.model.networking.nics import nic_of
from tests.upgrades import releases
from tests.upgrades.cloud import NETWORK

DHCP, DUAL = (f"{n * 8}-9999-4999-8999-999999999999" for n in "12")
COPIES = 600  # more than the migration takes at once
SECTIONS = {
    "network.lan": {"id": NETWORK, "cidr": "192.0.2.0/24", "gateway": "192.0.2.1"},
    "network.dual": {"id": DUAL, "cidr": "10.0.0.0/8", "cidr_v6": "fd00::/64"},
}


def hold(database, server_id, address):
    number = f"{number_of(ip_address(address)):032x}"
    database.execute("INSERT INTO addresses VALUES (?, ?, ?)", [number, address, server_id])


@pytest.fixture
def old(tmp_path):
    """The fixture, with copies of a server that have two NICs, and a deleted server's guest."""
    url = releases.write_ledger(releases.RELEASES[0], tmp_path / "old.db")
    with closing(sqlite3.connect(tmp_path / "old.db")) as database, database:
        database.row_factory = sqlite3.Row
        named = {row["name"]: dict(row) for row in database.execute("SELECT * FROM servers")}
        for n in range(COPIES):
            mac, ips = n.to_bytes(2).hex(":"), [ip_address(a) + n for a in ("10.0.0.1", "fd00::1")]
            addresses = [f"{ips[0]}/8", f"{ips[1]}/64"]
            nics = [
                {"network_id": DHCP, "mac": f"fa:00:00:01:{mac}"},
                {"network_id": DUAL, "mac": f"fa:00:00:02:{mac}", "addresses": addresses},
            ]
            row = named["web"] | {"project_id": "p", "name": "copy", "nics": json.dumps(nics)}
            row["id"] = f"{row['id'][:24]}{n:012x}"
            database.execute(f"INSERT INTO servers VALUES (:{', :'.join(row)})", row)
            for address in ips:
                hold(database, row["id"], str(address))
        deleted = named["ended-1"]
        database.execute("INSERT INTO leftovers VALUES ('away', :id, 1, 'destroy', 'r')", deleted)
        hold(database, deleted["id"], json.loads(deleted["nics"])[0]["addresses"][0][:-3])
    return url


def check(ledger, old):
    with closing(sqlite3.connect(old.removeprefix("sqlite:///"))) as database:
        held = dict(database.execute("SELECT number, server_id FROM addresses"))
        nics = {id_: json.loads(n) for id_, n in database.execute("SELECT id, nics FROM servers")}
    with ledger.transaction() as tx:
        declared.store(tx, defaults(**SECTIONS))
        ports = {port.id: port for port in resources.ports.records.page(tx)}
        subnets = {subnet.id: subnet for subnet in resources.subnets.records.page(tx)}
        networks = {network.id: network for network in declared.stored_networks(tx)}
        holders = servers.get_many(tx, {port.server_id for port in ports.values()})
        numbers = tx.execute(sa.select(fixed_ips.c.number, fixed_ips.c.port_id)).all()
        usage = resources.usage(tx, ["", "p"])

    assert {number: ports[port_id].server_id for number, port_id in numbers} == held
    assert holders.keys() == set(held.values())
    for server in holders.values():
        before = [(n["network_id"], n["mac"], n.get("addresses", [])) for n in nics[server.id]]
        assert [(n.network_id, n.mac, list(n.addresses)) for n in server.nics] == before
        assert server.nics == tuple(nic_of(ports[nic.port_id], subnets) for nic in server.nics)
    assert usage == {("p", "port"): 2 * COPIES, ("", "network"): 3, ("", "subnet"): 3}
    assert all(subnet.allocation_pools for subnet in subnets.values())  # each is its section's
    assert {n.name: n.is_retired for n in networks.values()} == {
        "lan": False,
        "dual": False,
        DHCP: True,
    }
    assert not any(networks[port.network_id].stops_spoofing_by(port) for port in ports.values())


def test_a_migration_keeps_them(old, empty_database):
    releases.copy_ledger(old, empty_database)
    migrate.upgrade(empty_database)
    with closing(Ledger(empty_database)) as ledger:
        check(ledger, old)


def test_a_restore_keeps_them(old, empty_database, tmp_path):
    migrate.upgrade(empty_database)
    with (tmp_path / "backup").open("w+b") as file, closing(Ledger(empty_database)) as ledger:
        with closing(Ledger(old)) as source:
            dump.save(source, file)
        dump.restore(ledger, file)
        check(ledger, old)
