"""`hostler reach`: what it says of each thing that can stop a packet, and what it keeps back."""

import json
import shlex

import pytest

from conductor.networking.reach import rows
from hostler.cli.client import Refused
from tests.support.projects import Project

pytestmark = [
    pytest.mark.hosts(a="64c/64G"),
    pytest.mark.options(**{"network.lan": {"cidr": "192.168.7.0/24"}}),
]
once = pytest.mark.databases("sqlite")

FAR = "203.0.113.9"


@pytest.fixture
def own(cloud):
    return Project(cloud.member)


@pytest.fixture
def admin(cloud):
    return Project(cloud.admin)


@pytest.fixture
def public(admin):
    cidrs = "198.51.100.0/24", "2001:db8:e::/64"
    return admin.provider_network("physnet1", *cidrs, external=True, name="public")


@pytest.fixture
def net(own):
    return own.network("10.0.0.0/24", name="net")


def verdict(answer):
    return answer["outcome"], answer["code"]


def deciders(answer, code):
    return [hop["resource_id"] for hop in answer["hops"] if hop["code"] == code]


PASSES = "passes", "arrived"


def test_a_rule_on_each_side_decides_and_is_named(own, net):
    closed, quiet = own.group("closed"), own.group("quiet", egress=False)
    web, db = own.guest("web", net, groups=[quiet]), own.guest("db", net, groups=[closed])
    answer = own.reach(web, db, 5432)
    assert deciders(answer, "no-rule") == [web.port["id"]]
    assert answer["fix"] == (
        "openstack security group rule create --egress --ethertype IPv4 --protocol tcp "
        f"--dst-port 5432 --remote-ip {db.address}/32 {quiet['id']}"
    )
    out = own.rule(quiet, "tcp", 5432, "egress", remote_ip_prefix="10.0.0.0/24")
    assert deciders(own.reach(web, db, 5432), "no-rule") == [db.port["id"]]
    into = own.rule(closed, "tcp", 5432, remote_group_id=quiet["id"])
    answer = own.reach(web, db, 5432)
    assert (verdict(answer), deciders(answer, "rule")) == (PASSES, [out["id"], into["id"]])
    assert own.reach(web.address, db.address, 5432)["hops"] == answer["hops"]
    for other in (5433, "tcp"), (5432, "udp"), ():
        assert verdict(own.reach(web, db, *other)) == ("blocked", "no-rule")


def test_a_members_address_pair_counts_as_the_group_unless_it_is_for_all(own, net):
    stranger, member = own.guest("stranger", net, groups=[own.group()]), own.guest("member", net)
    for pair, outcome in (stranger.address, "passes"), ("0.0.0.0/0", "blocked"):
        own.update("port", member.port, allowed_address_pairs=[{"ip_address": pair}])
        assert own.reach(stranger, member, 22)["outcome"] == outcome
    assert verdict(own.reach(stranger, "10.0.0.200", 22)) == ("unknown", "address-pair")


@once
def test_an_address_pair_does_not_stand_in_for_the_gateway_outside(admin, public):
    web = admin.guest("web", public, allowed_address_pairs=[{"ip_address": "0.0.0.0/0"}])
    assert verdict(admin.reach(web, FAR)) == PASSES


@once
def test_port_security_off_lets_all_in_and_no_group_lets_nothing_in(own, net):
    web, open_ = own.guest("web", net), own.guest("open", net, port_security_enabled=False)
    assert verdict(own.reach(web, open_, 22)) == PASSES
    answer = own.reach(web, own.guest("shut", net, groups=[]), 22)
    assert "in no security group" in answer["message"]


@once
def test_whatever_is_down_is_named_with_the_command_that_brings_it_up(cloud, own, net):
    other = own.network("10.0.1.0/24")
    router = own.router(net, other)
    web, db = own.guest("web", net), own.guest("db", other)
    for kind, each in ("port", web.port), ("port", db.port), ("network", other), ("router", router):
        own.update(kind, each, admin_state_up=False)
        assert own.reach(web, db)["fix"] == f"openstack {kind} set --enable {each['id']}"
        own.update(kind, each, admin_state_up=True)
    assert verdict(own.reach(web, db)) == PASSES
    for each in db, web:
        cloud.member.act(each.id, "os-stop")
        cloud.settle()
        assert own.reach(web, db)["fix"] == f"openstack server start {each.id}"


