"""With a backlog, nothing that grants access may overtake a change that took some away."""

import pytest

from conductor.ovn import sync
from conductor.ovn.mapping.values import group_name
from conductor.ovn.northbound import Northbound
from hostler.model.networking.ports import AddressPair, FixedIp
from tests.integration.ovn.northbound import listed, port_names, rule_ids, table
from tests.support.ovn.rows import Rows


@pytest.fixture
def ever(monkeypatch):
    """Whether a condition holds after any transaction of a writer's run."""
    monkeypatch.setattr(sync, "BATCH", 2)

    def run(writer, condition):
        seen, write = [], Northbound.write

        def looking(self, wanted):
            write(self, wanted)
            if wanted:
                seen.append(condition())

        with monkeypatch.context() as patch:
            patch.setattr(Northbound, "write", looking)
            writer.run()
        assert seen
        return any(seen)

    return run


def size_of(central, group):
    sizes = {
        r["name"]: len(listed(r["ports"])) for r in table(central, "port_group", "name", "ports")
    }
    return sizes[group_name(group.id)]


def test_a_waiting_port_does_not_meet_a_rule_that_was_deleted(rows, writer, central, ever):
    subnet, group = rows.subnet(), rows.group()
    rule = rows.rule(group)
    writer.run()
    ports = rows.ports(subnet, range(10, 16))
    write_batch = writer._sync.write_batch

    def meanwhile():
        writer._sync.write_batch = write_batch
        rows.delete(rule)
        for port in ports:
            rows.change(port, security_group_ids=(group.id,))
        write_batch()

    writer._sync.write_batch = meanwhile
    assert not ever(writer, lambda: rule_ids(central) and size_of(central, group))


def test_a_new_rule_does_not_meet_a_port_that_has_left_its_group(rows, writer, central, ever):
    group = rows.group()
    ports = rows.ports(rows.subnet(), range(10, 16), [group])
    writer.run()
    for port in ports:
        rows.change(port, security_group_ids=())
    rows.rule(group)
    assert not ever(writer, lambda: rule_ids(central) and size_of(central, group))


@pytest.mark.parametrize("deleted", [True, False])
def test_another_project_gets_an_address_only_once_it_is_free(rows, writer, central, ever, deleted):
    """Or it would count as a member of the groups of the port that had the address."""
    subnet = rows.subnet()
    ports = rows.ports(subnet, range(10, 16), [rows.group()])
    writer.run()
    for place, port in enumerate(ports, 20):
        moved = (FixedIp(subnet.id, f"10.0.0.{place}"),)
        rows.delete(port) if deleted else rows.change(port, fixed_ips=moved)
    Rows(rows.ledger, "other").ports(subnet, range(15, 9, -1))

    def is_given_twice():
        found = [
            r["addresses"].split()[1] for r in table(central, "logical_switch_port", "addresses")
        ]
        return len(set(found)) < len(found)

    assert not ever(writer, is_given_twice)


def test_a_new_writer_first_takes_back_address_pairs(rows, make_writer, central, ever):
    subnet, pairs = rows.subnet(), (AddressPair("10.0.0.9", "fa:00:00:00:00:01"),)
    groups = [rows.group() for _ in range(5)]
    gone = rows.port(subnet, 10, groups, allowed_address_pairs=pairs)
    (first := make_writer()).run()
    first.close()
    rows.delete(gone)
    new = Rows(rows.ledger, "other").port(subnet, 9)

    def is_still_a_member():
        return new.id in port_names(central) and "10.0.0.9" in central.nbctl("list", "address_set")

    assert not ever(make_writer(), is_still_a_member)


def test_a_flood_of_new_hosts_for_ports_still_takes_turns(rows, writer, central, ever, monkeypatch):
    monkeypatch.setattr("hostler.ledger.networking.ovn.chassis_of", lambda *_: {"a": "chassis-a"})
    others = Rows(rows.ledger, "other")
    ports, group = rows.ports(rows.subnet(), range(10, 16)), others.group()
    writer.run()
    for port in ports:
        rows.change(port, host="a")
    others.rule(group)

    def bound():
        return central.nbctl("list", "logical_switch_port").count("chassis-a")

    assert ever(writer, lambda: rule_ids(central) and bound() < len(ports))
