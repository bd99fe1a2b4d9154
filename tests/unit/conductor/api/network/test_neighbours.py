"""What one project's requests may cost another."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from conductor.networking import common
from hostler.ledger.networking import networks
from hostler.runtime.fair_semaphore import FairSemaphore
from tests.support.costs import steps_of
from tests.support.waiting import until
from tests.unit.conductor.api.network.addressing import (
    SLAAC,
    V2,
    add_port,
    add_subnet,
    body_of,
    delete,
    new_network,
    new_port,
)
from tests.unit.conductor.api.network.routing import error, new_group


def add_ports(client, network, count, **fields):
    return client.post(f"{V2}/ports", {"ports": [{"network_id": network["id"], **fields}] * count})


def test_ports_without_servers_cannot_use_up_a_shared_network(any_api):
    api, network = any_api, new_network(any_api.admin, "10.0.0.0/24", shared=True)
    assert error(add_ports(api.member, network, 253)) == (409, "OverQuota")
    first, second, *_ = body_of(add_ports(api.member, network, 50))
    assert "max_unattached_ports" in add_port(api.member, network).message
    api.member.boot(networks=[{"uuid": network["id"]}])
    api.member.boot(networks=[{"port": first["id"]}])
    delete(api.member, "port", second)
    assert [add_port(api.member, network).status for _ in range(3)] == [201, 201, 409]
    assert add_port(api.stranger, network).status == 201
    assert add_ports(api.admin, network, 51, project_id=api.member.project_id).status == 201
    assert add_ports(api.member, new_network(api.member), 51).status == 201


def test_only_the_owner_gives_a_port_several_addresses_of_one_subnet(api):
    network = new_network(api.admin, "10.0.0.0/24", "10.0.1.0/24", shared=True)
    one_of_each = [{"subnet_id": subnet["id"]} for subnet in network["subnets"]]
    assert add_port(api.member, network, fixed_ips=one_of_each).status == 201
    assert add_port(api.member, network, fixed_ips=one_of_each * 2).status == 403
    assert add_port(api.admin, network, fixed_ips=one_of_each * 2).status == 201


@pytest.fixture
def heavy(api):
    """The fields of a port with as many groups and address pairs as it may have."""
    return {
        "security_groups": [new_group(api.member)["id"] for _ in range(32)],
        "allowed_address_pairs": [{"ip_address": f"10.9.0.{n}"} for n in range(32)],
    }


def test_a_bulk_create_is_bounded_in_its_groups_and_pairs(api, heavy):
    network = new_network(api.member)
    assert "4000 allowed_address_pairs" in add_ports(api.member, network, 20, **heavy).message
    assert add_ports(api.member, network, 2, **heavy).status == 201


def test_a_slaac_subnet_writes_none_of_its_ports_groups_and_pairs(api, heavy):
    network, statements = new_network(api.member), []
    new_port(api.member, network, **heavy)

    def note(connection, cursor, statement, *_):
        statements.append(statement)

    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    try:
        assert add_subnet(api.member, network, "fd00::/64", **SLAAC).status == 201
    finally:
        sa.event.remove(sa.Engine, "before_cursor_execute", note)
    assert any("fixed_ips" in each for each in statements)
    assert not [s for s in statements if "group_address_pairs" in s or "port_security_groups" in s]


def test_bulk_creates_go_one_at_a_time_and_a_single_one_passes_them(api, monkeypatch):
    network, release, begun, waiting = new_network(api.member), threading.Event(), [], []
    transaction, take = common.transaction, FairSemaphore.take

    def held_up(context):
        if "ports" in context.body:
            begun.append(context)
            assert release.wait(30)
        return transaction(context)

    def noted(shares, owner, cost=1):
        waiting.append(lambda: shares.waiting(owner))
        return take(shares, owner, cost)

    monkeypatch.setattr(common, "transaction", held_up)
    monkeypatch.setattr(FairSemaphore, "take", noted)
    with ThreadPoolExecutor(2) as pool:
        try:
            bulks = [pool.submit(add_ports, api.member, network, 6) for _ in range(2)]
            until(lambda: len(begun) + any(each() for each in waiting[:]) == 2, "both to arrive")
            new_port(api.member, network)
            assert len(begun) == 1
        finally:
            release.set()
    assert [each.result().status for each in bulks] == [201, 201]


def test_the_limit_of_unattached_ports_reads_neither_servers_ports_nor_other_projects(api):
    network = new_network(api.admin, "10.0.0.0/16", shared=True)

    def cost():
        with steps_of(api.ledger) as steps:
            api.cloud.read(networks.count_unattached, network["id"], api.member.project_id)
        return len(steps)

    cost()  # which reads the schema
    before = cost()
    api.member.boot(networks=[{"uuid": network["id"]}], min_count=100)
    body_of(add_ports(api.admin, network, 100))
    assert cost() < before + 50