@once
def test_the_way_out_is_built_step_by_step(own, net, public):
    web = own.guest("web", net)
    assert own.reach(web, FAR, 443)["fix"].endswith(f"add subnet ROUTER {net['subnets'][0]['id']}")
    router = own.router(net)
    assert own.reach(web, FAR, 443)["fix"].endswith(f"--external-gateway NETWORK {router['id']}")
    router = own.update("router", router, external_gateway_info={"network_id": public["id"]})
    answer = own.reach(web, FAR, 443)
    assert (verdict(answer), answer["goes_outside"]) == (PASSES, True)
    (outside,) = (hop for hop in answer["hops"] if hop["code"] == "outside")
    outer = router["external_gateway_info"]["external_fixed_ips"]
    assert outside["source"] in [fixed["ip_address"] for fixed in outer]


def test_the_way_in_is_built_step_by_step(own, net, public):
    group = own.group()
    web = own.guest("web", net, groups=[group])
    assert verdict(own.reach(FAR, web, 22)) == ("blocked", "no-router")
    own.router(net, external=public)
    fix = f"openstack floating ip create --port {web.port['id']} {public['id']}"
    assert own.reach(FAR, web, 22)["fix"] == fix
    floating = own.floating_ip(public)
    address = floating["floating_ip_address"]
    assert verdict(own.reach(FAR, address, 22)) == ("blocked", "unassociated")
    own.update("floatingip", floating, port_id=web.port["id"])
    assert f"--remote-ip {FAR}/32" in own.reach(FAR, web, 22)["fix"]
    own.rule(group, "tcp", 22)
    answer = own.reach(FAR, web, 22)
    assert (answer["outcome"], answer["address"]) == ("passes", address)
    assert answer["hops"][-1]["source"] == address
    assert [verdict(each) for each in answer["other_addresses"]] == [("blocked", "behind-snat")]


@once
def test_a_remote_group_does_not_match_after_nat(own, net, public):
    own.router(net, external=public)
    web, db = own.guest("web", net), own.guest("db", net)
    answer = own.reach(web, own.floating_ip(public, db)["floating_ip_address"], 22)
    assert verdict(answer) == ("blocked", "no-rule")
    assert "after NAT" in answer["message"]
    assert verdict(own.reach(web, db, 22)) == PASSES


@once
def test_static_routes_are_needed_both_ways_and_may_not_loop(own, net):
    far, link = own.network("10.0.1.0/24"), own.network("10.9.0.0/24")
    near_router, far_router = own.router(net, link), own.router(far)
    own.join(far_router, port_id=own.port(link, "10.9.0.2")["id"])
    web, db = own.guest("web", net), own.guest("db", far)

    def route(router, destination, nexthop):
        own.update("router", router, routes=[{"destination": destination, "nexthop": nexthop}])

    assert deciders(own.reach(web, db), "no-route") == [near_router["id"]]
    route(near_router, "10.0.0.0/16", "10.9.0.2")
    answer = own.reach(web, db)
    assert (deciders(answer, "no-route"), answer["hops"][-1]["is_reply"]) == (
        [far_router["id"]],
        True,
    )
    route(far_router, "0.0.0.0/0", "10.9.0.1")
    assert verdict(own.reach(web, db)) == PASSES
    assert verdict(own.reach(web, "10.0.5.5")) == ("blocked", "loop")


@once
def test_a_route_through_a_server_is_up_to_its_guest(own, net):
    web, vpn = own.guest("web", net), own.guest("vpn", net)
    routes = [{"destination": "172.16.0.0/16", "nexthop": vpn.address}]
    own.update("subnet", net["subnets"][0], host_routes=routes)
    assert verdict(own.reach(web, "172.16.0.1")) == ("blocked", "port-security")
    own.update("port", vpn.port, allowed_address_pairs=[{"ip_address": "172.16.0.0/16"}])
    assert verdict(own.reach(web, "172.16.0.1")) == ("unknown", "forwarded")


