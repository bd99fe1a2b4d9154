"""The audit finds a booking, or a start, where a rule forbids it."""

import itertools

import pytest
from msgspec.structs import replace

from conductor import aggregates
from conductor.audit import placement_rules
from conductor.audit.report import audit
from hostler import conf
from hostler.ledger import aggregates as aggregate_rows
from hostler.ledger import hosts
from hostler.model.hosts import CpuInfo
from hostler.model.leases import LeaseKind, Terms
from hostler.model.needs import Hints, Needs
from hostler.model.servers import Spec
from hostler.model.specs import conditions
from tests.support import values
from tests.unit.conductor.audit.rows import (
    SIZE,
    TIMEOUT,
    add_booking,
    add_lease,
    add_server,
    add_waiting,
    audit_codes,
    cloud_for_audits,
    find_violations,
)
from tests.unit.conductor.audit.test_leases import AT_RISK

WINDOWS = replace(values.IMAGE, properties={"os_distro": "windows"})


@pytest.fixture
def cloud(make_cloud):
    return cloud_for_audits(make_cloud)


def spec(**fields):
    return Spec(**{"flavor": SIZE, "image": values.IMAGE} | fields)


def book(cloud, state="reserved", fault=None, **fields):
    """On host a."""
    terms = Terms(kind=LeaseKind.RESERVATION, start=1000, duration=1000)
    lease_id = add_lease(cloud, state, terms=terms, fault=fault)
    add_booking(cloud, lease_id, server_id := add_waiting(cloud, lease_id, spec=spec(**fields)))
    return lease_id, server_id


def label(cloud, metadata, host="a"):
    with cloud.ledger.transaction() as tx:
        made = aggregate_rows.add(tx, values.new_id(), {})
        made = aggregates.update(tx, made, made.name, metadata, "nova")
        aggregates.add_host(tx, made, host, "nova")
    return made


def report(cloud, **inventory):
    cloud.ledger.write(lambda tx: hosts.report(tx, {"a": ("agent", values.inventory(**inventory))}))


@pytest.mark.parametrize("state", ["reserved", "queued"])
def test_a_booked_host_that_leaves_its_zone(cloud, state):
    east = label(cloud, {"availability_zone": "east"})
    lease_id, server_id = book(cloud, state, availability_zone="east")
    assert audit_codes(cloud) == []
    cloud.ledger.write(lambda tx: aggregates.remove_host(tx, east, "a", "nova"))
    (found,) = find_violations(cloud)
    assert (found.code, found.lease, found.servers) == ("booking-forbidden", lease_id, [server_id])
    assert "booked on a, where it may not start: it is in the zone nova" in found.message


def test_a_reservation_that_is_at_risk_promises_nothing(cloud):
    book(cloud, fault=AT_RISK, availability_zone="east")
    assert audit_codes(cloud) == []


def test_a_server_that_started_outside_its_zone(cloud):
    add_server(cloud, spec=spec(availability_zone="nova"))
    label(cloud, {"instance_type": "other"})  # which binds no server that runs
    assert audit_codes(cloud) == []
    add_server(cloud, spec=spec(availability_zone="east"))
    assert audit_codes(cloud) == ["zone-broken"]


@pytest.mark.parametrize(
    ("asked", "key", "good", "bad", "words"),
    [
        ({}, "filter_tenant_id2", "x, project", "x", "other projects"),
        ({}, "instance_type", SIZE.name, "other", "other flavors"),
        ({"image": WINDOWS}, "os_distro", "windows", "debian", "another os_distro"),
        ({"needs": Needs(labels=(("ssd", ">= 2"),))}, "ssd", "1, 3", "1", "ssd=>= 2"),
        ({}, "trait:CUSTOM_GOLD", None, "required", "require the trait CUSTOM_GOLD"),
    ],
)
def test_an_aggregate_that_is_edited_under_a_booking(cloud, asked, key, good, bad, words):
    made = label(cloud, {key: good})
    book(cloud, **asked)
    assert audit_codes(cloud) == []
    cloud.ledger.write(lambda tx: aggregates.update(tx, made, made.name, {key: bad}, "nova"))
    (found,) = find_violations(cloud)
    assert (found.code, words in found.message) == ("booking-forbidden", True)


