from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from types import SimpleNamespace

import pytest

from tests.support.accounts import new_user
from tests.support.api import OTHER_PROJECT, PROJECT
from tests.unit.conductor.api.network.addressing import (
    V2,
    add_subnet,
    body_of,
    delete,
    ids,
    new_network,
    new_port,
    pools,
    put,
    show,
)
from tests.unit.conductor.api.network.routing import (
    add_floating_ip,
    attach,
    error,
    new_external,
    new_floating_ip,
    new_router,
)

TAKEN = 409, "FloatingIPPortAlreadyAssociated"


def routed(api):
    """A network of the member's, with two ports and a router to an external network."""
    public, network = new_external(api), new_network(api.member, "10.0.0.0/24")
    router = new_router(api.member, public, *network["subnets"])
    ports = [new_port(api.member, network) for _ in "ab"]
    return SimpleNamespace(public=public, network=network, router=router, ports=ports)


@pytest.fixture
def site(api):
    return routed(api)


def point(client, floating, port, **fields):
    return put(client, "floatingip", floating, port_id=port and port["id"], **fields)


def target(floating):
    return tuple(floating[name] for name in ("fixed_ip_address", "router_id", "status"))


def together(action, items):
    start = Barrier(len(items))

    def run(item):
        start.wait(10)
        return action(item)

    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(run, items))


def test_a_floating_ip_raced_for_by_two_ports_is_on_one_and_keeps_others_off_it(any_api):
    member, site = any_api.member, routed(any_api)
    servers = {member.boot(networks=[{"port": port["id"]}]): port for port in site.ports}
    floating, other = (new_floating_ip(member, site.public) for _ in "ab")
    replies = together(lambda port: point(member, floating, port), site.ports)
    assert sorted(body_of(reply)["revision_number"] for reply in replies) == [2, 3]

    won = show(member, "floatingip", floating)
    winner = servers[won["port_details"]["device_id"]]
    for server_id, port in servers.items():
        shown = str(member.get(f"/servers/{server_id}/ips").json)
        assert (floating["floating_ip_address"] in shown) == (port is winner)
    assert body_of(point(member, floating, winner)) == won
    assert error(point(member, other, winner)) == TAKEN
    assert show(member, "floatingip", other) == other


def test_of_floating_ips_that_race_for_one_port_one_gets_it(any_api):
    member, site = any_api.member, routed(any_api)
    rivals = [new_floating_ip(member, site.public) for _ in range(6)]
    replies = together(lambda floating: point(member, floating, site.ports[0]), rivals)
    assert sorted(reply.status for reply in replies) == [200] + [409] * 5
    assert len(ids(member, "floatingip", status="ACTIVE")) == 1


def test_a_floating_ip_is_pointed_moved_freed_and_deleted(api, site):
    (first, second), router_id = site.ports, site.router["id"]
    floating = new_floating_ip(api.member, site.public, port_id=first["id"])
    assert target(floating) == ("10.0.0.2", router_id, "ACTIVE")
    assert floating["port_details"].items() <= first.items()
    assert target(body_of(point(api.member, floating, second)))[0] == "10.0.0.3"
    described = body_of(put(api.member, "floatingip", floating, description="web"))
    assert (described["port_id"], described["description"]) == (second["id"], "web")
    freed = body_of(point(api.member, floating, None))
    assert (*target(freed), freed["port_details"]) == (None, None, "DOWN", None)
    delete(api.member, "floatingip", floating)
    new_floating_ip(api.admin, site.public, floating_ip_address=floating["floating_ip_address"])


def test_each_fixed_ip_has_one_floating_ip_of_each_external_network(api, site):
    named = [{"ip_address": f"10.0.0.{last}"} for last in (8, 9)]
    port = new_port(api.member, site.network, fixed_ips=named)
    first, second = (new_floating_ip(api.member, site.public) for _ in "ab")
    assert "several IPv4 addresses" in point(api.member, first, port).message
    assert point(api.member, first, port, fixed_ip_address="10.0.0.7").status == 400
    assert point(api.member, first, None, fixed_ip_address="10.0.0.8").status == 400
    assert point(api.member, first, port, fixed_ip_address="10.0.0.8").status == 200
    assert point(api.member, second, port, fixed_ip_address="10.0.0.9").status == 200
    assert error(point(api.member, second, port, fixed_ip_address="10.0.0.8")) == TAKEN
    assert put(api.member, "port", port, fixed_ips=named[:1]).status == 409

    elsewhere = new_external(api, "192.0.2.0/24")
    asked = {"port_id": port["id"], "fixed_ip_address": "10.0.0.8"}
    unrouted = add_floating_ip(api.member, elsewhere, **asked)
    assert error(unrouted) == (404, "ExternalGatewayForFloatingIPNotFound")
    assert ids(api.admin, "port", network_id=elsewhere["id"]) == []
    router = new_router(api.member, elsewhere)
    attach(api.member, router, port_id=site.ports[0]["id"])
    assert new_floating_ip(api.member, elsewhere, **asked)["router_id"] == router["id"]


def test_a_shared_subnets_gateway_carries_any_projects_floating_ip(api, site):
    put(api.admin, "network", site.network, shared=True)
    port = new_port(api.stranger, site.network)
    theirs = new_floating_ip(api.stranger, site.public, port_id=port["id"])
    assert theirs["router_id"] == site.router["id"]
    # The network's owner sees that port.
    assert add_floating_ip(api.member, site.public, port_id=port["id"]).status == 400


def test_a_floating_ip_points_only_at_an_ordinary_port_of_its_project(api, site):
    theirs, port = new_floating_ip(api.admin, site.public, project_id=OTHER_PROJECT), site.ports[0]
    assert point(api.stranger, theirs, port).status == 404
    assert "not of the floating IP's project" in point(api.admin, theirs, port).message
    (interface,) = ids(api.member, "port", device_id=site.router["id"])
    assert "a router's" in add_floating_ip(api.member, site.public, port_id=interface).message
    new_floating_ip(api.member, site.public, port_id=port["id"])
    assert attach(api.member, new_router(api.member), port_id=port["id"]).status == 409


def test_who_may_choose_which_address(api):
    public, manager = new_external(api), new_user(api, "mary", PROJECT, "manager")
    narrow = pools("192.0.2.10-192.0.2.19")
    second = body_of(add_subnet(api.admin, public, "192.0.2.0/24", allocation_pools=narrow))
    ipv6 = body_of(add_subnet(api.admin, public, "2001:db8::/64"))
    for client, address, status in (
        (api.member, "192.0.2.15", 403),
        (manager, "192.0.2.15", 201),
        (manager, "192.0.2.15", 409),
        (manager, "192.0.2.99", 400),
        (api.admin, "192.0.2.99", 201),
        (api.admin, "192.0.2.1", 400),
        (api.admin, "2001:db8::9", 400),
    ):
        assert add_floating_ip(client, public, floating_ip_address=address).status == status
    chosen = new_floating_ip(api.member, public, subnet_id=second["id"])
    assert chosen["floating_ip_address"] == "192.0.2.10"
    assert add_floating_ip(api.member, public, subnet_id=ipv6["id"]).status == 400


def test_floating_ips_have_a_quota_and_their_ports_count_against_none(api):
    public, limits = new_external(api), {"floatingip": 1, "port": 0}
    api.admin.put(f"{V2}/quotas/{PROJECT}", {"quota": limits}, expect=200)
    new_floating_ip(api.member, public)
    assert error(add_floating_ip(api.member, public)) == (409, "OverQuota")