@once
def test_ipv6_is_routed_without_nat_and_has_rules_of_its_own(own, public):
    net, group = own.network("2001:db8:1::/64"), own.group()
    own.router(net, external=public)
    web = own.guest("web", net, groups=[group])
    own.rule(group, "icmp")
    assert "--ethertype IPv6 --protocol ipv6-icmp" in own.reach("2001:db8:f::1", web)["fix"]
    own.rule(group, "icmp", ethertype="IPv6")
    answer = own.reach("2001:db8:f::1", web)
    assert answer["outcome"] == "passes"
    assert any(f"routes {web.address} to 2001:db8:e::" in each for each in answer["assumptions"])
    assert verdict(own.reach(web, FAR)) == verdict(own.reach(FAR, web)) == ("blocked", "no-address")


@once
def test_a_reply_that_leaves_by_another_nic_is_dropped(own, net, public):
    second, group = own.network("10.0.1.0/24"), own.group()
    own.rule(group, "tcp", 22)
    own.router(net, second, external=public)
    ports = [own.port(each, groups=[group]) for each in (net, second)]
    web = own.boot("web", *ports)
    first, other = (own.floating_ip(public, web._replace(port=port)) for port in ports)
    assert own.reach(FAR, first["floating_ip_address"], 22)["outcome"] == "passes"
    answer = own.reach(FAR, other["floating_ip_address"], 22)
    assert verdict(answer) == ("blocked", "wrong-nic")
    assert any("several NICs" in each for each in answer["assumptions"])
    assert own.reach(own.guest("near", second), web, 22)["address"] == other["fixed_ip_address"]


@once
def test_the_same_address_on_another_network_is_not_the_target(own, net):
    web, twin = own.guest("web", net), own.guest("twin", net, "10.0.0.50")
    db = own.guest("db", own.network("10.0.0.0/24"), "10.0.0.50")
    assert deciders(own.reach(web, db), "elsewhere") == [twin.id]
    with pytest.raises(Refused, match="2 servers have the address"):
        own.reach("10.0.0.50", web)


@once
def test_a_declared_network_filters_nothing_and_may_give_no_address(own):
    networks = {each["name"]: each for each in own.call("GET", "/networks")["networks"]}
    web, db = (own.guest(name, networks["lan"]) for name in ("web", "db"))
    answer = own.reach(web, db, 22)
    assert (verdict(answer), len(deciders(answer, "unfiltered"))) == (PASSES, 2)
    assert verdict(own.reach(web, FAR)) == ("blocked", "no-route")
    bare = own.guest("bare", networks["default"])
    assert (
        verdict(own.reach(web, bare)) == verdict(own.reach(bare, web)) == ("unknown", "no-address")
    )


def test_another_projects_address_looks_the_same_as_a_free_one(cloud, own, net, admin, public):
    shared, other = admin.network("10.5.0.0/24", shared=True), Project(cloud.new_user())
    own.router(net, external=public)
    admin.router(shared, external=public)
    near, web = own.guest("near", shared), own.guest("web", net)
    floating = "198.51.100.77"

    def answers():
        return [own.reach(near, "10.5.0.20", 22), own.reach(web, floating, 22)]

    before = answers()
    theirs = other.boot("theirs", admin.port(shared, "10.5.0.20", project_id=other.id))
    admin.create(
        "floatingip",
        project_id=other.id,
        floating_network_id=public["id"],
        floating_ip_address=floating,
        port_id=theirs.port["id"],
    )
    assert answers() == before
    assert [verdict(each) for each in before] == [("unknown", "hidden")] * 2
    assert deciders(admin.reach(near, "10.5.0.20", 22), "no-rule") == [theirs.port["id"]]
    for source, target in (web, theirs), (theirs, web), (FAR, floating), (FAR, "198.51.100.78"):
        with pytest.raises(Refused) as refusal:
            own.reach(source, target)
        assert refusal.value.status == 404


