"""Compute's older routes for security groups and floating IPs."""

import pytest

from tests.support.api import PROJECT
from tests.unit.conductor.api.network.addressing import body_of, ids, new_network, new_port, put
from tests.unit.conductor.api.network.routing import RULES, new_external, new_group, new_router

GROUPS, FLOATING_IPS = "/os-security-groups", "/os-floating-ips"


@pytest.fixture
def network(api):
    return new_network(api.member, "10.0.0.0/24")


def boot(api, *ports):
    return api.member.boot(networks=[{"port": port["id"]} for port in ports])


def act(api, server_id, action, **arguments):
    return api.member.post(f"/servers/{server_id}/action", {action: arguments}).status


def add_rule(api, group, protocol=None, least=None, most=None, **fields):
    fields |= {"ip_protocol": protocol, "from_port": least, "to_port": most}
    rule = {"parent_group_id": group["id"]} | fields
    return api.member.post("/os-security-group-rules", {"security_group_rule": rule})


def groups_of(api, server_id):
    found = api.member.get(f"/servers/{server_id}{GROUPS}", version="2.96")
    return [group["name"] for group in body_of(found)]


def test_rules_are_those_of_the_networking_api_in_novas_words(api):
    group = body_of(api.member.post(GROUPS, {"security_group": {"name": "web"}}))
    assert group["rules"] == []
    ping = body_of(add_rule(api, group, "icmp", 8, -1, cidr="2001:db8::/32"))
    stored = body_of(api.member.get(f"{RULES}/{ping['id']}"))
    assert (stored["ethertype"], stored["port_range_max"]) == ("IPv6", None)
    add_rule(api, group, "tcp", 22, 23)
    add_rule(api, group, "udp", group_id=group["id"])
    rules = body_of(api.member.get(f"{GROUPS}/{group['id']}"))["rules"]
    assert [(r["from_port"], r["to_port"], r["ip_range"], r["group"]) for r in rules] == [
        (8, -1, {"cidr": "2001:db8::/32"}, {}),
        (22, 23, {"cidr": "0.0.0.0/0"}, {}),
        (1, 65535, {}, {"name": "web", "tenant_id": PROJECT}),
    ]
    assert add_rule(api, group, "tcp", 22, 23).status == 400


def test_a_rule_that_leaves_out_its_ports_opens_nothing(api):
    group = new_group(api.member)
    assert add_rule(api, group).status == add_rule(api, group, "tcp").status == 400


def test_only_an_admin_who_asks_lists_other_projects_groups(api):
    new_group(api.member)
    for client, query, names in (
        (api.admin, "", ["default"]),
        (api.admin, "?all_tenants=1", ["default", "web"]),
        (api.stranger, "?all_tenants=1", ["default"]),
    ):
        assert sorted(group["name"] for group in body_of(client.get(GROUPS + query))) == names


def test_a_group_is_added_to_every_port_of_a_server_or_to_none(api, network):
    group, ports = new_group(api.member), [new_port(api.member, network) for _ in "ab"]
    server_id = boot(api, *ports)
    for name in "web", group["id"]:
        assert act(api, server_id, "addSecurityGroup", name=name) == 202
    assert len(ids(api.member, "port", security_groups=group["id"])) == 2
    assert groups_of(api, server_id) == ["default", "web"]
    api.member.delete(f"{GROUPS}/{group['id']}", expect=400)
    assert [act(api, server_id, "removeSecurityGroup", name="web") for _ in "ab"] == [202, 404]

    put(api.member, "port", ports[1], security_groups=[], port_security_enabled=False)
    assert act(api, server_id, "addSecurityGroup", name="web") == 400
    assert groups_of(api, server_id) == ["default"]


def test_a_group_is_found_by_a_name_that_only_one_of_the_projects_has(api, network):
    server_id, theirs = boot(api, new_port(api.member, network)), new_group(api.stranger, "theirs")
    for _ in "ab":
        new_group(api.member)
    for name, status in ("theirs", 404), (theirs["id"], 404), ("web", 409):
        assert act(api, server_id, "addSecurityGroup", name=name) == status
    assert act(api, api.member.boot(), "addSecurityGroup", name="default") == 404


def test_a_floating_ip_moves_between_servers(api, network):
    public = new_external(api, name="public")
    first, second = (boot(api, new_port(api.member, network)) for _ in "ab")
    floating, other = (body_of(api.member.post(FLOATING_IPS, {})) for _ in "ab")
    address = floating["ip"]
    assert act(api, first, "addFloatingIp", address=address) == 400  # there is no router
    new_router(api.member, public, *network["subnets"])
    assert act(api, first, "addFloatingIp", address=address, fixed_address="10.0.0.3") == 400
    for server_id in first, second:
        assert act(api, server_id, "addFloatingIp", address=address) == 202
    assert act(api, second, "addFloatingIp", address=other["ip"]) == 400
    pointed = floating | {"pool": "public", "instance_id": second, "fixed_ip": "10.0.0.3"}
    assert body_of(api.member.get(FLOATING_IPS)) == [pointed, other]
    assert act(api, first, "removeFloatingIp", address=address) == 409
    assert act(api, second, "removeFloatingIp", address=address) == 202
    theirs = body_of(api.stranger.post(FLOATING_IPS))
    assert act(api, first, "addFloatingIp", address=theirs["ip"]) == 404


def test_the_default_pool_is_the_default_external_network(api, network):
    api.member.post(FLOATING_IPS, {}, expect=404)
    _, second = (new_external(api, name=name) for name in "ab")
    assert body_of(api.member.get("/os-floating-ip-pools")) == [{"name": "a"}, {"name": "b"}]
    api.member.post(FLOATING_IPS, {}, expect=400)
    put(api.admin, "network", second, is_default=True)
    for given, name in (None, "b"), ("a", "a"), (second["id"], "b"):
        assert body_of(api.member.post(FLOATING_IPS, {"pool": given}))["pool"] == name
    api.member.post(FLOATING_IPS, {"pool": network["id"]}, expect=404)


def test_the_networking_apis_policy_holds_here_too(make_api, tmp_path):
    (file := tmp_path / "policy.yaml").write_text("create_security_group: '!'\nupdate_port: '!'")
    api = make_api(oslo_policy={"policy_file": str(file)})
    api.member.post(GROUPS, {"security_group": {"name": "web"}}, expect=403)
    server_id = boot(api, new_port(api.member, new_network(api.member, "10.0.0.0/24")))
    assert act(api, server_id, "removeSecurityGroup", name="default") == 403
