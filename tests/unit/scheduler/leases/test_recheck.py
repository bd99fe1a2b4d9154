"""A booking is judged again when what a rule reads changes, and at its start."""

import pytest

from hostler.conf import defaults
from hostler.ledger import hosts, server_groups
from hostler.model.aggregates import ZONE
from hostler.model.leases import LeaseState
from hostler.model.needs import Hints
from hostler.model.server_groups import Scope
from scheduler.leases import reservations
from tests.support import values
from tests.unit.scheduler import build

_USUAL = {"availability_zone": "east", "traits": ("CUSTOM_FAST",), "networks": ("net",)}
_SIZE = values.flavor(vcpus=2, extra_specs={"trait:CUSTOM_FAST": "required"})
_SPEC = build.spec(_SIZE, "east", networks=("net",))


def label(site, name, **labels):
    with site.ledger.transaction() as tx:
        hosts.set_labels(tx, [(hosts.get_many(tx, [name])[name], labels)])


def report(**inventory):
    return lambda site, name: site.add_hosts(name, **_USUAL | inventory)


EDITS = {
    "zone": lambda site, name: label(site, name, **{ZONE: ("west",)}),
    "project": lambda site, name: label(site, name, filter_tenant_id=("another",)),
    "flavor": lambda site, name: label(site, name, instance_type=("another",)),
    "kept trait": lambda site, name: label(site, name, **{"trait:CUSTOM_X": ("required",)}),
    "limit": lambda site, name: label(site, name, max_instances_per_host=("0",)),
    "trait": report(traits=()),
    "network": report(networks=()),
    "fewer CPUs than the guest sees": report(vcpus=1, cpu_allocation_ratio=8.0),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_a_reservation_leaves_a_host_that_a_rule_forbids_or_is_at_risk(site, office, edit):
    site.add_hosts("a", "b", **_USUAL)
    lease = office.submit(100, 60, size=_SIZE, spec=_SPEC)
    edit(site, "a")
    office.serve()
    assert (office.booked(lease), office.get(lease).at_risk) == ([("b", 100)], False)
    edit(site, "b")
    office.serve()
    assert "A placement rule forbids" in office.get(lease).fault.message
    office.serve(at=100)
    assert office.servers(lease)[0].host is None
    site.add_hosts("c", **_USUAL)
    office.serve()
    assert office.servers(lease)[0].host == "c"


def test_a_start_is_judged_even_if_no_review_came_before_it(site, office, monkeypatch):
    site.add_hosts("a", "b", **_USUAL)
    lease = office.submit(100, 60, size=_SIZE, spec=_SPEC)
    EDITS["zone"](site, "a")
    monkeypatch.setattr(reservations, "review", lambda at: True)
    office.serve(at=100)
    assert office.servers(lease)[0].host == "b"


def test_the_heads_slot_is_judged_too(site, office):
    site.add_hosts("a", "b", vcpus=2, **_USUAL)
    office.submit(duration=100, count=2, size=_SIZE)
    head = office.submit("queue", 60, size=_SIZE, spec=_SPEC)
    EDITS["zone"](site, "a")
    office.serve()
    assert office.booked(head) == [("b", 100)]


def test_a_label_on_another_host_can_move_a_reservation(site, office):
    site.add_hosts("a", "b")
    conf = defaults(scheduler={"limit_tenants_to_placement_aggregate": True})
    office.placer = build.placer(site.ledger, conf)
    lease = office.submit(100, 60)
    label(site, "b", filter_tenant_id=("project",))
    office.serve()
    assert office.booked(lease) == [("b", 100)]


def test_a_group_holds_when_a_host_changes_its_rack(site, office):
    for number, name in enumerate("abc", 1):
        site.add_hosts(name, rack=f"r{number}")
    group = values.group("anti-affinity", scope=Scope.RACK)
    site.ledger.write(lambda tx: server_groups.add(tx, group))
    lease = office.submit(100, 60, count=2, group_id=group.id)
    site.add_hosts("b", rack="r1")
    office.serve()
    assert [host for host, _ in office.booked(lease)] == ["a", "c"]


def test_a_boot_that_breaks_a_requirement_moves_the_reservation(site, office):
    site.add_hosts("a", vcpus=64, memory_mb=65_536)
    site.add_hosts("b")
    lease = office.submit(100, 60, spec=build.spec(hints=Hints(requirements="RUNNING_VMS = 0")))
    assert (office.booked(lease), site.boot(office.placer)[0].host) == ([("a", 100)], "a")
    office.serve()
    assert (office.booked(lease), office.get(lease).state) == ([("b", 100)], LeaseState.RESERVED)


def test_a_booked_server_counts_against_a_hosts_limit_while_it_is_booked(site, office):
    site.add_hosts("a")
    label(site, "a", max_instances_per_host=("1",))
    first, overlapping, later = (office.submit(start, 60) for start in (100, 130, 160))
    assert [each.state for each in (first, overlapping, later)] == [
        "reserved",
        "refused",
        "reserved",
    ]
    assert site.boot(office.placer)[0].host is None
    office.serve(at=100)
    assert office.get(first).state is LeaseState.RUNNING
    assert not office.get(later).at_risk
