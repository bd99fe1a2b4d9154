"""Which networks, ports and security groups a create may have, and what its guest is told."""

import json
from functools import partial
from ipaddress import ip_address

import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from conductor.servers.commands import ConfigDrives, ports_of
from conductor.servers.networks import NicRequest
from hostler.cli.local.seed import IMAGE_NAMES
from hostler.ledger import servers
from hostler.ledger.engine import prepared
from hostler.model.errors import Conflict, OverQuota
from tests.support import manual
from tests.support.sizes import shape
from tests.unit.conductor.servers.joining import fixed_ips, make, new_network, on, ports, refusal

ADDRESS_RULE = "create_port:fixed_ips:ip_address"
EXTERNAL_RULE = "network:attach_external_network"
LAN = "99999999-9999-4999-8999-999999999999"


@pytest.fixture
def cloud(make_cloud):
    cloud = make_cloud(hosts={"a": "64c/128G"})
    yield cloud
    assert cloud.violations() == []


def share(owner, network, user, action="access_as_shared"):
    policy = {"object_type": "network", "object_id": network, "action": action}
    make(owner, "rbac_policy", target_tenant=user.project_id, **policy)


def new_group(user, name):
    return make(user, "security_group", name=name)


def named(*words):
    return [{"name": word} for word in words]


@pytest.mark.parametrize("networks", [None, "auto", []])
def test_a_projects_own_network_comes_before_the_operators(cloud, networks):
    user, stranger = cloud.member, cloud.new_user()
    share(stranger, new_network(stranger, "lure"), user)
    new_network(cloud.admin, "public", shared=True, **{"router:external": True})
    make(user, "network", name="no subnet")
    assert list(fixed_ips(user.boot(networks=networks))) == ["default"]
    new_network(user, "own", admin_state_up=False)
    assert list(fixed_ips(user.boot(networks=networks))) == ["own"]
    new_network(user, "second")
    assert "own and second. Name one. (HTTP 409)" in refusal(user.create, networks=networks)


def test_a_lease_that_names_none_of_several_networks_is_a_bad_request(cloud):
    new_network(cloud.member, "own")
    new_network(cloud.member, "second")
    flavor, image = cloud.plane.flavor("1c/1G"), next(iter(IMAGE_NAMES))
    body = {"lease": {"name": "a", "flavor": flavor, "image": image}}
    assert "Name one. (HTTP 400)" in refusal(cloud.member.compute, "POST", "/leases", body)


def test_a_declared_network_is_the_default_only_of_its_projects(make_cloud):
    cloud = make_cloud(hosts={"a": "8c/16G"}, **{"network.default": {"projects": "demo"}})
    user = cloud.member
    cloud.restart("conductor")
    assert fixed_ips(user.boot(networks="auto")) == {"default": []}
    assert fixed_ips(cloud.new_user().boot(networks="auto")) == {}


def test_what_a_project_may_not_use_is_as_if_it_did_not_exist(cloud):
    user, stranger = cloud.member, cloud.new_user()
    network = new_network(stranger)
    port = make(stranger, "port", network_id=network)
    for key, id_ in (("uuid", network), ("port", port)):
        said = (refusal(user.create, networks=[{key: each}]) for each in (id_, LAN))
        assert next(said).replace(id_, LAN) == next(said)
    share(stranger, network, user)
    assert user.boot(**on(network)).status == "ACTIVE"


def ways_to_choose(user, network, start):
    """A boot, an attach and a port's create, which ask for three addresses in a row."""
    first, second, third = (str(ip_address(start) + n) for n in range(3))
    path = f"/servers/{user.boot().id}/os-interface"
    body = {"interfaceAttachment": {"net_id": network, "fixed_ips": [{"ip_address": second}]}}
    return [
        partial(user.create, networks=[{"uuid": network, "fixed_ip": first}]),
        partial(user.compute, "POST", path, body),
        partial(make, user, "port", network_id=network, fixed_ips=[{"ip_address": third}]),
    ]


