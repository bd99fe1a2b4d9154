from ipaddress import ip_address
from random import Random

import pytest
import sqlalchemy as sa
from msgspec.structs import replace

from conductor.networking.allocation import IpRequest, PortAllocator, PortRequest
from hostler.ledger.engine import bulk
from hostler.ledger.networking import ports, resources
from hostler.ledger.schema.networking import fixed_ips
from hostler.model.errors import Conflict, Invalid, Recovering
from hostler.model.networking.addresses import number_of
from hostler.model.networking.networks import Network, NetworkType
from hostler.model.networking.routers import FloatingIp
from hostler.model.networking.subnets import AllocationPool, Ipv6Mode, Subnet
from hostler.model.recovery import Recovery

RANDOM = Random(0)
COMMON = {"project_id": "p", "created_at": 0, "updated_at": 0}
FOUR = {"cidr": "10.0.0.0/24", "gateway_ip": "10.0.0.1", "pool": ("10.0.0.2", "10.0.0.5")}
STATEFUL = {"cidr": "fd00::/64", "pool": ("fd00::2", "fd00::ffff:ffff:ffff:ffff")}
SLAAC = {"cidr": "fd01::/64", "gateway_ip": "fd01::1", "ipv6_address_mode": Ipv6Mode.SLAAC}


@pytest.fixture
def tx(ledger):
    with ledger.transaction() as opened:
        yield opened


def network(tx, *subnets, name="net", **fields):
    made = Network(id=name, name=name, mtu=1442, **COMMON, **fields)
    resources.networks.add(tx, [made])
    for position, subnet in enumerate(map(dict, subnets)):
        pools = (AllocationPool(*subnet.pop("pool")),) if "pool" in subnet else ()
        subnet |= {"id": f"{name}-{position}", "ip_version": 6 if ":" in subnet["cidr"] else 4}
        new = Subnet(network_id=name, allocation_pools=pools, **subnet, **COMMON)
        resources.subnets.add(tx, [new])
    return made


def create(tx, *request, **more):
    return PortAllocator(tx, RANDOM).create(PortRequest(*request, **more), project_id="p")


def addresses(port):
    return [fixed.ip_address for fixed in port.fixed_ips]


def named(address):
    return [IpRequest(ip_address=ip_address(address))]


def statements(tx):
    sent = []
    sa.event.listen(tx.connection, "before_cursor_execute", lambda *call: sent.append(call[2]))
    return sent


def test_a_port_gets_one_address_of_each_version_and_one_from_its_mac(any_ledger):
    with any_ledger.transaction() as tx:
        net = network(tx, SLAAC, STATEFUL, FOUR)
        port = create(tx, net, mac_address="fa:16:3e:01:02:03")
        assert addresses(port) == ["10.0.0.2", "fd00::2", "fd01::f816:3eff:fe01:203"]
        assert addresses(create(tx, net))[:2] == ["10.0.0.3", "fd00::3"]
        assert addresses(create(tx, net, [])) == []
        assert resources.ports.get(tx, port.id) == port


def test_a_freed_address_is_the_last_to_be_given_again(tx):
    net = network(tx, FOUR)
    ports.delete(tx, [create(tx, net)])
    assert [addresses(create(tx, net))[0][-1] for _ in range(4)] == list("3452")
    with pytest.raises(Conflict, match=r"1 needed, and 0 free of the 4 in 10\.0\.0\.2-10\.0\.0\.5"):
        create(tx, net)


def test_a_full_subnet_gives_way_to_the_next_unless_it_is_named(tx):
    net = network(tx, FOUR, {"cidr": "10.0.1.0/24", "pool": ("10.0.1.2", "10.0.1.9")})
    assert addresses(create(tx, net, [IpRequest("net-1")])) == ["10.0.1.2"]
    assert [addresses(create(tx, net)) for _ in range(5)][3:] == [["10.0.0.5"], ["10.0.1.3"]]
    with pytest.raises(Conflict, match="too few addresses"):
        create(tx, net, [IpRequest("net-0")])


