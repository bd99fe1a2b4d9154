import pytest

from tests.support.api import OTHER_PROJECT, PROJECT
from tests.unit.conductor.api.network.addressing import (
    SLAAC,
    V2,
    add_subnet,
    addresses,
    body_of,
    delete,
    ids,
    new_network,
    new_port,
    pools,
    post,
    put,
    refusal,
    show,
)
from tests.unit.conductor.api.network.routing import (
    attach,
    detach,
    error,
    new_external,
    new_floating_ip,
    new_router,
)

GATEWAY = "external_gateway_info"


@pytest.fixture
def public(api):
    return new_external(api)


@pytest.fixture
def network(api):
    return new_network(api.member, "10.0.0.0/24")


@pytest.fixture
def subnet(network):
    return network["subnets"][0]


@pytest.fixture
def router(api):
    return new_router(api.member)


def set_gateway(client, router, network, **more):
    return put(client, "router", router, **{GATEWAY: {"network_id": network["id"]} | more})


def gateway_addresses(reply):
    return addresses({"fixed_ips": body_of(reply)[GATEWAY]["external_fixed_ips"]})


def route(nexthop, destination="192.168.0.0/16"):
    return {"destination": destination, "nexthop": nexthop}


def port_of(client, interface):
    return show(client, "port", {"id": interface.json["port_id"]})


def test_a_router_comes_and_goes_with_its_ports(any_api):
    member, admin = any_api.member, any_api.admin
    (subnet,) = new_network(member, "10.0.0.0/24")["subnets"]
    router = new_router(member, new_external(any_api))
    port = port_of(member, attach(member, router, subnet_id=subnet["id"]))
    assert (addresses(port), port["device_id"]) == (["10.0.0.1"], router["id"])
    assert (port["status"], port["security_groups"]) == ("ACTIVE", [])
    assert (ids(member, "port"), len(ids(admin, "port"))) == ([port["id"]], 2)
    assert error(delete(member, "router", router)) == (409, "RouterInUse")
    assert detach(member, router, subnet_id=subnet["id"]).json["port_id"] == port["id"]
    assert delete(member, "router", router).status == 204
    assert ids(admin, "port") == []


def test_a_gateway_needs_a_network_that_is_external_for_the_project(api, router, network):
    hidden = new_network(api.admin, "198.51.100.0/24")
    assert "not an external network" in set_gateway(api.member, router, network).message
    assert set_gateway(api.member, router, hidden).status == 404
    policy = {"object_type": "network", "object_id": hidden["id"], "action": "access_as_external"}
    granted = {"rbac_policy": policy | {"target_tenant": PROJECT}}
    api.admin.post(f"{V2}/rbac-policies", granted, expect=201)
    assert gateway_addresses(set_gateway(api.member, router, hidden)) == ["198.51.100.2"]
    assert set_gateway(api.stranger, new_router(api.stranger), hidden).status == 404


def test_only_an_admin_turns_snat_off_or_chooses_the_address_but_anyone_repeats_them(
    api, router, public
):
    for choice in {"enable_snat": False}, {"external_fixed_ips": [{"ip_address": "203.0.113.9"}]}:
        assert set_gateway(api.member, router, public, **choice).status == 403
        info = {"network_id": public["id"]} | choice
        assert post(api.member, "router", **{GATEWAY: info}).status == 403
        shown = body_of(set_gateway(api.admin, router, public, **choice))[GATEWAY]
        assert body_of(put(api.member, "router", router, **{GATEWAY: shown}))[GATEWAY] == shown
    assert gateway_addresses(set_gateway(api.member, router, public)) == ["203.0.113.9"]


def test_a_gateways_addresses_change_without_losing_those_that_are_kept(api, router, public):
    more = body_of(add_subnet(api.admin, public, "2001:db8::/64"))
    first, second = ({"subnet_id": each["id"]} for each in (public["subnets"][0], more))

    def choose(*wanted):
        return set_gateway(api.admin, router, public, external_fixed_ips=wanted)

    assert gateway_addresses(choose(first)) == ["203.0.113.2"]
    assert gateway_addresses(choose(first, second)) == ["203.0.113.2", "2001:db8::2"]
    assert "is the gateway" in choose({"ip_address": "203.0.113.1"}).message
    assert len(show(api.member, "router", router)[GATEWAY]["external_fixed_ips"]) == 2
    assert body_of(put(api.member, "router", router, **{GATEWAY: {}}))[GATEWAY] is None
    assert ids(api.admin, "port") == []


