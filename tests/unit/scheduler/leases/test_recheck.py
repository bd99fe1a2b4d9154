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
from tests.unit.scheduler.leases.steps import (
    bookings_of,
    get_lease,
    serve_leases,
    servers_of,
    submit_lease,
)
from tests.unit.scheduler.steps import add_hosts, boot_servers

_USUAL = {"availability_zone": "east", "traits": ("CUSTOM_FAST",), "networks": ("net",)}
_SIZE = values.flavor(vcpus=2, extra_specs={"trait:CUSTOM_FAST": "required"})
_SPEC = build.spec(_SIZE, "east", networks=("net",))


def label(cloud, name, **labels):
    with cloud.ledger.transaction() as tx:
        hosts.set_labels(tx, [(hosts.get_many(tx, [name])[name], labels)])


def report(**inventory):
    return lambda cloud, name: add_hosts(cloud, name, **_USUAL | inventory)


EDITS = {
    "zone": lambda cloud, name: label(cloud, name, **{ZONE: ("west",)}),
    "project": lambda cloud, name: label(cloud, name, filter_tenant_id=("another",)),
    "flavor": lambda cloud, name: label(cloud, name, instance_type=("another",)),
    "kept trait": lambda cloud, name: label(cloud, name, **{"trait:CUSTOM_X": ("required",)}),
    "limit": lambda cloud, name: label(cloud, name, max_instances_per_host=("0",)),
    "trait": report(traits=()),
    "network": report(networks=()),
    "fewer CPUs than the guest sees": report(vcpus=1, cpu_allocation_ratio=8.0),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_a_reservation_leaves_a_host_that_a_rule_forbids_or_is_at_risk(cloud, edit):
    add_hosts(cloud, "a", "b", **_USUAL)
    lease = submit_lease(cloud, 100, 60, size=_SIZE, spec=_SPEC)
    edit(cloud, "a")
    serve_leases(cloud)
    assert (bookings_of(cloud, lease), get_lease(cloud, lease).at_risk) == ([("b", 100)], False)
    edit(cloud, "b")
    serve_leases(cloud)
    assert "A placement rule forbids" in get_lease(cloud, lease).fault.message
    serve_leases(cloud, at=100)
    assert servers_of(cloud, lease)[0].host is None
    add_hosts(cloud, "c", **_USUAL)
    serve_leases(cloud)
    assert servers_of(cloud, lease)[0].host == "c"


def test_a_start_is_judged_even_if_no_review_came_before_it(cloud, monkeypatch):
    add_hosts(cloud, "a", "b", **_USUAL)
    lease = submit_lease(cloud, 100, 60, size=_SIZE, spec=_SPEC)
    EDITS["zone"](cloud, "a")
    monkeypatch.setattr(reservations, "review", lambda at: True)
    serve_leases(cloud, at=100)
    assert servers_of(cloud, lease)[0].host == "b"


def test_the_heads_slot_is_judged_too(cloud):
    add_hosts(cloud, "a", "b", vcpus=2, **_USUAL)
    submit_lease(cloud, duration=100, count=2, size=_SIZE)
    head = submit_lease(cloud, "queue", 60, size=_SIZE, spec=_SPEC)
    EDITS["zone"](cloud, "a")
    serve_leases(cloud)
    assert bookings_of(cloud, head) == [("b", 100)]


def test_a_label_on_another_host_can_move_a_reservation(cloud):
    add_hosts(cloud, "a", "b")
    conf = defaults(scheduler={"limit_tenants_to_placement_aggregate": True})
    cloud.placer = build.placer(cloud.ledger, conf)
    lease = submit_lease(cloud, 100, 60)
    label(cloud, "b", filter_tenant_id=("project",))
    serve_leases(cloud)
    assert bookings_of(cloud, lease) == [("b", 100)]


def test_a_group_holds_when_a_host_changes_its_rack(cloud):
    for number, name in enumerate("abc", 1):
        add_hosts(cloud, name, rack=f"r{number}")
    group = values.group("anti-affinity", scope=Scope.RACK)
    cloud.ledger.write(lambda tx: server_groups.add(tx, group))
    lease = submit_lease(cloud, 100, 60, count=2, group_id=group.id)
    add_hosts(cloud, "b", rack="r1")
    serve_leases(cloud)
    assert [host for host, _ in bookings_of(cloud, lease)] == ["a", "c"]


def test_a_boot_that_breaks_a_requirement_moves_the_reservation(cloud):
    add_hosts(cloud, "a", vcpus=64, memory_mb=65_536)
    add_hosts(cloud, "b")
    lease = submit_lease(
        cloud, 100, 60, spec=build.spec(hints=Hints(requirements="RUNNING_VMS = 0"))
    )
    assert (bookings_of(cloud, lease), boot_servers(cloud, cloud.placer)[0].host) == (
        [("a", 100)],
        "a",
    )
    serve_leases(cloud)
    assert (bookings_of(cloud, lease), get_lease(cloud, lease).state) == (
        [("b", 100)],
        LeaseState.RESERVED,
    )


def test_a_booked_server_counts_against_a_hosts_limit_while_it_is_booked(cloud):
    add_hosts(cloud, "a")
    label(cloud, "a", max_instances_per_host=("1",))
    first, overlapping, later = (submit_lease(cloud, start, 60) for start in (100, 130, 160))
    assert [each.state for each in (first, overlapping, later)] == [
        "reserved",
        "refused",
        "reserved",
    ]
    assert boot_servers(cloud, cloud.placer)[0].host is None
    serve_leases(cloud, at=100)
    assert get_lease(cloud, first).state is LeaseState.RUNNING
    assert not get_lease(cloud, later).at_risk
