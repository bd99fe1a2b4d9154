"""All that a server holds is charged once, and given back once."""

import pytest
from msgspec.structs import replace

from hostler.ledger import claims, holdings, hosts, quotas, schema, servers
from hostler.ledger.claims import bookings
from hostler.ledger.networking import ports
from hostler.model.allocations import Amounts, Claim
from hostler.model.guest_specs import Nic
from hostler.model.leases import Booking
from hostler.model.networking.networks import Network
from hostler.model.networking.ports import FixedIp, Port
from hostler.model.quotas import Usage
from tests.support import values

NIC = Nic(network_id="lan", mac="fa:16:3e:00:00:01", port_id="port", addresses=("192.0.2.9/24",))
MADE = {"project_id": "project", "created_at": 0.0, "updated_at": 0.0}


@pytest.fixture
def tx(any_ledger):
    with any_ledger.transaction() as tx:
        hosts.report(tx, dict.fromkeys("ab", ("agent", values.inventory())))
        yield tx


@pytest.fixture
def server(tx):
    server = values.server(host="a", lease_id="lease", nics=(NIC,))
    claim = Claim.of(server.id, "a", server.spec.allocation())
    servers.add(tx, [server])
    port = Port(
        **MADE,
        id=NIC.port_id,
        network_id="lan",
        mac_address=NIC.mac,
        fixed_ips=(FixedIp("subnet", "192.0.2.9"),),
        server_id=server.id,
        delete_with_server=True,
    )
    ports.add(tx, [port], {"lan": Network(**MADE, id="lan", mtu=1500)})
    holdings.charge(tx, [server])
    claims.add(tx, [claim])
    bookings.add(tx, [Booking("lease", 1.0, None, claim)])
    return server


def held(tx, server):
    return (
        quotas.user_usage(tx, *server.owner),
        hosts.get_many(tx, ["a"])["a"].used,
        [row.port_id for row in tx.execute(schema.networking.fixed_ips.select())],
        len(bookings.get_all(tx)),
    )


def test_a_release_gives_all_back_and_is_safe_to_repeat(tx, server):
    flavor = server.spec.flavor
    assert held(tx, server) == (Usage.of(flavor), flavor.amounts, ["port"], 1)
    for _ in range(2):
        holdings.release(tx, [server.id])
        assert held(tx, server) == (Usage(), Amounts(), [], 0)


def test_a_claim_on_another_host_waits_for_that_host(tx, server):
    stray = Claim.of(server.id, "b", server.spec.allocation())
    claims.add(tx, [stray])
    holdings.settle(tx, [(server, replace(server, host=None, holds_quota=False))])
    assert held(tx, server) == (Usage(), Amounts(), [], 0)
    assert claims.of_servers(tx, [server.id]) == [stray]


def test_a_quota_that_has_no_row_yet_gets_one(tx, server):
    tx.execute(schema.quota_usage.delete().filter_by(resource="ram"))
    quotas.add_usage(tx, {server.owner: Usage(instances=1, ram=7)})
    assert quotas.user_usage(tx, *server.owner) == Usage(2, server.spec.flavor.vcpus, 7, 1)


@pytest.mark.parametrize("cards_left", [1, 0])
def test_a_resize_in_place_keeps_what_a_filter_allocated(tx, server, cards_left):
    card = (("CUSTOM_CARD", 1),)
    resized = Claim(server.id, "a", Amounts(1000, 1, 1), resources=card)
    hosts.report(tx, {"a": ("agent", values.inventory(resources=card))})
    claims.exchange(tx, [replace(resized, amounts=server.spec.flavor.amounts)])
    hosts.report(tx, {"a": ("agent", values.inventory(resources=card[:cards_left]))})
    claims.shrink(tx, [resized])
    host = hosts.get_many(tx, ["a"])["a"]
    assert claims.of_servers(tx, [server.id]) == [resized]
    assert (host.used, host.held.resources) == (resized.amounts, dict(card))