@pytest.mark.parametrize("is_open", [False, True])
def test_one_rule_says_who_chooses_an_address(make_cloud, tmp_path, is_open):
    (policy := tmp_path / "policy.yaml").write_text(
        json.dumps({ADDRESS_RULE: "role:member"} if is_open else {})
    )
    lan = {"network.lan": {"id": LAN, "cidr": "192.0.2.0/24"}}
    cloud = make_cloud(hosts={"a": "64c/128G"}, oslo_policy={"policy_file": str(policy)}, **lan)
    user, owner = cloud.member, cloud.new_user()
    network = new_network(owner)
    ways = ways_to_choose(user, network, "10.0.0.20")
    assert all("could not be found" in refusal(way) for way in ways)
    share(owner, network, user)
    for way in ways:
        assert way() if is_open else f"{ADDRESS_RULE} to be performed" in refusal(way)
    for way in ways_to_choose(owner, network, "10.0.0.30") + ways_to_choose(user, LAN, "192.0.2.9"):
        assert way()


def test_members_join_an_external_network_only_if_it_is_shared(cloud):
    network = new_network(cloud.admin, "public", **{"router:external": True})
    assert "only admins may join" in refusal(cloud.member.create, **on(network))
    assert cloud.admin.boot(**on(network)).status == "ACTIVE"
    share(cloud.admin, network, cloud.member)
    assert cloud.member.boot(**on(network)).status == "ACTIVE"


@pytest.mark.parametrize(("check", "owner_may"), [(None, False), ("role:member", True)])
def test_a_policy_rule_lets_a_project_join_its_own_external_network(
    make_cloud, tmp_path, check, owner_may
):
    (policy := tmp_path / "policy.yaml").write_text(
        json.dumps({EXTERNAL_RULE: check} if check else {})
    )
    cloud = make_cloud(hosts={"a": "8c/16G"}, oslo_policy={"policy_file": str(policy)})
    user, external = cloud.member, {"router:external": True}
    own = new_network(cloud.admin, **external, project_id=user.project_id)
    create = partial(user.create, **on(own))
    path = f"/servers/{user.boot().id}/os-interface"
    attach = partial(user.compute, "POST", path, {"interfaceAttachment": {"net_id": own}})
    for join in create, attach:
        assert join() if owner_may else EXTERNAL_RULE in refusal(join)
    assert "only admins may join" in refusal(cloud.new_user().create, **on(own))


def test_a_given_port_is_taken_once_and_outlasts_its_server(cloud):
    user = cloud.member
    network = new_network(user)
    port = make(user, "port", network_id=network)
    for fields, words in [
        ({"networks": [{"port": port}] * 2}, "no port twice"),
        ({"networks": [{"port": port}], "max_count": 2}, "networks[0].port"),
        ({"networks": [{"port": port, "fixed_ip": "10.0.0.9"}]}, "networks[0].fixed_ip"),
        ({"networks": [{"port": port, "uuid": LAN}]}, "is not on network"),
        (on(make(user, "network")), "has no subnet"),
    ]:
        assert words in refusal(user.create, **fields)
    server = user.boot(networks=[{"uuid": network}, {"port": port}])
    assert fixed_ips(server) == {"net": ["10.0.0.3", "10.0.0.2"]}
    assert "still in use. (HTTP 409)" in refusal(user.create, networks=[{"port": port}])
    user.remove(server.id)
    assert [(p["id"], p["device_id"], p["device_owner"]) for p in ports(user)] == [(port, "", "")]


def test_new_ports_get_the_groups_that_are_named_or_else_the_default(cloud):
    user = cloud.member
    network = on(new_network(user))
    web, _ = new_group(user, "web"), new_group(user, "db")
    for asked, shown in [
        (None, ["default"]),
        ([], ["default"]),
        (named(web, "db", "web"), ["web", "db"]),
        (named("db", "default"), ["default", "db"]),
    ]:
        assert user.boot(security_groups=asked, **network).body["security_groups"] == named(*shown)
    theirs = new_group(cloud.new_user(), "theirs")
    assert "could not be found" in refusal(user.create, security_groups=named(theirs), **network)
    new_group(user, "web")
    assert "HTTP 409" in refusal(user.create, security_groups=named("web"), **network)


