import pytest
from msgspec.structs import replace

from hostler.ledger import schema
from hostler.model.leases import Eviction
from hostler.model.servers import Fault, State, Task
from hostler.model.topology import CellFit, Fit
from tests.support import values
from tests.support.manual import add_group
from tests.unit.conductor.audit.rows import (
    SIZE,
    TIMEOUT,
    add_booking,
    add_lease,
    add_reservation,
    add_running,
    add_server,
    add_suspended,
    add_waiting,
    audit_codes,
    cloud_for_audits,
    execute,
    find_violations,
    shrink_host,
)

NOW, LONG_AGO = TIMEOUT, -1
ADD = {"waiting": add_waiting, "running": add_running, "suspended": add_suspended}
AT_RISK = Fault(message="Its host failed.", at=0)


@pytest.fixture
def cloud(make_cloud):
    return cloud_for_audits(make_cloud)


def test_leases_in_every_state_are_clean(make_cloud, any_ledger):
    cloud = cloud_for_audits(make_cloud, any_ledger)
    add_waiting(cloud, add_lease(cloud, "pending"))
    add_waiting(cloud, add_lease(cloud, "queued", created_at=LONG_AGO))
    add_reservation(cloud, 1000, 2000)
    add_running(cloud, add_lease(cloud, "running", ends_at=NOW))
    vacating = add_lease(cloud, "vacating", count=2)
    add_suspended(cloud, vacating)
    add_running(cloud, vacating, task=Task.SUSPENDING)
    head = add_lease(cloud, "suspended")
    add_booking(cloud, head, add_suspended(cloud, head), amounts=replace(SIZE.amounts, disk_mb=0))
    add_waiting(cloud, add_lease(cloud, "cancelled", due_at=NOW))
    add_suspended(cloud, add_lease(cloud, "ended"), task=Task.DELETING)
    add_server(cloud, State.ERROR, host=None, lease_id=add_lease(cloud, "refused"))
    assert find_violations(cloud) == []


@pytest.mark.parametrize(
    ("state", "members", "codes"),
    [
        ("queued", "waiting running", ["lease-split"]),
        ("suspended", "suspended running", ["lease-split"]),
        ("running", "running suspended", ["lease-split"]),
        ("running", "running waiting", ["build-stranded"]),
        ("running", "running", ["lease-split"]),
        ("running", "running running running", ["lease-split"]),
        ("ended", "running", ["lease-split"]),
    ],
)
def test_a_lease_of_two_has_both_or_neither(cloud, state, members, codes):
    lease_id = add_lease(cloud, state, count=2)
    for kind in members.split():
        ADD[kind](cloud, lease_id)
    assert audit_codes(cloud) == codes


def test_a_suspended_server_claims_its_disk_and_its_guest_does_not_run(cloud):
    add_suspended(cloud, add_lease(cloud, "suspended"), power="running")
    assert audit_codes(cloud) == ["suspended-guest-runs"]
    execute(cloud, schema.guests.update().values(power="off"))
    assert audit_codes(cloud) == []
    whole = add_server(cloud, State.SUSPENDED, lease_id=add_lease(cloud, "suspended"))
    waking = add_suspended(cloud, add_lease(cloud, "running"), task=Task.WAKING)
    found = [
        each.servers for each in find_violations(cloud) if each.code.startswith("claim-differs")
    ]
    assert sorted(found) == sorted([[whole], [waking]])


def evicted(done_by, suspend=False):
    return {
        "eviction": Eviction(begin_at=900, done_by=done_by, suspend=suspend, requeue=not suspend)
    }


@pytest.mark.parametrize(
    ("scarce", "running", "fits"),
    [
        ("memory_mb", {}, False),
        ("cpu_milli", {"ends_at": 1001}, False),
        ("memory_mb", {"ends_at": 1000}, True),
        ("memory_mb", evicted(1001), False),
        ("memory_mb", evicted(1000, suspend=True), True),
        ("disk_mb", evicted(1000, suspend=True), False),
        ("disk_mb", evicted(1000), True),
    ],
)
def test_a_claim_must_have_ended_when_a_booking_needs_its_room(cloud, scarce, running, fits):
    add_running(cloud, add_lease(cloud, "running", **running))
    add_reservation(cloud, 1000, 2000)
    codes = shrink_host(cloud, **{scarce: getattr(SIZE.amounts, scarce)})
    assert codes() == ([] if fits else ["future-overcommitted"])


def test_bookings_may_follow_each_other_and_overlap_only_at_risk(cloud):
    codes = shrink_host(cloud, memory_mb=SIZE.memory_mb)
    add_reservation(cloud, 1000, 2000)
    add_reservation(cloud, 2000, 3000)
    add_reservation(cloud, 1500, 2500, fault=AT_RISK)
    assert codes() == []
    add_reservation(cloud, 2999, 4000)
    assert codes() == ["future-overcommitted"]
    assert find_violations(cloud)[0].message == (
        "In 2399 s, with what is booked: Claims on a add up to 2048 MiB of memory, "
        "and its capacity is 1024."
    )


def test_bookings_share_no_pin_and_keep_their_groups_policy(cloud):
    fit = Fit(cells=(CellFit(0, (0,), 1024, pins=((0, 1),)),), page_kib=4)
    group_id = add_group(cloud, "anti-affinity")
    add_server(cloud, group_id=group_id)
    add_reservation(cloud, 1000, 2000, fit=fit, group_id=group_id)
    add_reservation(cloud, 1500, 2500, fit=fit)
    found = {each.code: each.message for each in find_violations(cloud)}
    assert "CPU 1 of a is held 2 times" in found["future-overcommitted"]
    assert "claims and bookings number 2 on a" in found["anti-affinity-broken"]
    assert "books 1 NUMA cell" in found["claim-differs-from-flavor"]


def test_every_booking_has_a_waiting_server_and_every_reserved_server_a_booking(cloud):
    running, queued = add_lease(cloud, "running"), add_lease(cloud, "queued")
    add_booking(cloud, running, add_running(cloud, running))
    add_waiting(cloud, queued)
    add_booking(cloud, queued, values.new_id())
    add_booking(cloud, values.new_id(), values.new_id())
    add_waiting(cloud, add_lease(cloud, "reserved"))
    add_waiting(cloud, add_lease(cloud, "reserved", fault=AT_RISK))
    assert audit_codes(cloud) == ["booking-leaked"] * 3 + ["booking-missing"]


@pytest.mark.parametrize("late", [False, True])
def test_each_kind_of_lateness_is_named(cloud, late):
    then = LONG_AGO if late else 0
    add_waiting(cloud, add_lease(cloud, "pending", created_at=then))
    add_waiting(cloud, add_lease(cloud, "queued", due_at=then))
    add_reservation(cloud, then, 2000)
    add_reservation(cloud, then - 10, then, fault=AT_RISK)
    add_running(cloud, add_lease(cloud, "running", ends_at=then))
    eviction = Eviction(begin_at=then, done_by=then, suspend=True)
    add_running(cloud, add_lease(cloud, "running", eviction=eviction))
    add_running(cloud, add_lease(cloud, "vacating", eviction=eviction))
    add_running(cloud, add_lease(cloud, "ended", due_at=then))
    assert audit_codes(cloud) == ["lease-overdue"] * 8 * late