def test_an_offer_holds_nothing_until_it_is_taken(tx):
    request, allocator = PortRequest(network(tx, FOUR)), PortAllocator(tx, RANDOM)
    with pytest.raises(Conflict, match="6 needed, and 4 free"):
        allocator.offers([request, request], least=3, most=3)
    offers = allocator.offers([request], most=9)
    assert len(offers) == 4
    allocator.take(offers[0][0], project_id="p")
    assert addresses(allocator.take(allocator.offer(request), project_id="p")) == ["10.0.0.3"]
    with pytest.raises(Conflict, match="already in use"):
        allocator.offer(request._replace(fixed_ips=named("10.0.0.3")))


@pytest.mark.parametrize("address", ["10.0.0.1", "fd01::1"])
def test_the_gateway_is_given_only_to_a_request_that_may_leave_the_pools(tx, address):
    net = network(tx, FOUR, SLAAC)
    with pytest.raises(Invalid, match="cannot be had"):
        create(tx, net, named(address))
    port = create(tx, net, named(address), outside_pools=True, autoconfigures=False)
    assert addresses(port) == [address]


@pytest.mark.parametrize("address", ["10.0.0.0", "10.0.0.255", "10.0.1.1", "fd01::2"])
def test_some_addresses_are_never_given(tx, address):
    with pytest.raises(Invalid, match="cannot be had"):
        create(tx, network(tx, FOUR, SLAAC), named(address), outside_pools=True)


def test_a_declared_network_gives_only_what_is_in_its_pools(tx):
    net = network(tx, FOUR, {"cidr": "fd00::/64"}, network_type=NetworkType.BRIDGE)
    assert addresses(create(tx, net)) == ["10.0.0.2"]
    with pytest.raises(Invalid, match="cannot be had"):
        create(tx, net, named("10.0.0.9"), outside_pools=True)
    with pytest.raises(Conflict, match="no longer declared"):
        create(tx, replace(net, admin_state_up=False))


def test_a_mac_that_a_caller_has_chosen_is_skipped_and_not_given_twice(tx):
    net = network(tx)
    first = create(tx, net).mac_address
    assert first.startswith("fa:")
    following = (int(first.replace(":", ""), 16) + 1).to_bytes(6).hex(":")
    create(tx, net, mac_address=following)
    assert create(tx, net).mac_address not in (first, following)
    with pytest.raises(Conflict, match="already in use"):
        create(tx, net, mac_address=following)


def test_no_address_is_given_while_the_ledger_recovers(tx):
    net, tx.recovery = network(tx, FOUR), Recovery.RESTORED
    with pytest.raises(Recovering, match="restored"):
        create(tx, net)
    assert PortAllocator(tx, RANDOM).offers([], most=2) == [[], []]
    tx.recovery = Recovery.REWOUND
    with pytest.raises(Recovering, match="lost its last writes"):
        PortAllocator(tx, RANDOM).offers([])


def test_a_batch_on_many_networks_takes_a_few_statements(any_ledger):
    with any_ledger.transaction() as tx:
        nets = [network(tx, FOUR, name=f"net{number}") for number in range(30)]
        sent, allocator = statements(tx), PortAllocator(tx, RANDOM)
        allocator.load(nets)
        made = [allocator.take(allocator.offer(PortRequest(net)), project_id="p") for net in nets]
        allocator.store()
        assert len(sent) <= 12
        assert len({port.mac_address for port in made}) == 30


def test_the_last_address_of_a_large_subnet_is_found_without_reading_the_rest(tx):
    net = network(tx, {"cidr": "10.0.0.0/16", "pool": ("10.0.0.1", "10.0.255.254")})
    first = number_of(ip_address("10.0.0.1"))
    row = {"scope": "net", "subnet_id": "net-0", "port_id": "other"}
    bulk.insert(tx, fixed_ips, [row | {"number": ports.key_of(first + n)} for n in range(65533)])
    sent = statements(tx)
    assert addresses(create(tx, net)) == ["10.0.255.254"]
    assert sum(sql.startswith("SELECT fixed_ips") for sql in sent) == 3


def test_deleting_a_port_frees_its_floating_ip(tx):
    port = create(tx, network(tx, FOUR))
    free = FloatingIp(
        id="f", floating_network_id="x", floating_ip_address="::1", floating_port_id="y", **COMMON
    )
    used = replace(free, port_id=port.id, fixed_ip_address="10.0.0.2", router_id="r")
    resources.floating_ips.add(tx, [used])
    ports.delete(tx, [port])
    assert resources.floating_ips.get(tx, "f") == free.revised(tx.now)