@pytest.mark.parametrize(
    ("asked", "good", "bad"),
    [
        ({"needs": Needs(traits=("CUSTOM_A",))}, {"traits": ("CUSTOM_A",)}, {}),
        ({"needs": Needs(forbidden_traits=("CUSTOM_A",))}, {}, {"traits": ("CUSTOM_A",)}),
        ({"networks": ("lan",), "hints": Hints(host="a")}, {}, {"networks": ("other",)}),
        ({"needs": Needs(architecture="i386")}, {}, {"architecture": "aarch64"}),
        (
            {"needs": Needs(hypervisor_type="kvm")},
            {"hypervisor_type": "QEMU"},
            {"hypervisor_type": "xen"},
        ),
        ({"needs": Needs(hypervisor_type="qemu")}, {}, {"hypervisor_type": "xen"}),
        ({"needs": Needs(hypervisor_version=">=7.2")}, {"hypervisor_version": 7002000}, {}),
        (
            {"needs": Needs(capabilities=(("cpu_info:features", "<in> avx"), ("vcpus_used", "9")))},
            {"cpu_info": CpuInfo(features=("avx", "sse"))},
            {"cpu_info": CpuInfo(features=("avx2",))},
        ),
    ],
)
def test_a_host_that_reports_something_else_under_a_booking(cloud, asked, good, bad):
    report(cloud, **good)
    book(cloud, **asked)
    assert audit_codes(cloud) == []
    report(cloud, **bad)
    assert audit_codes(cloud) == ["booking-forbidden"]


@pytest.mark.parametrize(
    "options",
    [
        {"scheduler": {"limit_tenants_to_placement_aggregate": True}},
        {"scheduler": {"placement_aggregate_required_for_tenants": True}},
        {"filter_scheduler": {"isolated_hosts": ["a"]}},
        {"filter_scheduler": {"isolated_hosts": ["b"], "isolated_images": [values.IMAGE.id]}},
    ],
)
def test_the_options_that_isolate(cloud, options):
    label(cloud, {"filter_tenant_id": "project"}, "b")
    book(cloud)
    assert audit_codes(cloud) == []
    found = audit(cloud.ledger, conf.defaults(**options), TIMEOUT).violations
    assert [each.code for each in found] == ["booking-forbidden"]


def test_the_audit_reads_conditions_as_the_scheduler_does():
    signs = [
        "=",
        "==",
        "!=",
        "<=",
        ">=",
        "s==",
        "s!=",
        "s<",
        "s<=",
        "s>",
        "s>=",
        "<in>",
        "<all-in>",
        "<or>",
    ]
    asked = [*(f"{sign} 2" for sign in signs), "2", "a b", "s= 2", "<or> a <or> 3", "<all-in> 1 2"]
    for value, condition in itertools.product(["1", "2", "2.0", "3", "12", "a b", "inf"], asked):
        assert placement_rules._meets(value, condition) == conditions.matches(value, condition)


@pytest.mark.parametrize(
    ("requirements", "forbidden"),
    [
        ('CLUSTER = "g*"', False),
        ("CLUSTER = cpu", True),
        ("CLUSTER != gpu", True),
        ("ABSENT != gpu", True),
        ("!(ABSENT = gpu)", False),
        ("SPEED > 1 & SPEED < 3 & ARCH = X86_64 & AVAILABILITY_ZONE = nova", False),
        ("SPEED != 2", True),
        ("RACK = r1 | TRAITS @> CUSTOM_A", True),
        ("RUNNING_VMS > 9 | CLUSTER = cpu", False),
        ("!(RUNNING_VMS < 9)", False),
        ("RUNNING_VMS < 9 & CLUSTER = cpu", True),
    ],
)
def test_requirements_are_judged_as_far_as_no_claim_changes_them(cloud, requirements, forbidden):
    label(cloud, {"cluster": "gpu", "speed": "2"})
    book(cloud, hints=Hints(requirements=requirements))
    assert audit_codes(cloud) == ["booking-forbidden"] * forbidden
