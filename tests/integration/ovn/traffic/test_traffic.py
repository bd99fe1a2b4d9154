"""Whatever must not pass is also shown to pass, once just the thing that stops it is changed."""

from ipaddress import ip_address

import pytest

from tests.integration.ovn.traffic.site import BRIEFLY
from tests.support.ovn import OUTSIDE_IPV4, OUTSIDE_IPV6, PHYSNET
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("traffic")

HOSTS = "a", "b"
CIDR = "10.0.0.0/24"


def open_group(project):
    group = project.group()
    project.rule(group)
    return [group]


def outer_address(router, version=4):
    addresses = (ip["ip_address"] for ip in router["external_gateway_info"]["external_fixed_ips"])
    return next(each for each in addresses if ip_address(each).version == version)


def test_two_projects_with_one_cidr_are_apart(site, own):
    other = site.project()
    (ours, our_groups), (theirs, their_groups) = (
        (each.network(CIDR), open_group(each)) for each in (own, other)
    )
    sender = site.run(own, "a", ours, "10.0.0.11", our_groups)
    friend = site.run(own, "b", ours, "10.0.0.12", our_groups)
    twin = site.run(other, "a", theirs, "10.0.0.11", their_groups)
    stranger = site.run(other, "b", theirs, "10.0.0.12", their_groups)
    assert sender.reaches(friend) == twin.reaches(stranger) == "10.0.0.11"
    assert not sender.delivers(stranger, within=BRIEFLY)
    for each in sender, twin:
        each.knows(stranger)
    assert twin.delivers(stranger)
    assert not sender.delivers(stranger, within=BRIEFLY)


def test_a_forged_address_is_dropped_until_it_is_an_allowed_pair(site, own):
    network, groups = own.network(CIDR), open_group(own)
    forger, victim = (site.run(own, host, network, groups=groups) for host in "ab")
    address, mac = "10.0.0.99", "02:00:00:00:00:99"

    def allow(**pair):
        own.update("port", forger.port, allowed_address_pairs=[pair])

    forger.knows(victim)
    forger.machine.ip(f"address add {address}/24 dev eth0")
    assert forger.delivers(victim)
    assert not forger.delivers(victim, source=address, within=BRIEFLY)
    allow(ip_address=address)
    assert forger.reaches(victim, source=address) == address

    forger.machine.ip(f"link set eth0 address {mac}")
    forger.knows(victim)
    assert not forger.delivers(victim, within=BRIEFLY)
    allow(ip_address=forger.address, mac_address=mac)
    assert forger.delivers(victim)


def test_the_default_group_lets_in_its_members_and_a_rule_opens_one_port(site, own):
    network = own.network(CIDR, subnet={"dns_nameservers": ["10.0.0.53"]})
    server, member = site.run(own, "a", network), site.run(own, "b", network)
    stranger = site.run(own, "b", network, groups=[own.group()])
    lease = server.machine.lease
    assert (lease["mtu"], lease["dns"], lease["router"]) == ("1442", "10.0.0.53", "10.0.0.1")

    def check(guest, port, passes):
        arrived = guest.reaches(server, "tcp", port, **{} if passes else {"within": BRIEFLY})
        until(lambda: own.reach(guest, server, port)["code"] != "pending", site.ovn_status)
        said = own.reach(guest, server, port)["outcome"]
        assert (bool(arrived), said) == (passes, "passes" if passes else "blocked")

    check(member, 22, True)
    check(stranger, 22, False)
    rule = own.rule({"id": server.port["security_groups"][0]}, "tcp", 22)
    check(stranger, 22, True)
    check(stranger, 23, False)
    own.delete("security_group_rule", rule)
    site.settle()
    check(stranger, 22, False)
    check(member, 23, True)


def test_snat_leads_out_and_a_floating_ip_leads_in(site, own):
    network, group, outside = own.network(CIDR), own.group(), site.lab.outside
    router = own.router(network, external=site.public)
    client, server = (site.run(own, host, network, groups=[group]) for host in "ab")
    for each in client, server:
        assert each.machine.reaches(outside, OUTSIDE_IPV4) == outer_address(router)
    own.rule(group, "tcp", 22)
    floating = own.floating_ip(site.public, server)["floating_ip_address"]
    assert outside.reaches(server.machine, floating, "tcp", 22) == OUTSIDE_IPV4
    assert not outside.reaches(server.machine, floating, "tcp", 23, within=BRIEFLY)
    assert server.machine.reaches(outside, OUTSIDE_IPV4, "udp") == floating
    assert client.machine.reaches(server.machine, floating, "tcp", 22) == outer_address(router)
    assert client.machine.reaches(None, "10.0.0.1", "icmp")


