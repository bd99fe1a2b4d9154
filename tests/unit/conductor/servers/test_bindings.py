"""A server's ports follow it from host to host, and the change log says so each time."""

from itertools import groupby

import pytest

from hostler.ledger import change_log
from hostler.ledger.networking import bindings, resources
from tests.support.waiting import until
from tests.unit.conductor.servers.joining import make, new_network, on, ports, refusal


@pytest.fixture
def cloud(make_cloud, any_ledger):
    cloud = make_cloud(ledger=any_ledger, hosts={"a": "8c/32G", "b": "8c/16G"}, agents=2)
    yield cloud
    assert cloud.violations() == []


@pytest.fixture
def trail(cloud, monkeypatch):
    """The hosts of the one port, as a reader of the change log learns them: "a", or "a>b"."""
    learnt, append = [], change_log.append

    def follow(tx):
        for port in resources.ports.records.page(tx):
            bound = bindings.of(tx, [port])[port.id]
            hosts = ">".join(h.split("-")[1] for h in (bound.host, bound.migrating_to) if h)
            if ("port", port.id) in tx.changed_networking:
                learnt.append(hosts)
        append(tx)

    monkeypatch.setattr(change_log, "append", follow)
    return lambda: [hosts for hosts, _ in groupby(learnt)]


@pytest.fixture
def server(cloud, trail):
    return cloud.member.boot(**on(new_network(cloud.member))).id


def act(cloud, server, action, arguments=None):
    cloud.admin.act(server, action, arguments)
    return cloud.settled(server).status


def test_a_rescheduled_build_keeps_its_one_port(cloud, trail):
    user = cloud.member
    cloud.admin.client.network("PUT", f"/quotas/{user.project_id}", {"quota": {"port": 1}})
    cloud.hypervisor(cloud.host("a")).fail_builds()
    server = user.boot(**on(new_network(user)))
    (port,) = ports(cloud.admin, **{"binding:host_id": cloud.host("b"), "status": "ACTIVE"})
    assert (server.status, port["device_id"], len(port["fixed_ips"])) == ("ACTIVE", server.id, 1)
    assert trail() == ["", "a", "", "b"]
    user.remove(server.id)
    assert ports(user) == []


def test_a_build_that_fails_everywhere_keeps_none_of_its_ports(cloud):
    user = cloud.member
    networks = [new_network(user, f"n{n}", f"10.0.{n}.0/30") for n in range(3)]
    bystander, given = (make(user, "port", network_id=n, fixed_ips=[]) for n in networks[:2])
    for host in cloud.fleet():
        cloud.hypervisor(host).fail_builds()
    failed = user.boot(networks=[*on(*networks)["networks"], {"port": given}])
    assert failed.status == "ERROR"
    assert {port["id"]: port["device_id"] for port in ports(user)} == {bystander: "", given: ""}
    cloud.hypervisor(cloud.host("b")).mend()
    assert user.boot(**on(*networks)).status == "ACTIVE"  # each subnet has one address to give


def test_both_hosts_have_it_during_a_live_migration(cloud, server, trail):
    assert (
        act(cloud, server, "os-migrateLive", {"host": None, "block_migration": "auto"}) == "ACTIVE"
    )
    assert trail() == ["", "a", "a>b", "b"]


def test_a_failed_live_migration_leaves_it_on_its_source(cloud, server, trail):
    cloud.hypervisor(cloud.host("a")).fail("send")
    act(cloud, server, "os-migrateLive", {"host": None, "block_migration": "auto"})
    assert trail() == ["", "a", "a>b", "a"]


def test_a_cold_move_binds_it_before_each_guest_starts(cloud, server, trail):
    a, b = (cloud.hypervisor(cloud.host(label)) for label in "ab")
    for hypervisor, step, action, expected in [
        (b, "arrive", "migrate", ["", "a", "b"]),
        (a, "restore", "revertResize", ["", "a", "b", "a"]),
    ]:
        hypervisor.hold(step)
        cloud.admin.act(server, action)
        until(hypervisor.held, step)
        assert trail() == expected
        assert len(ports(cloud.admin, **{"binding:host_id": hypervisor.host})) == 1
        hypervisor.release()
        cloud.settled(server)
        assert trail() == expected


def test_it_is_unbound_while_its_server_is_offloaded(cloud, server, trail):
    assert act(cloud, server, "shelve") == "SHELVED_OFFLOADED"
    assert [(p["status"], p["device_id"]) for p in ports(cloud.member)] == [("DOWN", server)]
    assert act(cloud, server, "unshelve") == "ACTIVE"
    assert trail() == ["", "a", "", "a"]


def force_down_a(cloud):
    cloud.plane.halt("compute-agent-1")
    cloud.update_service(cloud.host("a"), forced_down=True)


def test_an_evacuation_rebinds_it(cloud, server, trail):
    force_down_a(cloud)
    assert act(cloud, server, "evacuate", {}) == "SHUTOFF"
    assert trail() == ["", "a", "b"]


@pytest.mark.parametrize("evacuated", [False, True])
def test_a_guest_left_behind_keeps_only_its_ports_on_physical_networks(cloud, evacuated):
    user, provider = (
        cloud.member,
        {"provider:network_type": "flat", "provider:physical_network": "wan"},
    )
    own, flat = new_network(user), new_network(cloud.admin, shared=True, **provider)
    given = make(user, "port", network_id=own)
    server = user.boot(networks=[{"uuid": own}, {"uuid": flat}, {"port": given}]).id
    (kept,) = (port["id"] for port in ports(user, network_id=flat))
    force_down_a(cloud)
    if evacuated:
        act(cloud, server, "evacuate", {})
        assert "a former host" in refusal(user.client.network, "DELETE", f"/ports/{kept}")
    user.remove(server)
    assert {port["id"]: port["device_id"] for port in ports(user)} == {given: "", kept: server}
    assert "may still have its guest" in refusal(user.client.network, "DELETE", f"/ports/{kept}")
    assert cloud.violations() == []

    user.remove(user.boot(networks=[{"port": given}]).id)
    for path in f"/ports/{given}", f"/networks/{own}":
        user.client.network("DELETE", path)
    cloud.plane.revive()
    until(lambda: not ports(user), "the old guest to go")


def test_a_lease_binds_it_when_it_starts(cloud, trail):
    cloud.member.lease(networks=[new_network(cloud.member)], start="+00:01:00")
    assert trail() == [""]
    cloud.advance(70)
    assert trail() in (["", "a"], ["", "b"])