def test_every_router_is_highly_available_and_none_is_distributed(api):
    for mode, value in ("distributed", False), ("ha", True):
        assert post(api.member, "router", **{mode: True}).status == 403
        refused = post(api.admin, "router", **{mode: not value})
        assert f"{mode}: it must be {str(value).lower()}" in refused.message
        assert body_of(post(api.admin, "router", **{mode: value}))[mode] is value


def test_a_router_that_gets_no_address_is_not_made(api):
    full = new_network(api.admin, **{"router:external": True})
    add_subnet(api.admin, full, "192.0.2.0/24", allocation_pools=pools("192.0.2.2-192.0.2.2"))
    made = new_router(api.member, full)
    assert post(api.member, "router", **{GATEWAY: {"network_id": full["id"]}}).status == 409
    assert ids(api.member, "router") == [made["id"]]


def test_no_two_subnets_of_a_router_overlap(api, public, subnet):
    router = new_router(api.member, None, subnet)
    wider, like_public = new_network(api.member, "10.0.0.0/8", "203.0.113.128/25")["subnets"]
    assert "already has a port" in attach(api.member, router, subnet_id=subnet["id"]).message
    assert "overlaps" in attach(api.member, router, subnet_id=wider["id"]).message
    outward = new_router(api.member, public)
    assert "overlaps" in attach(api.member, outward, subnet_id=like_public["id"]).message
    attach(api.member, router, subnet_id=like_public["id"])
    assert "overlaps" in set_gateway(api.member, router, public).message


def test_an_interface_by_subnet_needs_a_free_gateway_address(api, router, network, subnet):
    new_router(api.member, None, subnet)
    assert attach(api.member, router, subnet_id=subnet["id"]).status == 409
    for cidr, fields, cause in (
        ("10.1.0.0/24", {"gateway_ip": None}, "needs a gateway IP"),
        ("fd00:1::/64", {"gateway_ip": "fe80::1"}, "needs a gateway IP"),
        ("fd00:2::/64", {"ipv6_address_mode": "slaac"}, "outside the cloud"),
    ):
        unfit = body_of(add_subnet(api.member, network, cidr, **fields))
        reply = attach(api.member, router, subnet_id=unfit["id"])
        assert reply.status == 400 and cause in reply.message


def test_the_ipv6_subnets_of_a_network_share_one_port(api, network, subnet):
    first, second, third = (
        body_of(add_subnet(api.member, network, f"fd00:{n}::/64", **SLAAC)) for n in "123"
    )
    router = new_router(api.member, None, subnet, first)
    shared = attach(api.member, router, subnet_id=second["id"])
    assert addresses(port_of(api.member, shared)) == ["fd00:1::1", "fd00:2::1"]
    assert len(ids(api.member, "port")) == 2
    assert detach(api.member, router, subnet_id=first["id"]).json["subnet_ids"] == [first["id"]]
    assert addresses(port_of(api.member, shared)) == ["fd00:2::1"]
    attach(api.member, router, subnet_id=third["id"])
    left = detach(api.member, router, port_id=shared.json["port_id"]).json["subnet_ids"]
    assert (left, len(ids(api.member, "port"))) == ([second["id"], third["id"]], 1)


def test_a_free_port_becomes_an_interface_and_goes_with_it(api, router, network, subnet):
    port = new_port(api.member, network)
    joined = port_of(api.member, attach(api.member, router, port_id=port["id"]))
    assert addresses(joined) == ["10.0.0.2"]
    assert (joined["device_owner"], joined["security_groups"]) == ("network:router_interface", [])
    again = attach(api.member, new_router(api.member), port_id=port["id"])
    assert error(again) == (409, "PortInUse")
    assert detach(api.member, router, port_id=port["id"], subnet_id="other").status == 400
    assert detach(api.member, router, port_id="other", subnet_id=subnet["id"]).status == 404
    assert detach(api.member, router, port_id=port["id"], subnet_id=subnet["id"]).status == 200
    assert ids(api.member, "port") == []


def test_an_unfit_port_is_refused(api, router, network, subnet):
    for fixed_ips in [], [{"subnet_id": subnet["id"]}] * 2:
        port = new_port(api.member, network, fixed_ips=fixed_ips)
        assert attach(api.member, router, port_id=port["id"]).status == 400
    port = new_port(api.member, network)
    assert attach(api.member, router).status == 400
    assert attach(api.member, router, port_id=port["id"], subnet_id=subnet["id"]).status == 400
    api.member.boot(networks=[{"port": port["id"]}])
    assert error(attach(api.member, router, port_id=port["id"])) == (409, "PortInUse")


