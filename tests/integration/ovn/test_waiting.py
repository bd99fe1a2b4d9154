"""A cloud whose hosts have OVN: what waits for it, and what the audit finds."""

import pytest
from msgspec.structs import replace

from conductor import metrics
from conductor.leases.service import LeaseTrigger
from conductor.ovn.mapping.values import switch_name
from hostler.ledger import hosts
from tests.integration.ovn.northbound import port_options, rule_ids

AWAY = "OVN's northbound database cannot be reached"


def name_chassis(cloud, suffix="-chassis"):
    with cloud.ledger.transaction() as tx:
        for host in hosts.get_all(tx):
            inventory = replace(host.inventory, ovn_chassis=host.name + suffix)
            hosts.update(tx, [host.name], inventory=inventory)


@pytest.fixture
def make_ovn_cloud(make_cloud):
    def make(**options):
        limits = {"instance_build_timeout": 20}
        cloud = make_cloud(hosts={"a": "8c/16G", "b": "8c/16G"}, DEFAULT=limits, **options)
        name_chassis(cloud)
        cloud.net = create(cloud, "network")["id"]
        create(cloud, "subnet", network_id=cloud.net, cidr="10.0.0.0/24", ip_version=4)
        return cloud

    return make


@pytest.fixture
def ovn_cloud(make_ovn_cloud, central):
    # The clock is virtual, and northd is not, so it must never seem to be late.
    return make_ovn_cloud(ovn=central.options | {"timeout": 600})


def create(cloud, kind, **fields):
    return cloud.member.client.network("POST", f"/{kind.replace('_', '-')}s", {kind: fields})[kind]


def port_of(cloud, server_id):
    return cloud.member.client.network("GET", "/ports", device_id=server_id)["ports"][0]["id"]


def gauges(cloud):
    return {each.name: each.samples[0].value for each in metrics.of_ovn(cloud.ledger)}


def test_a_server_is_built_as_soon_as_its_port_is_in_ovn(ovn_cloud, central):
    cloud = ovn_cloud
    server_id = cloud.member.create(networks=[{"uuid": cloud.net}])
    cloud.advance(0.5)
    server, port_id = cloud.server(server_id), port_of(cloud, server_id)
    assert server.status == "ACTIVE"
    assert port_options(central, port_id) == {"requested-chassis": f"{server.host}-chassis"}

    name_chassis(cloud, "-renamed")
    cloud.advance(0.2)
    assert port_options(central, port_id) == {"requested-chassis": f"{server.host}-renamed"}


def test_both_hosts_have_a_port_during_a_live_migration(ovn_cloud, central):
    cloud = ovn_cloud
    server = cloud.member.boot(networks=[{"uuid": cloud.net}])
    (other,) = {cloud.host("a"), cloud.host("b")} - {server.host}
    cloud.hypervisor(server.host).hold("send")
    cloud.admin.act(server.id, "os-migrateLive", {"host": None, "block_migration": "auto"})
    cloud.advance(0.5)
    assert port_options(central, port_of(cloud, server.id)) == {
        "requested-chassis": f"{server.host}-chassis,{other}-chassis",
        "activation-strategy": "rarp",
    }
    cloud.hypervisor(server.host).release("send")
    cloud.settle_moves()
    cloud.advance(0.2)
    assert port_options(central, port_of(cloud, server.id)) == {
        "requested-chassis": f"{other}-chassis"
    }


def test_while_ovn_is_away_changes_wait_with_a_reason(ovn_cloud, central):
    cloud = ovn_cloud
    running = cloud.member.boot(networks=[{"uuid": cloud.net}])
    group = create(cloud, "security_group", name="web")
    central.stop("nb")
    server_id = cloud.member.create(networks=[{"uuid": cloud.net}])
    rule = create(cloud, "security_group_rule", security_group_id=group["id"], direction="ingress")
    cloud.member.act(running.id, "reboot", {"type": "HARD"})
    assert cloud.member.boot(networks="none").status == "ACTIVE"
    cloud.advance(60)

    def pending():
        shown = cloud.member.client.network("GET", f"/security-group-rules/{rule['id']}")
        return shown["security_group_rule"].get("hostler:pending")

    assert (cloud.server(server_id).status, cloud.server(running.id).status) == ("BUILD", "ACTIVE")
    assert server_id not in str(cloud.guests())
    assert f"It waits for its network: {AWAY}." in str(cloud.explanation(server_id))
    assert (pending(), gauges(cloud)["hostler_ovn_up"]) == (AWAY, 0)
    assert cloud.plane.log("").count("Changes of networks will wait") == 1
    report = cloud.admin.compute("GET", "/hostler/audit")
    assert report["clean"]
    assert AWAY in report["warnings"][0]

    central.start()
    assert cloud.settled(server_id).status == "ACTIVE"
    assert not cloud.rescheduled([server_id])
    assert (pending(), gauges(cloud)["hostler_ovn_up"]) == (None, 1)
    assert rule["id"] in rule_ids(central)


def test_a_server_waits_while_conductors_know_of_no_ovn(make_ovn_cloud):
    cloud = make_ovn_cloud()
    server_id = cloud.member.create(networks=[{"uuid": cloud.net}])
    cloud.advance(60)
    assert "[ovn] nb_connection is not set" in str(cloud.explanation(server_id))
    cloud.member.remove(server_id)


def test_the_audit_reports_what_stays_wrong_and_not_what_is_in_flight(ovn_cloud, central):
    cloud = ovn_cloud
    create(cloud, "port", network_id=cloud.net)
    cloud.advance(0.2)
    central.nbctl("ls-del", switch_name(cloud.net))
    report = cloud.admin.compute("GET", "/hostler/audit")
    assert (report["violations"], report["warnings"]) == ([], [])

    central.stop("nb")
    port = create(cloud, "port", network_id=cloud.net)
    cloud.advance(0.2)
    central.start()
    central.nbctl("ls-add", "theirs", "--", "lsp-add", "theirs", port["id"])
    cloud.advance(3)
    (found,) = cloud.admin.compute("GET", "/hostler/audit")["violations"]
    assert (found["code"], found["resource"]) == ("ovn-differs", port["id"])

    central.nbctl("ls-del", "theirs")
    repaired = cloud.admin.compute("POST", "/hostler/repair")
    assert (repaired["clean"], repaired["steps"][0]["action"]) == (True, "sync-ovn")


def test_a_change_of_networking_wakes_no_lease(ovn_cloud, monkeypatch):
    cloud = ovn_cloud
    cloud.advance(5)
    wakes = []
    monkeypatch.setattr(LeaseTrigger, "wake", lambda self: wakes.append(cloud.now))
    create(cloud, "port", network_id=cloud.net)
    cloud.advance(10)
    assert wakes == []
    name_chassis(cloud)
    assert wakes


def test_an_interface_and_a_cold_move_wait_for_no_resend(ovn_cloud, central):
    cloud = ovn_cloud
    server, began = cloud.member.boot(networks=[{"uuid": cloud.net}]), cloud.now
    body = {"interfaceAttachment": {"net_id": cloud.net}}
    attached = cloud.member.compute("POST", f"/servers/{server.id}/os-interface", body)
    cloud.admin.act(server.id, "migrate")
    cloud.advance(1)
    moved = cloud.server(server.id)
    assert (moved.status, cloud.now - began < 3) == ("VERIFY_RESIZE", True)
    assert port_options(central, attached["interfaceAttachment"]["port_id"]) == {
        "requested-chassis": f"{moved.host}-chassis"
    }
