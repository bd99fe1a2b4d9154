"""`hostler reach` where the resources alone would give a wrong answer."""

import pytest
from msgspec.structs import replace

from hostler.cli.local import networks as seeded
from hostler.ledger.networking import ovn
from hostler.model.networking.ovn_status import OvnStatus
from tests.functional.test_reach import FAR, PASSES, verdict
from tests.support.projects import Project

pytestmark = [pytest.mark.hosts(a="64c/64G"), pytest.mark.databases("sqlite")]

HIDDEN = "unknown", "hidden"


@pytest.fixture
def own(cloud):
    return Project(cloud.member)


@pytest.fixture
def admin(cloud):
    return Project(cloud.admin)


@pytest.fixture
def net(own):
    return own.network("10.0.0.0/24", name="net")


def turn_ovn_on(cloud):
    """For requests only. No writer runs, so the test keeps its status."""
    cloud.conf.set_override("nb_connection", "unix:/nowhere", "ovn")
    cloud.advance(1)
    status = OvnStatus(seen_at=cloud.now, synced_at=cloud.now)
    save_status(cloud, status)
    return status


def save_status(cloud, status):
    with cloud.ledger.transaction() as tx:
        ovn.save_status(tx, status)


def test_a_host_that_is_down_leaves_it_open_whether_its_guest_runs(cloud, own, net):
    web, db = own.guest("web", net), own.guest("db", net)
    shut = own.guest("shut", net, groups=[])
    cloud.update_service(web.host, forced_down=True)
    answer = own.reach(web, db)
    assert verdict(answer) == ("unknown", "host-down")
    assert f" {web.host} " not in answer["message"]
    assert verdict(own.reach(web, shut)) == ("blocked", "no-rule")
    cloud.update_service(web.host, forced_down=False)
    assert verdict(own.reach(web, db)) == PASSES


def test_a_change_that_is_not_in_ovn_neither_opens_nor_closes(cloud, own, net):
    group, other = own.group("shut"), own.group()
    web, db = own.guest("web", net), own.guest("db", net, groups=[group])
    ssh = own.rule(group, "tcp", 22)
    status = replace(turn_ovn_on(cloud), problem="OVN is away")
    save_status(cloud, status)
    own.rule(other, "tcp", 22)
    assert verdict(own.reach(web, db, 22)) == PASSES
    own.delete("security_group_rule", ssh)
    own.rule(group, "tcp", 80)
    for port in 22, 80:
        answer = own.reach(web, db, port)
        assert verdict(answer) == ("unknown", "pending")
        assert "security group shut" in answer["message"]
        assert "OVN is away" in answer["message"]
    save_status(cloud, replace(status, synced_at=cloud.now + 1))
    assert [own.reach(web, db, port)["outcome"] for port in (22, 80)] == ["blocked", "passes"]


@pytest.mark.options(**{"network.lan": {"cidr": "192.168.7.0/24"}})
def test_a_declared_network_does_not_wait_for_ovn(cloud, own, admin):
    (lan,) = own.call("GET", "/networks", name="lan")["networks"]
    web, db = own.guest("web", lan), own.guest("db", lan)
    save_status(cloud, replace(turn_ovn_on(cloud), synced_at=0))
    assert verdict(own.reach(web, db)) == verdict(admin.reach(web, db)) == PASSES


def test_an_external_network_in_tunnels_leads_nowhere_with_ovn(cloud, own, net, admin):
    public = admin.network("198.51.100.0/24", **{"router:external": True})
    own.router(net, external=public)
    web = own.guest("web", net, port_security_enabled=False)
    own.floating_ip(public, web)
    assert own.reach(FAR, web)["outcome"] == "passes"
    turn_ovn_on(cloud)
    assert verdict(own.reach(FAR, web)) == ("blocked", "no-physical-network")
    assert verdict(admin.reach(web, FAR)) == ("blocked", "no-physical-network")


def test_a_source_on_the_targets_networks_is_not_outside(cloud, own, net, admin):
    public = admin.provider_network("physnet1", "198.51.100.0/24", external=True)
    second, other = own.network("10.0.1.0/24"), Project(cloud.new_user())
    own.router(net, second, external=public)
    web, db = (own.guest("web", each, port_security_enabled=False) for each in (net, second))
    floating = own.floating_ip(public, web)["floating_ip_address"]
    theirs = other.boot("theirs", admin.port(net, "10.0.0.20", project_id=other.id))
    assert verdict(admin.reach(theirs, db)) == PASSES
    for target in web, db, floating:
        assert verdict(own.reach("10.0.0.20", target)) == HIDDEN
    own.guest("twin", net, allowed_address_pairs=[{"ip_address": "10.0.0.30"}])
    assert verdict(own.reach("10.0.0.30", web)) == ("unknown", "address-pair")


def test_a_router_without_snat_lets_out_no_neighbours_address(admin):
    public = admin.provider_network("physnet1", "198.51.100.0/24", external=True)
    alike, link = admin.network("198.51.100.0/24"), admin.network("10.9.0.0/24")
    inner = admin.router(alike)
    outer = admin.router(
        link, external_gateway_info={"network_id": public["id"], "enable_snat": False}
    )
    admin.join(inner, port_id=admin.port(link, "10.9.0.2")["id"])
    admin.update("router", inner, routes=[{"destination": "0.0.0.0/0", "nexthop": "10.9.0.1"}])
    admin.update("router", outer, routes=[{"destination": "198.51.0.0/16", "nexthop": "10.9.0.2"}])
    web = admin.guest("web", alike, "198.51.100.50")
    answer = admin.reach(web, FAR)
    assert (verdict(answer), answer["goes_outside"]) == (("blocked", "foreign-source"), False)


def test_members_are_followed_through_the_router_of_a_local_cloud(cloud, own, admin, monkeypatch):
    monkeypatch.setattr(seeded, "declared_networks", lambda conf: [])  # so `default` is no bridge
    monkeypatch.setattr(seeded.declared, "declared_networks", lambda conf: [])
    cloud.ledger.write(lambda tx: seeded.seed(tx, cloud.conf))
    web = own.guest("web", {"id": seeded.DEFAULT_ID})
    assert own.reach(web, FAR, 443)["outcome"] == "passes"
    assert own.reach(FAR, web, 22)["fix"].startswith("openstack floating ip create")
    assert verdict(own.reach(web, "10.240.0.99")) == HIDDEN
    assert verdict(own.reach("10.240.0.99", web)) == HIDDEN

    secret = admin.network("10.7.0.0/24")
    admin.join({"id": seeded.ROUTER_ID}, subnet_id=secret["subnets"][0]["id"])
    assert own.reach(web, "10.7.0.9")["message"] == own.reach(web, FAR)["message"]
    assert verdict(own.reach(web, FAR)) == HIDDEN
