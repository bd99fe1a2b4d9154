from concurrent.futures import ThreadPoolExecutor
from functools import partial
from ipaddress import ip_address

import pytest

from conductor.audit.report import audit
from conductor.hosts.ownership import remove_host
from conductor.servers.commands import ConfigDrives, ports_of
from hostler.ledger import schema
from hostler.ledger.servers import addresses, leftovers
from hostler.model.errors import Conflict, Invalid, OverQuota
from hostler.model.guests import Operation, Power, PowerReport, ServerCommand
from hostler.model.networking.addresses import address_of
from hostler.model.quotas import Usage
from hostler.model.tasks import ResultStatus
from tests.support.manual import (
    MEMBER,
    cloud_with_hosts,
    create_request,
    create_servers,
    finish_task,
    get_server,
    place_server,
    quota_usage,
    register_host,
)

LAN, DUAL, DHCP, TWIN = (f"{n * 8}-9999-4999-8999-999999999999" for n in "1234")
NETWORKS = {
    "network.lan": {"id": LAN, "cidr": "10.0.0.0/29", "gateway": "10.0.0.1", "dns": "10.0.0.3"},
    "network.dual": {
        "id": DUAL,
        "cidr": "10.1.0.0/16",
        "gateway": "10.1.0.1",
        "cidr_v6": "fd00::/64",
        "gateway_v6": "fd00::1",
    },
    "network.dhcp": {"id": DHCP},
    "network.twin": {"id": TWIN, "cidr": "10.0.0.0/29", "range": "10.0.0.4-10.0.0.6"},
}
POOLS = "10.0.0.2-10.0.0.2 and 10.0.0.4-10.0.0.6"
ALL_OF_LAN = ["10.0.0.2/29", "10.0.0.4/29", "10.0.0.5/29", "10.0.0.6/29"]


@pytest.fixture
def cloud(make_cloud, any_ledger):
    return cloud_with_hosts(make_cloud, any_ledger, **NETWORKS)


@pytest.fixture
def quick(make_cloud):
    return cloud_with_hosts(make_cloud, **NETWORKS)


def given(servers):
    return [address for server in servers for nic in server.nics for address in nic.addresses]


def held(cloud):
    with cloud.ledger.read() as db:
        rows = db.execute(schema.networking.fixed_ips.select())
        return sorted(str(address_of(int(row.number, 16))) for row in rows)


def codes(cloud):
    found = audit(cloud.ledger, cloud.conf, 600).violations
    return [each.code for each in found if each.code.startswith("address")]


def fixed(*texts):
    return tuple(text and ip_address(text) for text in texts)


def test_nics_are_in_order_with_one_default_route_of_each_family(quick):
    (server,) = create_servers(quick, networks=(DHCP, LAN, DUAL))
    stored = [get_server(quick, server)]
    _, nics = quick.read(ConfigDrives(quick.conf).of, stored, quick.read(ports_of, stored))[
        server.id
    ]
    assert [(n.network_id, n.addresses, n.gateways, n.dns) for n in nics] == [
        (DHCP, (), (), ()),
        (LAN, ("10.0.0.2/29",), ("10.0.0.1",), ("10.0.0.3",)),
        (DUAL, ("10.1.0.2/16", "fd00::2/64"), ("fd00::1",), ()),
    ]


def test_racing_creates_fill_a_range_exactly(cloud):
    with ThreadPoolExecutor(12) as pool:
        results = [
            pool.submit(partial(create_servers, cloud), networks=(LAN, DHCP)) for _ in range(12)
        ]
    made = [result.result()[0] for result in results if not result.exception()]
    assert sorted(given(made)) == ALL_OF_LAN
    assert {type(result.exception()) for result in results} == {Conflict, type(None)}
    assert len({nic.mac for server in made for nic in server.nics}) == 8
    assert (quota_usage(cloud).instances, codes(cloud)) == (4, [])


def test_orders_of_one_transaction_see_each_others_addresses(quick):
    wanted = create_request(networks=(LAN,), fixed_ips=fixed("10.0.0.4"))
    requests = [wanted, wanted, create_request(networks=(LAN,), min_count=4, max_count=4)]
    requests += [create_request(networks=(LAN, TWIN)), create_request(networks=(LAN,), max_count=9)]
    requests += [create_request(networks=(LAN,))] * 2
    answers = quick.ledger.write(lambda tx: quick.operations.servers._creator.accept(tx, requests))
    short = "The network lan has too few addresses: {} needed, and {} free of the 4 in {}."
    assert [given(each) if isinstance(each, list) else str(each) for each in answers] == [
        ["10.0.0.4/29"],
        "fixed_ip: 10.0.0.4 is already in use.",
        short.format(4, 3, POOLS),
        ["10.0.0.2/29", "10.0.0.5/29"],
        ["10.0.0.6/29"],
        *[short.format(1, 0, POOLS)] * 2,
    ]


def test_a_chosen_address_is_kept_from_the_servers_other_nics(quick):
    made = create_servers(
        quick, networks=(LAN, LAN, DUAL), fixed_ips=fixed(None, "10.0.0.2", "fd00::9")
    )
    assert given(made) == ["10.0.0.4/29", "10.0.0.2/29", "10.1.0.2/16", "fd00::9/64"]
    with pytest.raises(Conflict, match="fd00::9 is already in use"):
        create_servers(quick, networks=(DUAL,), fixed_ips=fixed("fd00::9"))