def test_groups_are_refused_for_a_server_that_none_would_filter(cloud):
    user = cloud.member
    new_group(user, "web")
    (declared,) = user.client.network("GET", "/networks", name="default")["networks"]
    unfiltered = make(user, "port", network_id=new_network(user), port_security_enabled=False)
    for nic in {"uuid": declared["id"]}, {"port": unfiltered}:
        said = refusal(user.create, networks=[nic], security_groups=named("web"))
        assert "has no port security" in said
        for groups in ([], named("default")):
            server = user.boot(networks=[nic], security_groups=groups)
            assert "security_groups" not in server.body
            user.remove(server.id)


def test_groups_are_not_applied_to_a_given_port_or_to_no_port(cloud):
    user = cloud.member
    _, db = new_group(user, "web"), new_group(user, "db")
    port = make(user, "port", network_id=new_network(user), security_groups=[db])
    for networks, shown in ("none", None), ([{"port": port}], named("db")):
        assert "HTTP 400" in refusal(user.create, networks=networks, security_groups=named("typo"))
        server = user.boot(networks=networks, security_groups=named("web"))
        assert (server.status, server.body.get("security_groups")) == ("ACTIVE", shown)


def test_one_create_puts_only_so_many_ports_in_groups(cloud):
    groups = named(*(new_group(cloud.member, f"g{n}") for n in range(9)))
    network = on(new_network(cloud.member))
    said = refusal(cloud.member.create, security_groups=groups, max_count=1000, **network)
    assert "Create at most 888 of them at a time. (HTTP 400)" in said


def test_the_port_quota_cuts_a_create_down_or_refuses_it(cloud):
    user = cloud.member
    twice = on(*[new_network(user)] * 2)
    cloud.admin.client.network("PUT", f"/quotas/{user.project_id}", {"quota": {"port": 5}})
    user.create(min_count=1, max_count=4, **twice)
    assert "['port']" in refusal(user.create, **twice)
    assert (len(cloud.all_settled()), len(ports(user)), user.usage()[0]) == (2, 4, 2)


def test_a_floating_ip_is_shown_and_searched_for(cloud):
    user = cloud.member
    server = user.boot(**on(network := new_network(user)))
    user.boot(**on(network))
    port = ports(user, device_id=server.id)[0]
    public = new_network(cloud.admin, "public", "203.0.113.0/24", **{"router:external": True})
    router = make(user, "router", external_gateway_info={"network_id": public})
    interface = {"subnet_id": port["fixed_ips"][0]["subnet_id"]}
    user.client.network("PUT", f"/routers/{router}/add_router_interface", interface)
    make(user, "floatingip", floating_network_id=public, port_id=port["id"])
    mac = {"version": 4, "OS-EXT-IPS-MAC:mac_addr": port["mac_address"]}
    assert cloud.server(server.id).body["addresses"]["net"] == [
        {"addr": "10.0.0.2", "OS-EXT-IPS:type": "fixed", **mac},
        {"addr": "203.0.113.3", "OS-EXT-IPS:type": "floating", **mac},
    ]
    for ip, count in [("203.0.113.3", 1), ("^203", 1), ("10.0.0.2", 1), ("^10", 2), ("^0", 0)]:
        assert len(user.compute("GET", "/servers", ip=ip)["servers"]) == count
    user.remove(server.id)
    assert user.client.network("GET", "/floatingips")["floatingips"][0]["port_id"] is None


@pytest.mark.parametrize(("version", "count"), [("2.74", 2), ("2.75", 4)])
def test_an_update_and_a_rebuild_give_an_address_its_type_and_mac_from_2_75(cloud, version, count):
    server = cloud.member.boot(**on(new_network(cloud.member)))
    client, path = cloud.member.client, f"/servers/{server.id}"
    updated = client.put(path, {"server": {"name": "new"}}, version=version)
    rebuild = {"rebuild": {"imageRef": server.body["image"]["id"]}}
    for reply in updated, client.post(f"{path}/action", rebuild, version=version):
        (address,) = reply.json["server"]["addresses"]["net"]
        assert len(address) == count