@pytest.mark.slow
def test_a_neighbour_gets_behind_a_router_only_while_it_has_no_snat(site, own):
    network, outside = own.network("10.7.0.0/24"), site.lab.outside
    router = own.router(network, external=site.public)
    server = site.run(own, "a", network, groups=open_group(own))
    outside.ip(f"route replace 10.7.0.0/24 via {outer_address(router)}")
    assert server.machine.reaches(outside, OUTSIDE_IPV4)
    assert not outside.delivers(server.machine, server.address, within=BRIEFLY)
    gateway = {"network_id": site.public["id"], "enable_snat": False}
    site.admin.update("router", router, external_gateway_info=gateway)
    assert outside.reaches(server.machine, server.address) == OUTSIDE_IPV4


@pytest.mark.parametrize(
    "mode",
    [
        "slaac",
        pytest.param("dhcpv6-stateless", marks=pytest.mark.slow),
        pytest.param("dhcpv6-stateful", marks=pytest.mark.slow),
    ],
)
def test_ipv6_is_configured_routed_and_filtered(site, own, mode):
    cidr, group, outside = "2001:db8:1::/64", own.group(), site.lab.outside
    network = own.network(cidr, subnet={"ipv6_ra_mode": mode, "ipv6_address_mode": mode})
    router = own.router(network, external=site.public)
    client, server = (site.run(own, host, network, groups=[group]) for host in "ab")
    for each in client, server:
        if mode == "dhcpv6-stateful":
            assert each.machine.dhcpv6() == each.address
        until(lambda m=each.machine: m.show("-6 route show default"), "an advertisement")
        assert f" {each.address}/" in each.machine.show("-6 address")
    outside.ip(f"route replace {cidr} via {outer_address(router, 6)}")
    assert client.machine.reaches(outside, OUTSIDE_IPV6) == client.address

    own.rule(group, "udp", 53)  # of IPv4
    site.settle()
    assert not client.delivers(server, within=BRIEFLY)
    own.rule(group, "udp", 53, ethertype="IPv6", remote_group_id=group["id"])
    assert client.reaches(server, "udp", 53) == client.address
    assert not outside.delivers(server.machine, server.address, within=BRIEFLY)
    own.rule(group, "udp", 53, ethertype="IPv6")
    assert outside.reaches(server.machine, server.address, "udp", 53) == OUTSIDE_IPV6

    forged = "2001:db8:1::bad"
    client.machine.ip(f"address add {forged}/64 dev eth0")
    client.knows(server)
    assert not client.delivers(server, source=forged, within=BRIEFLY)
    own.update("port", client.port, allowed_address_pairs=[{"ip_address": forged}])
    assert client.delivers(server, source=forged)


@pytest.mark.slow
def test_a_flat_network_is_the_wire_itself_and_is_filtered(site, own):
    group, outside = own.group(), site.lab.outside
    server = site.run(own, "a", site.public, groups=[group])
    assert server.machine.lease["mtu"] == "1500"
    assert server.machine.reaches(outside, OUTSIDE_IPV4) == server.address
    assert not outside.delivers(server.machine, server.address, within=BRIEFLY)
    own.rule(group, "udp", 53)
    assert outside.reaches(server.machine, server.address, "udp", 53) == OUTSIDE_IPV4


@pytest.mark.slow
def test_a_vlan_network_reaches_only_its_own_tag(site, own):
    network = site.admin.provider_network(PHYSNET, "172.20.0.0/24", vlan=100, shared=True)
    one, two = (site.run(own, host, network) for host in "ab")
    tagged, mistagged = site.lab.outside_on_vlan(100), site.lab.outside_on_vlan(200)
    for each in tagged, mistagged:
        each.ip("address add 172.20.0.1/24 dev eth0")
    assert one.reaches(two) == one.machine.reaches(tagged, "172.20.0.1") == one.address
    mac = mistagged.show("-brief link show eth0").split()[2]
    one.machine.ip(f"neighbour replace 172.20.0.1 lladdr {mac} dev eth0")
    assert not one.machine.delivers(mistagged, "172.20.0.1", within=BRIEFLY)
    retagged = site.admin.provider_network(PHYSNET, "172.20.0.0/24", vlan=200, shared=True)
    assert site.run(own, "a", retagged).machine.delivers(mistagged, "172.20.0.1")
