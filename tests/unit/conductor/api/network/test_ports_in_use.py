"""The ports of servers, routers and floating IPs."""

import pytest

from hostler.ledger import servers
from tests.unit.conductor.api.network.addressing import (
    SLAAC,
    add_subnet,
    addresses,
    body_of,
    delete,
    ids,
    new_network,
    new_port,
    post,
    put,
    show,
)


@pytest.fixture
def network(api):
    return new_network(api.member, "10.0.0.0/24")


@pytest.fixture
def public(api):
    return new_network(api.admin, "198.51.100.0/24", **{"router:external": True})


def boot(client, network):
    server_id = client.boot(networks=[{"uuid": network["id"]}])
    (port,) = client.network("GET", "/ports", device_id=server_id)["ports"]
    return server_id, port


def route(client, subnet, public):
    gateway = {"network_id": public["id"]}
    router = body_of(post(client, "router", external_gateway_info=gateway))
    path = f"/routers/{router['id']}/add_router_interface"
    port_id = client.network("PUT", path, {"subnet_id": subnet["id"]})["port_id"]
    return show(client, "port", {"id": port_id})


def test_a_servers_copy_of_its_port_follows_each_change(api, network):
    server_id, port = boot(api.member, network)

    def held():
        (nic,) = api.cloud.read(servers.get_many, [server_id])[server_id].nics
        return list(nic.addresses)

    put(api.member, "port", port, fixed_ips=[{"ip_address": "10.0.0.9"}])
    assert held() == ["10.0.0.9/24"]
    subnet = body_of(add_subnet(api.member, network, "fd00::/64", **SLAAC))
    assert held() == ["10.0.0.9/24", f"{addresses(show(api.member, 'port', port))[1]}/64"]
    delete(api.member, "subnet", subnet)
    assert held() == ["10.0.0.9/24"]


def test_what_a_guest_relies_on_cannot_change(make_api):
    api = make_api(**{"network.lan": {"cidr": "192.0.2.0/24"}})
    (lan,) = api.member.network("GET", "/networks")["networks"]
    _, port = boot(api.member, lan)
    for change in (
        {"mac_address": "fa:16:3e:00:00:01"},
        {"device_id": ""},
        {"device_owner": ""},
        {"binding:host_id": "host-1"},
        {"fixed_ips": [{"ip_address": "192.0.2.99"}]},
    ):
        assert "in use by the server" in put(api.admin, "port", port, **change).message
    assert show(api.member, "port", port) == port
    same = {name: port[name] for name in ("mac_address", "device_id", "fixed_ips")}
    assert put(api.member, "port", port, name="eth0", **same).status == 200


def test_a_routers_port_and_its_subnet_stay_as_the_router_needs_them(api, network, public):
    (subnet,) = network["subnets"]
    port = route(api.member, subnet, public)
    assert (port["status"], ids(api.member, "port", status="ACTIVE")) == ("ACTIVE", [port["id"]])
    assert put(api.member, "port", port, fixed_ips=[{"subnet_id": subnet["id"]}]).status == 200
    for reply in (
        put(api.member, "port", port, fixed_ips=[{"ip_address": "10.0.0.9"}]),
        put(api.member, "port", port, device_owner=""),
        delete(api.admin, "port", port),
        put(api.member, "subnet", subnet, gateway_ip=None),
        delete(api.member, "subnet", subnet),
    ):
        assert reply.status == 409


def test_a_slaac_subnet_with_a_router_is_in_use(api, network, public):
    subnet = body_of(add_subnet(api.member, network, "fd00::/64", **SLAAC))
    port = route(api.member, subnet, public)
    add_subnet(api.member, network, "fd01::/64", **SLAAC)
    assert addresses(show(api.member, "port", port)) == ["fd00::1"]
    assert delete(api.member, "subnet", subnet).status == 409


def test_a_floating_ip_pins_an_address_until_its_port_goes(api, network, public):
    route(api.member, network["subnets"][0], public)
    port = new_port(api.member, network)
    fields = {"floating_network_id": public["id"], "port_id": port["id"]}
    floating = body_of(post(api.member, "floatingip", **fields))
    assert len(ids(api.admin, "port", status="N/A")) == 1
    assert "Disassociate" in put(api.member, "port", port, fixed_ips=[]).message
    assert delete(api.member, "port", port).status == 204
    assert show(api.member, "floatingip", floating)["port_id"] is None