def test_a_guest_is_told_all_that_its_subnets_say(cloud):
    user, route = cloud.member, {"destination": "192.0.2.0/24", "nexthop": "10.0.0.9"}
    first = new_network(
        user, mtu=1400, subnet={"dns_nameservers": ["10.0.0.53"], "host_routes": [route]}
    )
    slaac = {"ipv6_address_mode": "slaac", "ipv6_ra_mode": "slaac"}
    make(user, "subnet", network_id=first, ip_version=6, cidr="fd00::/64", **slaac)
    second = new_network(user, cidr="10.1.0.0/24", subnet={"enable_dhcp": False})
    server_id = user.boot(**on(first, second)).id
    stored = cloud.read(servers.get_many, [server_id])[server_id]
    _, (one, two) = cloud.read(
        ConfigDrives(cloud.conf).of, [stored], cloud.read(ports_of, [stored])
    )[server_id]
    assert (one.on_ovn, one.mtu, one.dns, one.anti_spoofing) == (True, 1400, ("10.0.0.53",), False)
    assert (one.gateways[0], len(one.gateways), two.gateways) == ("10.0.0.1", 2, ())
    assert one.routes == (("192.0.2.0/24", "10.0.0.9"),)
    assert (one.methods, two.methods) == (
        dict(zip(one.addresses, ("dhcp", "slaac"), strict=True)),
        {},
    )


def test_a_host_must_reach_each_segment(make_cloud):
    hosts = {"a": shape("8c/16G", networks="none"), "b": shape("8c/16G", networks="physnet:wan")}
    cloud = make_cloud(hosts=hosts)
    provider = {"provider:network_type": "flat", "provider:physical_network": "wan"}
    flat, tunnelled = new_network(cloud.admin, **provider), new_network(cloud.admin)
    assert cloud.admin.boot(**on(flat)).host == cloud.host("b")
    unmet = cloud.unmet(cloud.admin.boot(**on(flat, tunnelled)).id)
    assert {host: [need["wants"] for need in needs] for host, needs in unmet.items()} == {
        cloud.host("a"): ["the physical network wan", "OVN for a project's network"],
        cloud.host("b"): ["OVN for a project's network"],
    }
    assert len(ports(cloud.admin)) == 1


@pytest.fixture
def statements(ledger, monkeypatch):
    """Gives the SQL that some work runs."""
    seen = []

    def run(work):
        seen.clear()
        work()
        return seen[:]

    def note(_connection, _cursor, statement, *_):
        seen.append(statement)

    monkeypatch.setattr(prepared, "_MOST_KEYS", -1)  # so that SQLAlchemy sees every lookup
    sa.event.listen(ledger.database.engine, "before_cursor_execute", note)
    yield run
    sa.event.remove(ledger.database.engine, "before_cursor_execute", note)


def test_statements_do_not_grow_with_a_batch_or_a_page(make_cloud, statements):
    cloud = manual.cloud_with_hosts(make_cloud, quota={"instances": -1, "cores": -1, "ram": -1})
    network = new_network(owner := Owner(cloud.api.member))

    def accept(count, **fields):
        requests = [manual.create_request(caller=owner.caller, **fields)] * count
        work = cloud.operations.servers._creator.accept
        answers = cloud.ledger.write(lambda tx: work(tx, requests))
        assert all(isinstance(answer, list) for answer in answers)

    def page():
        cloud.api.member.get("/servers/detail", expect=200)

    accept(1, networks=[network])
    page()
    few = statements(lambda: accept(2, networks=[network])), statements(page)
    many = statements(lambda: accept(12, networks=[network])), statements(page)
    assert list(map(len, many)) == list(map(len, few))
    plain = " ".join(statements(lambda: accept(2)))
    assert not any(word in plain for word in ("ports", "network", "subnets", "security_groups"))


def test_requests_of_one_batch_share_ports_and_quota(make_cloud):
    cloud = manual.cloud_with_hosts(make_cloud, network_quota={"port": 2})
    network = new_network(owner := Owner(cloud.api.member))
    new = manual.create_request(caller=owner.caller, networks=[network])
    given = replace(new, networks=(NicRequest(port_id=make(owner, "port", network_id=network)),))
    accept = cloud.operations.servers._creator.accept
    answers = cloud.ledger.write(lambda tx: accept(tx, [given, given, new, new]))
    assert list(map(type, answers)) == [list, Conflict, list, OverQuota]


class Owner:
    def __init__(self, client):
        self.client, self.caller = client, replace(manual.MEMBER, project_id=client.project_id)