@pytest.mark.parametrize(
    ("networks", "texts", "problem"),
    [
        *(((LAN,), [f"10.0.0.{n}"], f"lan gives {POOLS}") for n in (0, 1, 3, 7)),
        ((LAN,), ["::ffff:10.0.0.2"], "cannot be had"),
        ((DHCP,), ["10.0.0.2"], "dhcp gives no addresses"),
        ((LAN, TWIN), ["10.0.0.4"] * 2, "asked for twice"),
    ],
)
def test_an_address_that_cannot_be_chosen(quick, networks, texts, problem):
    with pytest.raises(Invalid, match=problem):
        create_servers(quick, networks=networks, fixed_ips=fixed(*texts))
    assert (held(quick), quota_usage(quick)) == ([], Usage())


def test_what_a_quota_refuses_takes_no_address(make_cloud):
    cloud = cloud_with_hosts(make_cloud, quota={"instances": 1}, **NETWORKS)
    create_servers(cloud, networks=(LAN,), max_count=3)
    with pytest.raises(OverQuota):
        create_servers(cloud, networks=(LAN,))
    assert held(cloud) == ["10.0.0.2"]


def test_a_deleted_servers_address_waits_for_its_guest_and_is_reused_last(cloud):
    server = place_server(cloud, "a", networks=(LAN,))
    finish_task(cloud, server)
    cloud.operations.servers.act(MEMBER, server.id, Operation.DESTROY)
    finish_task(cloud, get_server(cloud, server), ResultStatus.FAILED)
    assert held(cloud) == ["10.0.0.2"]
    cloud.operations.servers.act(MEMBER, server.id, Operation.DESTROY)
    finish_task(cloud, get_server(cloud, server), power=None)
    assert held(cloud) == []
    assert (
        given(create_servers(cloud, networks=(LAN,), max_count=9))
        == ALL_OF_LAN[1:] + ALL_OF_LAN[:1]
    )


@pytest.mark.parametrize(("attempts", "kept"), [(1, []), (2, ["10.0.0.2"])])
def test_a_failed_build_keeps_its_address_only_to_try_again(make_cloud, attempts, kept):
    cloud = cloud_with_hosts(make_cloud, scheduler={"max_attempts": attempts}, **NETWORKS)
    finish_task(cloud, place_server(cloud, "a", networks=(LAN,)), ResultStatus.FAILED, power=None)
    assert (held(cloud), codes(cloud)) == (kept, [])


def test_a_guest_left_on_a_forced_down_host_keeps_its_address(cloud):
    server = place_server(cloud, "a", networks=(LAN,))
    cloud.operations.hosts.set_forced_down("a", True)
    cloud.operations.servers.act(MEMBER, server.id, Operation.DESTROY)
    assert (quota_usage(cloud), held(cloud), codes(cloud)) == (Usage(), ["10.0.0.2"], [])
    (destroy,) = register_host(cloud, "a").destroy
    finish_task(cloud, destroy, power=None)
    assert (held(cloud), codes(cloud)) == ([], [])


def test_deleting_a_dead_hosts_service_frees_what_it_kept(cloud):
    for host in "ab":
        place_server(cloud, host, networks=(LAN,))
        cloud.operations.hosts.set_forced_down(host, True)
    cloud.ledger.write(lambda tx: remove_host(tx, "a"))
    assert (held(cloud), codes(cloud)) == (["10.0.0.4"], [])


def test_a_detached_nics_seen_address_is_forgotten(quick):
    server = place_server(quick, "a", networks=(DHCP,))
    finish_task(quick, server)
    (nic,) = server.nics
    pairs = ((nic.mac, "192.0.2.7"),)
    quick.endpoint.report_power("a", PowerReport(server.id, Power.RUNNING, 1, pairs))
    assert quick.read(addresses.seen_by_id, [server.id])
    quick.operations.interfaces.begin_detach(MEMBER, server.id, nic.port_id)
    finish_task(quick, get_server(quick, server))
    assert not quick.read(addresses.seen_by_id, [server.id])


def test_a_bridges_address_is_not_detached_from_under_a_guest_left_behind(quick):
    server = place_server(quick, "a", networks=(LAN,))
    finish_task(quick, server)
    old = ServerCommand(
        host="b", server_id=server.id, generation=1, operation=Operation.DISCARD, request_id=""
    )
    quick.ledger.write(lambda tx: leftovers.add(tx, [old]))
    with pytest.raises(Conflict, match="a former host has yet to remove"):
        quick.operations.interfaces.begin_detach(MEMBER, server.id, server.nics[0].port_id)


def test_only_a_servers_own_host_and_nic_tell_its_address(cloud):
    server = place_server(cloud, "a", networks=(LAN, DHCP))
    finish_task(cloud, server)
    static, mac = (nic.mac for nic in server.nics)

    def power_report(*pairs):
        return PowerReport(server.id, Power.RUNNING, 1, pairs)

    def seen():
        return {address for _, address in cloud.read(addresses.seen, [server])[server.id]}

    noise = [(static, "10.9.9.9"), ("other", "10.9.9.8"), (mac, "fe80::1"), (mac, "<b>")]
    cloud.endpoint.report_power("a", power_report((mac.upper(), "192.0.2.7"), *noise))
    cloud.endpoint.report_power("b", power_report((mac, "192.0.2.8")))
    assert seen() == {"192.0.2.7"}
    register_host(cloud, "a", power_report((mac, "FD00::0:7")))
    assert seen() == {"fd00::7"}
    cloud.operations.servers.act(MEMBER, server.id, Operation.DESTROY)
    finish_task(cloud, get_server(cloud, server), power=None)
    assert seen() == set()
