"""TLS, clusters, and what `hostler check` says."""

from contextlib import closing

import pytest

from conductor.ovn import checks
from conductor.ovn.ovsdb import NORTHBOUND, Database
from conductor.ovn.writer import Writer
from hostler import conf
from hostler.conf.options.ovn import remotes
from hostler.model.errors import ConfigError, Unavailable
from tests.integration.ovn.northbound import port_names
from tests.integration.ovn.test_waiting import name_chassis
from tests.support.samples.certificates import Authority
from tests.support.waiting import until


def connect(options):
    Database(conf.defaults(ovn=options), NORTHBOUND).connect().close()


def test_ports_are_written_over_tls(secure, rows):
    central, options = secure
    ports = rows.ports(rows.subnet(), range(10, 160))
    with closing(Writer(conf.defaults(ovn=options), rows.ledger)) as writer:
        writer.watcher.look()
        writer.run()
    assert port_names(central) == {port.id for port in ports}


def test_a_wrong_certificate_on_either_side_is_refused(secure, tmp_path):
    _, options = secure
    stranger = Authority(tmp_path)
    with pytest.raises(Unavailable, match=r"not from a trusted authority.*\[ovn\] ca_file"):
        connect(options | {"ca_file": str(stranger.file)})

    cert, key = stranger.issue("conductor")
    with pytest.raises(Unavailable, match="cannot be reached at ssl:"):
        connect(options | {"cert_file": str(cert), "key_file": str(key)})

    by_name = options | {
        "nb_connection": options["nb_connection"].replace("127.0.0.1", "localhost")
    }
    with pytest.raises(Unavailable, match="certificate is for another name"):
        connect(by_name)
    connect(by_name | {"check_host_name": False})

    with pytest.raises(ConfigError, match="needs ca_file"):
        connect(options | {"ca_file": None})


@pytest.mark.parametrize(
    "text", ["tcp:192.0.2.1:6641", "tcp:localhost:6641", "ssl:a", "unix:a", "ssl:a:1,", "ssl:a:1/b"]
)
def test_a_bad_or_open_address_is_refused(text):
    with pytest.raises(ValueError):
        remotes(text)


def test_addresses_read_as_they_are_written():
    text = "ssl:ovn-1:6641,ssl:[2001:db8::1]:6641,tcp:127.0.0.1:6641,unix:/run/nb.sock"
    assert ",".join(map(str, remotes(text))) == text


def test_a_cluster_outlives_the_loss_of_the_writers_member(central, rows, make_writer):
    daemons, names = central.daemons, ["m1", "m2", "m3"]
    raft = {name: f"unix:{daemons.folder}/{name}.raft" for name in names}
    for name in names:
        file = f"{daemons.folder}/{name}.db"
        if name == "m1":
            schema = "/usr/share/ovn/ovn-nb.ovsschema"
            daemons.run("ovsdb-tool", "create-cluster", file, schema, raft[name])
        else:
            daemons.run("ovsdb-tool", "join-cluster", file, NORTHBOUND, raft[name], raft["m1"])
        daemons.start_database(name, "ovn/ovn-nb")
    members = [f"unix:{daemons.folder}/{name}.sock" for name in names]
    for member in members:
        daemons.run("ovsdb-client", "--timeout=30", "wait", member, NORTHBOUND, "connected")
    central.sockets["nb"] = ",".join(members)

    writer, subnet = make_writer(nb_connection=",".join(reversed(members))), rows.subnet()
    ports = rows.ports(subnet, range(10, 260))
    writer.run()
    assert not writer._northbound.edited  # though it writes through a follower
    daemons.kill("m3")
    ports.append(rows.port(subnet, 9))
    for _ in range(2):
        writer._tried_at = 0
        writer.run()
    assert port_names(central) == {port.id for port in ports}

    database = Database(conf.defaults(ovn={"nb_connection": members[0]}), NORTHBOUND)
    with closing(database.connect()) as connection, pytest.raises(Unavailable, match="cut off"):
        daemons.kill("m2")
        until(connection.ping, "the last member to miss the others", timeout=15)


def test_check_names_what_is_missing(central, rows, ledger_url):
    ovn = central.options | {"timeout": 0.5}
    ovn["sb_connection"] += f",unix:{central.daemons.folder}/none.sock"
    options = conf.defaults(ovn=ovn, database={"connection": ledger_url})
    run = {check.name: lambda check=check: check.run(options) for check in checks.CHECKS}

    assert central.nb_connection in run["ovn"]()
    with pytest.raises(ConfigError, match=r"none\.sock"):
        run["ovn-members"]()

    rows.network(physical_network="uplink", external=True)
    with pytest.raises(ConfigError, match="No chassis offers"):
        run["ovn-gateways"]()
    central.add_gateway("a", "other")
    with pytest.raises(ConfigError, match="reaches the physical network uplink"):
        run["ovn-gateways"]()
    central.add_gateway("b", "uplink")
    assert "uplink has 1" in run["ovn-gateways"]()

    central.stop("northd")
    with pytest.raises(ConfigError, match="ovn-northd has not"):
        run["ovn-northd"]()
    central.start()
    options.set_override("timeout", 20, "ovn")
    assert "passes changes on" in run["ovn-northd"]()


def test_check_names_a_host_that_ovn_does_not_know(central, make_cloud, ledger_url):
    cloud, database = make_cloud(hosts={"a": "8c/16G"}), {"connection": ledger_url}
    name_chassis(cloud)
    (check,) = (each.run for each in checks.CHECKS if each.name == "ovn-chassis")
    with pytest.raises(ConfigError, match="nb_connection is not set"):
        check(conf.defaults(database=database))
    with pytest.raises(ConfigError, match=f"no chassis for 1 hosts, such as {cloud.host('a')}"):
        check(conf.defaults(database=database, ovn=central.options))
    central.add_gateway(f"{cloud.host('a')}-chassis", "p")
    assert "each of 1" in check(conf.defaults(database=database, ovn=central.options))
