"""A page costs the same however many rows are stored. The cost is counted in SQLite's steps."""

from functools import partial

import sqlalchemy as sa

from hostler.ledger.networking import port_search, resources
from hostler.ledger.networking.ports import add as add_ports
from hostler.model.ids import time_ordered_id
from hostler.model.networking.networks import Network
from hostler.model.networking.ports import Port
from tests.support.api import OTHER_PROJECT, PROJECT
from tests.support.costs import steps_of
from tests.unit.conductor.api.network.addressing import V2, new_network

FEW, MANY = 100, 3000


def add_rows(tx, numbers, homes):
    """For each number, a stranger's network, and a port for each of the `homes`."""

    def stamp(project_id, number, place):
        id_ = time_ordered_id(tx.now + number, place)
        return {"id": id_, "project_id": project_id, "created_at": 0, "updated_at": 0}

    resources.networks.add(tx, [Network(**stamp(OTHER_PROJECT, n, 0), mtu=1442) for n in numbers])
    ports = [
        Port(
            **stamp(project_id, number, place),
            network_id=network["id"],
            mac_address=f"{number}-{place}",
            device_id=f"device-{number}",
        )
        for number in numbers
        for place, (project_id, network) in enumerate(homes)
    ]
    resources.ports.add(tx, ports)
    return ports


def test_a_page_costs_the_same_however_many_rows_there_are(api):
    own, other = new_network(api.member), new_network(api.member)
    shared = new_network(api.admin, shared=True)
    # Each is a port's project and its network.
    homes = [(PROJECT, own), (PROJECT, other), (PROJECT, shared), (OTHER_PROJECT, shared)]
    port = api.ledger.write(lambda tx: add_rows(tx, range(FEW), homes))[FEW]
    queries = [
        *("networks?", "networks?shared=true", "networks?router:external=true", "subnets?"),
        *("ports?", "ports?sort_key=id&sort_dir=desc", f"ports?marker={port.id}"),
        *(f"ports?network_id={network['id']}" for network in (own, shared)),
        *(f"ports?{field}={getattr(port, field)}" for field in ("id", "device_id", "mac_address")),
        f"ports?project_id={PROJECT}",
        f"ports?project_id={PROJECT}&device_id={port.device_id}",
    ]
    steps = []
    sa.event.listen(
        api.ledger.database.engine,
        "checkout",
        lambda connection, *_: connection.set_progress_handler(lambda: steps.append(None), 1),
    )

    def cost(caller, query):
        steps.clear()
        getattr(api, caller).get(f"{V2}/{query}&limit=20", expect=200)
        return len(steps)

    few = {(c, query): cost(c, query) for c in ("member", "admin") for query in queries}
    api.ledger.write(lambda tx: add_rows(tx, range(FEW, MANY), homes))
    assert all(few.values())
    assert {key: (few[key], cost(*key)) for key in few if cost(*key) > 1.2 * few[key]} == {}


def test_a_search_among_a_projects_many_ports_costs_the_same(api, monkeypatch):
    monkeypatch.setattr(port_search, "_MOST_READ_FIRST", FEW // 2)
    network = new_network(api.admin, shared=True)
    group = api.member.get(f"{V2}/security-groups").json["security_groups"][0]["id"]

    def add(tx, numbers):
        new = [
            Port(
                id=time_ordered_id(tx.now + number, 0),
                project_id=PROJECT,
                name=f"port-{number}" * (number % 2),
                network_id=network["id"],
                mac_address=str(number),
                security_group_ids=(group,) if number else ("small",),
                created_at=0,
                updated_at=0,
            )
            for number in numbers
        ]
        add_ports(tx, new, resources.networks.get_many(tx, [network["id"]]))

    api.ledger.write(partial(add, numbers=range(FEW)))
    found = {
        (api.member, "name=port-7"): 1,
        (api.admin, "name=port-7"): 1,
        (api.member, "name="): 20,
        (api.admin, "device_id="): 20,
        (api.member, f"security_groups={group}"): 20,
        (api.admin, f"security_groups={group}"): 20,
        (api.admin, "security_groups=small"): 1,
        (api.member, "security_groups=small"): 1,
        (api.stranger, f"network_id={network['id']}"): 0,
    }

    def cost(caller, query):
        with steps_of(api.ledger) as steps:
            page = caller.get(f"{V2}/ports?{query}&limit=20", expect=200).json["ports"]
        assert len(page) == found[caller, query]
        return len(steps)

    few = {key: cost(*key) for key in found}
    api.ledger.write(partial(add, numbers=range(FEW, MANY)))
    assert [key[1] for key in few if cost(*key) > 1.2 * few[key]] == []