def test_a_router_joins_another_projects_subnet_only_if_that_names_its_project(
    api, network, subnet
):
    router = new_router(api.stranger)
    assert attach(api.stranger, router, subnet_id=subnet["id"]).status == 404
    put(api.admin, "network", network, shared=True)
    for named in {"subnet_id": subnet["id"]}, {"port_id": new_port(api.stranger, network)["id"]}:
        assert "another project's" in attach(api.stranger, router, **named).message
    policy = {"object_type": "network", "object_id": network["id"], "action": "access_as_shared"}
    granted = {"rbac_policy": policy | {"target_tenant": OTHER_PROJECT}}
    api.member.post(f"{V2}/rbac-policies", granted, expect=201)
    assert attach(api.stranger, router, subnet_id=subnet["id"]).status == 200


def test_a_routes_next_hop_must_be_a_neighbour(api, subnet):
    router = new_router(api.member, None, subnet)
    for routes in (
        [route("10.9.0.9")],
        [route("10.0.0.1")],
        [route("10.0.0.9", "::/0")],
        [route("10.0.0.9")] * 2,
        [route("10.0.0.9", "nowhere")],
    ):
        assert put(api.member, "router", router, routes=routes).status == 400, routes
    routes = [route("10.0.0.9"), route("10.0.0.10")]
    assert body_of(put(api.member, "router", router, routes=routes))["routes"] == routes
    assert body_of(put(api.member, "router", router, name="r"))["routes"] == routes
    assert body_of(put(api.member, "router", router, routes=None))["routes"] == []


def test_extra_routes_are_added_and_removed_again_without_error(api, subnet):
    path = f"{V2}/routers/{new_router(api.member, None, subnet)['id']}"

    def change(verb, *lasts):
        routes = [route(f"10.0.0.{last}") for last in lasts]
        return api.member.put(f"{path}/{verb}_extraroutes", {"router": {"routes": routes}})

    change("add", 7, 8)
    assert len(body_of(change("add", 8, 9))["routes"]) == 3
    assert body_of(change("remove", 6, 7, 8))["routes"] == [route("10.0.0.9")]
    assert refusal(change("add", *range(10, 110))) == "400 A router may have at most 100 routes."


def test_what_a_route_needs_is_not_removed(api, public, subnet):
    router = new_router(api.member, public, subnet)
    put(api.member, "router", router, routes=[route("10.0.0.9"), route("203.0.113.99")])
    refused = detach(api.member, router, subnet_id=subnet["id"])
    assert error(refused) == (409, "RouterInterfaceInUseByRoute")
    assert error(put(api.member, "router", router, **{GATEWAY: None})) == (400, "InvalidRoutes")
    assert len(ids(api.admin, "port")) == 2
    assert put(api.member, "router", router, routes=[], **{GATEWAY: None}).status == 200


def test_what_a_floating_ip_needs_is_not_removed(api, public, network, subnet):
    port = new_port(api.member, network)
    other = body_of(add_subnet(api.member, network, "10.0.1.0/24"))
    router = new_router(api.member, public, subnet, other)
    floating = new_floating_ip(api.member, public, port_id=port["id"])
    refused = detach(api.member, router, subnet_id=subnet["id"])
    assert error(refused) == (409, "RouterInterfaceInUseByFloatingIP")
    assert put(api.member, "router", router, **{GATEWAY: None}).status == 409
    assert set_gateway(api.member, router, new_external(api, "192.0.2.0/24")).status == 409
    assert detach(api.member, router, subnet_id=other["id"]).status == 200
    put(api.member, "floatingip", floating, port_id=None)
    assert detach(api.member, router, subnet_id=subnet["id"]).status == 200


def test_a_later_subnet_of_an_external_network_overlaps_none_of_its_routers(any_api):
    api, public = any_api, new_external(any_api)
    router = new_router(api.member, public, *new_network(api.member, "10.0.0.0/24")["subnets"])
    new_router(api.stranger, None, *new_network(api.stranger, "10.1.0.0/24")["subnets"])
    reply = add_subnet(api.admin, public, "10.0.0.0/16")
    assert (reply.status, router["id"] in reply.message) == (409, True)
    assert add_subnet(api.admin, public, "10.1.0.0/16").status == 201


def test_a_slaac_subnet_stays_while_a_gateway_has_a_route_by_way_of_it(api):
    public = new_external(api)
    subnet = body_of(add_subnet(api.admin, public, "fd00::/64", **SLAAC))
    router = new_router(api.member, public)
    body_of(
        put(api.member, "router", router, routes=[{"destination": "::/1", "nexthop": "fd00::9"}])
    )
    assert error(delete(api.admin, "subnet", subnet)) == (409, "SubnetInUse")
    body_of(put(api.member, "router", router, routes=[]))
    assert delete(api.admin, "subnet", subnet).status == 204