@once
def test_a_floating_ip_on_an_operators_router_is_traced_without_showing_it(own, admin, public):
    shared, group = admin.network("10.5.0.0/24", shared=True), own.group()
    router = admin.router(shared, external=public, name="secret")
    web = own.guest("web", shared, groups=[group])
    own.floating_ip(public, web)
    assert verdict(own.reach(FAR, web, 22)) == ("blocked", "no-rule")
    own.rule(group, "tcp", 22)
    answers = own.reach(FAR, web, 22), own.reach(web, FAR, 22)
    assert [each["outcome"] for each in answers] == ["passes", "unknown"]
    assert not any(word in json.dumps(answers) for word in ("secret", router["id"]))


@once
@pytest.mark.parametrize("rule", ["get_security_group", "get_security_group_rule"])
def test_rules_that_the_policy_hides_are_not_shown(make_cloud, tmp_path, rule):
    (policy := tmp_path / "policy.yaml").write_text(f"{rule}: role:admin")
    cloud = make_cloud(hosts={"a": "8c/8G"}, oslo_policy={"policy_file": str(policy)})
    own = Project(cloud.member)
    net = own.network("10.0.0.0/24")
    web, db = own.guest("web", net), own.guest("db", net)
    assert verdict(own.reach(web, db, 22)) == ("unknown", "hidden")
    assert verdict(Project(cloud.admin).reach(web, db, 22)) == PASSES


@once
def test_what_else_ends_a_path(own, net, public):
    router, web = own.router(net, external=public), own.guest("web", net)
    assert verdict(own.reach(web, "10.0.0.1")) == PASSES
    assert verdict(own.reach(web, "10.0.0.1", 22)) == ("blocked", "router-address")
    own.port(net, "10.0.0.50")
    assert verdict(own.reach(web, "10.0.0.50")) == ("blocked", "unattached")
    assert verdict(own.reach(web, "10.0.0.51")) == ("blocked", "no-port")
    routes = [{"destination": "172.16.0.0/16", "nexthop": f"10.0.0.{n}"} for n in (50, 51)]
    own.update("router", router, routes=routes)
    assert verdict(own.reach(web, "172.16.0.1")) == ("unknown", "several-routes")


@once
def test_a_router_outside_may_join_two_provider_networks(own, admin):
    web, db = (
        own.guest("guest", admin.provider_network(f"physnet{n}", f"172.20.{n}.0/24", shared=True))
        for n in (1, 2)
    )
    answer = own.reach(web, db, 22)
    assert (verdict(answer), answer["goes_outside"]) == (PASSES, True)
    assert deciders(answer, "arrived") == [db.id, web.id]


@once
def test_a_question_takes_only_so_many_steps(own, net, monkeypatch):
    web, db = own.guest("web", net), own.guest("db", net)
    monkeypatch.setattr(rows, "MOST_STEPS", 5)
    with pytest.raises(Refused, match="more than 5 rules"):
        own.reach(web, db)


@once
def test_the_command_shows_both_ways_and_exits_with_the_outcome(cloud, own, net, admin):
    own.guest("web", net)
    own.guest("db", net)
    own.guest("shut", net, groups=[own.group()])
    own.guest("near", admin.network("10.5.0.0/24", shared=True))

    def run(line):
        return cloud.command("reach", *shlex.split(line), account="hostler-demo")

    passing = run("web db 22")
    assert passing.returncode == 0
    assert "can reach db at 10.0.0." in passing.stdout
    assert "The way back" in passing.stdout
    blocked = run("web shut 53 --protocol udp")
    assert (blocked.returncode, "--protocol udp --dst-port 53" in blocked.stdout) == (1, True)
    hidden = run("near 10.5.0.99 --protocol icmp --json")
    assert (hidden.returncode, json.loads(hidden.stdout)["outcome"]) == (3, "unknown")
    for line, cause in {
        "web db": "give a PORT",
        "web db 22 --protocol icmp": "no PORT",
        "web db 0": "1 to 65535",
        "web nobody 22": "no server has the name",
        "web 224.0.0.1 22": "one machine",
        f"{FAR} 2001:db8::1 22": "one IP version",
    }.items():
        refused = run(line)
        assert (refused.returncode, cause in refused.stderr) == (2, True), refused.stderr
