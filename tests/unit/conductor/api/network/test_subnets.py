from itertools import product

import pytest

from conductor.networking import subnets
from tests.unit.conductor.api.network.addressing import (
    SLAAC,
    V2,
    add_port,
    add_subnet,
    addresses,
    body_of,
    delete,
    ids,
    new_network,
    new_port,
    pools,
    put,
    refusal,
    show,
)

ROUTE = {"destination": "10.1.0.0/16", "nexthop": "10.0.0.9"}
MODES = (None, "slaac", "dhcpv6-stateless", "dhcpv6-stateful")


@pytest.mark.parametrize(
    ("cidr", "given", "gateway", "ranges"),
    [
        ("10.0.0.7/24", {}, "10.0.0.1", ["10.0.0.2-10.0.0.254"]),
        ("10.0.0.0/24", {"gateway_ip": None}, None, ["10.0.0.1-10.0.0.254"]),
        (
            "10.0.0.0/29",
            {"gateway_ip": "10.0.0.3"},
            "10.0.0.3",
            ["10.0.0.1-10.0.0.2", "10.0.0.4-10.0.0.6"],
        ),
        ("10.0.0.0/31", {"enable_dhcp": False}, "10.0.0.0", ["10.0.0.1-10.0.0.1"]),
        ("FD00:0::/64", {}, "fd00::1", ["fd00::2-fd00::ffff:ffff:ffff:ffff"]),
        ("fd00::/120", {"gateway_ip": "fe80::1"}, "fe80::1", ["fd00::1-fd00::ff"]),
    ],
)
def test_the_pools_are_all_that_is_usable_but_the_gateway(api, cidr, given, gateway, ranges):
    subnet = body_of(add_subnet(api.member, new_network(api.member), cidr, **given))
    assert (subnet["gateway_ip"], subnet["allocation_pools"]) == (gateway, pools(*ranges))


def test_a_bad_subnet_is_refused_by_the_name_of_its_fault(api):
    network = new_network(api.member, "10.9.0.0/16")
    for cidr, fields, status, words in [
        ("10.9.1.0/24", {}, 400, "overlaps with another subnet"),
        ("10.0.0.0", {}, 400, "cidr: it must be a prefix"),
        ("10.0.0.0/24", {"ip_version": 6}, 400, "cidr: it must be IPv6"),
        ("10.0.0.0/24", {"ip_version": 5}, 400, "4 or 6"),
        ("127.0.0.0/24", {}, 400, "reserved"),
        ("::ffff:0:0/96", {}, 400, "reserved"),
        ("10.0.0.0/31", {}, 400, "too small for DHCP"),
        ("10.0.0.0/24", {"gateway_ip": "10.0.0.255"}, 400, "gateway_ip"),
        ("10.0.0.0/24", {"gateway_ip": "::ffff:10.0.0.1"}, 400, "gateway_ip: it must be IPv4"),
        ("10.0.0.0/24", {"allocation_pools": pools("10.0.0.9-10.0.1.1")}, 400, "allocation_pools"),
        ("10.0.0.0/24", {"allocation_pools": pools("10.0.0.9-10.0.0.8")}, 400, "allocation_pools"),
        ("10.0.0.0/24", {"allocation_pools": pools("10.0.0.1-10.0.0.8")}, 409, "gateway"),
        (
            "10.0.0.0/24",
            {"allocation_pools": pools("10.0.0.8-10.0.0.9", "10.0.0.2-10.0.0.8")},
            409,
            "Two allocation pools",
        ),
        ("10.0.0.0/24", {"dns_nameservers": ['1.1.1.1"']}, 400, "dns_nameservers"),
        ("10.0.0.0/24", {"dns_nameservers": ["fd00::1"]}, 400, "dns_nameservers"),
        ("10.0.0.0/24", {"host_routes": [ROUTE, ROUTE]}, 400, "duplicates"),
        ("10.0.0.0/24", SLAAC, 400, "ip_version 6"),
        ("fd00::/64", SLAAC | {"enable_dhcp": False}, 400, "enable_dhcp"),
        ("fd00::/80", SLAAC, 400, "a /64"),
        ("fd00::/64", SLAAC | {"gateway_ip": "fd00::f816:3eff:fe00:1"}, 400, "no MAC"),
    ]:
        reply = add_subnet(api.member, network, cidr, **fields)
        assert reply.status == status and words in reply.message, (cidr, fields, reply)
    assert len(ids(api.member, "subnet")) == 1


def test_the_two_ipv6_modes_must_agree_if_both_are_set(api):
    for ra, address in product(MODES, MODES):
        modes = {"ipv6_ra_mode": ra, "ipv6_address_mode": address}
        network = new_network(api.member)
        reply = add_subnet(api.member, network, "fd00::/64", **modes)
        assert reply.status == (400 if ra and address and ra != address else 201)
        if reply.status == 201:
            follows_mac = (ra or address) in ("slaac", "dhcpv6-stateless")
            assert ("ff:fe" in addresses(new_port(api.member, network))[0]) == follows_mac


