"""Finding hosts and services."""

from hostler.ledger import claims, hosts, servers
from hostler.ledger.hosts import processes
from hostler.model.allocations import Amounts, Claim
from hostler.model.hosts import Role
from tests.support import values


def add_hosts(tx, *names, **inventory):
    hosts.report(tx, {name: ("agent", values.inventory(**inventory)) for name in names})


def names(found):
    return [item.name for item in found]


def test_hosts_are_paged_in_the_order_in_which_they_joined(any_ledger):
    with any_ledger.transaction() as tx:
        add_hosts(tx, "c", "a", "b")
        first = hosts.page(tx, most=2)
        assert names(first) == ["c", "a"]
        assert names(hosts.page(tx, after=first[-1], most=2)) == ["b"]
        assert hosts.get(tx, first[1].id) == first[1]
        assert hosts.get(tx, first[1].uuid) == first[1]
        assert hosts.get(tx, "none") is None


def test_a_name_part_is_text_and_matches_in_any_case(any_ledger):
    with any_ledger.transaction() as tx:
        add_hosts(tx, "Rack_1", "rack-1")
        assert names(hosts.page(tx, name_part="RACK")) == ["Rack_1", "rack-1"]
        assert names(hosts.page(tx, name_part="k_")) == ["Rack_1"]
        assert hosts.page(tx, name_part="%") == []


def test_what_a_host_holds(any_ledger):
    building = values.server(host="a", name="building")
    idle = [
        values.server(host="a", project_id=owner, task=None, task_sent_at=None)
        for owner in ("project", "other")
    ]
    placed = [building, *idle]
    with any_ledger.transaction() as tx:
        add_hosts(tx, "a", "b")
        servers.add(tx, [*placed, values.server()])
        claims.add(tx, [Claim(server.id, "a", Amounts(1000, 512, 8)) for server in placed])
        assert hosts.residents(tx, ["a", "b"]) == {
            "a": [(server.id, server.name) for server in placed],
            "b": [],
        }
        assert hosts.workloads(tx) == {"a": 1}
        assert claims.by_project_on_host(tx, "a") == {
            "project": Amounts(2000, 1024, 16),
            "other": Amounts(1000, 512, 8),
        }


def test_an_agent_is_one_service_for_each_of_its_hosts(any_ledger):
    with any_ledger.transaction() as tx:
        add_hosts(tx, "a", "b", availability_zone="east")
        hosts.set_forced_down(tx, "b", True)
        processes.beat(tx, Role.AGENT, ["agent"])
        processes.beat(tx, Role.SCHEDULER, ["agent"])
        found = processes.services(tx, tx.now)
        assert [(s.role, s.name, s.up, s.availability_zone, s.last_seen) for s in found] == [
            (Role.SCHEDULER, "agent", True, None, tx.now),
            (Role.AGENT, "a", True, "east", tx.now),
            (Role.AGENT, "b", False, "east", tx.now),
        ]
        assert not processes.services(tx, tx.now + 1)[0].up
        assert processes.services(tx, tx.now, name="b") == found[2:]
        assert processes.services(tx, tx.now, uuid=found[0].uuid) == found[:1]