def test_an_update_is_checked_whole_and_leaves_ports_their_addresses(api):
    network = new_network(api.member, "10.0.0.0/24")
    (subnet,), port = network["subnets"], new_port(api.member, network)
    assert put(api.member, "subnet", subnet, gateway_ip="10.0.0.9").status == 409
    assert "cidr" in put(api.member, "subnet", subnet, cidr="10.0.0.0/16").message
    changes = {
        "gateway_ip": "10.0.0.9",
        "allocation_pools": pools("10.0.0.50-10.0.0.60"),
        "dns_nameservers": ["9.9.9.9", "1.1.1.1"],
        "host_routes": [ROUTE],
    }
    put(api.member, "subnet", subnet, **changes)
    assert show(api.member, "subnet", subnet).items() >= changes.items()
    assert addresses(show(api.member, "port", port)) == ["10.0.0.2"]
    assert addresses(new_port(api.member, network)) == ["10.0.0.50"]


def test_a_subnet_in_use_cannot_be_deleted(any_api):
    member = any_api.member
    network = new_network(member, "10.0.0.0/24", "10.0.1.0/24")
    port, (used, unused) = new_port(member, network), network["subnets"]
    assert delete(member, "subnet", used).json["NeutronError"]["type"] == "SubnetInUse"
    assert delete(member, "subnet", unused).status == 204
    delete(member, "port", port)
    assert delete(member, "subnet", used).status == 204


def test_ports_gain_and_lose_an_address_with_a_slaac_subnet(any_api):
    member = any_api.member
    network = new_network(member, "10.0.0.0/24")
    ports = [new_port(member, network, mac_address=f"fa:16:3e:00:00:0{n}") for n in range(5)]
    subnet = body_of(add_subnet(member, network, "fd00::/64", **SLAAC))
    assert addresses(show(member, "port", ports[1])) == ["10.0.0.3", "fd00::f816:3eff:fe00:1"]
    assert len(ids(member, "port", fixed_ips=f"subnet_id={subnet['id']}")) == 5
    assert delete(member, "subnet", subnet).status == 204
    assert addresses(show(member, "port", ports[1])) == ["10.0.0.3"]


def test_one_request_changes_only_so_many_ports(api, monkeypatch):
    monkeypatch.setattr(subnets, "MOST_PORTS_CHANGED", 3)
    network = new_network(api.member)
    port, _ = new_port(api.member, network), new_port(api.member, network)
    one = {"network_id": network["id"], "ip_version": 6, **SLAAC}
    two = {"subnets": [one | {"cidr": "fd00::/64"}, one | {"cidr": "fd01::/64"}]}
    assert "at most 3 ports" in api.member.post(f"{V2}/subnets", two, expect=409).message
    assert addresses(show(api.member, "port", port)) == []
    subnet = body_of(add_subnet(api.member, network, "fd00::/64", **SLAAC))
    add_port(api.member, network), add_port(api.member, network)
    assert delete(api.member, "subnet", subnet).status == 409


def test_an_ipv6_subnet_needs_a_large_enough_mtu(api):
    network = new_network(api.member, "10.0.0.0/24", mtu=1279)
    assert "MTU of 1280" in add_subnet(api.member, network, "fd00::/64").message


def test_a_network_has_only_so_many_slaac_subnets(api):
    network = new_network(api.member)
    statuses = [add_subnet(api.member, network, f"fd0{n}::/64", **SLAAC).status for n in range(5)]
    assert statuses == [201] * 4 + [409]


def test_a_subnet_is_seen_with_its_network_and_changed_by_its_owner(api):
    private = new_network(api.member, "10.0.0.0/24")
    shared = new_network(api.admin, "10.0.0.0/24", shared=True)
    (theirs,), by_admin = shared["subnets"], body_of(add_subnet(api.admin, private, "10.1.0.0/24"))
    assert ids(api.stranger, "subnet") == ids(api.member, "subnet", shared=True) == [theirs["id"]]
    assert add_subnet(api.member, shared, "10.1.0.0/24").status == 403
    assert put(api.member, "subnet", theirs, dns_nameservers=["10.0.0.9"]).status == 403
    assert delete(api.member, "subnet", theirs).status == 403
    assert delete(api.member, "subnet", by_admin).status == 204


def test_the_subnets_of_a_declared_network_belong_to_its_section(make_api):
    api = make_api(**{"network.lan": {"cidr": "192.0.2.0/24"}})
    (subnet,) = api.member.network("GET", "/subnets")["subnets"]
    for reply in (
        add_subnet(api.admin, {"id": subnet["network_id"]}, "10.0.0.0/24"),
        put(api.admin, "subnet", subnet, name="mine"),
        delete(api.admin, "subnet", subnet),
    ):
        assert refusal(reply).startswith("409") and "[network.lan]" in reply.message
