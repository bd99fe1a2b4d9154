"""A member's project may book half of the fleet."""

import pytest
from msgspec.structs import replace

from hostler.ledger import hosts, images
from hostler.model.images import ImageStatus
from hostler.model.leases import LeaseState
from tests.support import values
from tests.unit.scheduler import build
from tests.unit.scheduler.leases.steps import (
    bookings_of,
    end_lease,
    get_lease,
    serve_leases,
    submit_lease,
)
from tests.unit.scheduler.steps import add_hosts, boot_servers

WHOLE = values.flavor(vcpus=8)


@pytest.fixture
def submit(cloud):
    """As a member, for a minute."""

    def submit(start=1000, count=1, size=WHOLE, **fields):
        fields = {"spec": build.spec(size)} | fields
        return submit_lease(cloud, start, 60, count, size, limited=True, **fields)

    return submit


@pytest.fixture
def reserve(cloud, submit):
    """Gives the refusal, if there is one."""

    def reserve(*arguments, **fields):
        lease = submit(*arguments, **fields)
        if lease.state is LeaseState.RESERVED:
            return None
        assert (lease.state, bookings_of(cloud, lease)) == (LeaseState.REFUSED, [])
        return lease.fault.message

    return reserve


def test_a_project_books_half_and_leaves_the_rest_for_boots(cloud, reserve):
    add_hosts(cloud, *"abcd")
    assert "would have booked 32 vCPUs, and one project may book 16 (" in reserve(count=4)
    assert reserve(count=2) is None
    assert "max_project_fraction" in reserve(size=values.flavor())
    assert reserve(project_id="other") is None
    assert boot_servers(cloud, cloud.placer, size=WHOLE)[0].host


def test_an_admin_may_book_it_all(cloud):
    add_hosts(cloud, *"abcd")
    assert submit_lease(cloud, 1000, 60, 4, WHOLE).state is LeaseState.RESERVED


def test_one_host_can_always_be_booked(cloud, reserve):
    add_hosts(cloud, "a")
    assert [reserve(start) for start in (1000, 1060)] == [None, None]


def test_reservations_in_turn_are_kept_to_the_same_hosts(cloud, reserve):
    add_hosts(cloud, "a", "b")
    assert reserve() is None
    add_hosts(cloud, "roomier", memory_mb=65_536)  # which the weights would choose
    assert [reserve(start) for start in range(2000, 9000, 1000)] == [None] * 7
    assert [server.host is not None for server in boot_servers(cloud, cloud.placer, 2, WHOLE)] == [
        True
    ] * 2


def test_reservations_in_turn_that_need_other_hosts_add_up(cloud, reserve):
    for zone in "abcd":
        add_hosts(cloud, zone, availability_zone=zone)
    answers = [
        reserve(start, spec=replace(build.spec(WHOLE), availability_zone=zone))
        for start, zone in zip(range(1000, 5000, 1000), "abcd", strict=True)
    ]
    assert ["booked 24 vCPUs" in (answer or "") for answer in answers] == [False, False, True, True]


def test_a_host_counts_by_its_fullest_resource(cloud, reserve):
    add_hosts(cloud, *"abcdef")
    assert reserve(count=2) is None
    tall = values.flavor(memory_mb=16_384)
    assert "4 hosts' worth of room, and one project may book 3" in reserve(count=2, size=tall)


def test_a_scarce_resource_has_a_half_of_its_own(cloud, reserve):
    add_hosts(cloud, *"abcdefgh")
    add_hosts(cloud, "x", "y", resources=(("CUSTOM_GPU", 2),))
    gpu = values.flavor(extra_specs={"resources:CUSTOM_GPU": "1"})
    assert "3 CUSTOM_GPU, and one project may book 2" in reserve(count=3, size=gpu)
    assert reserve(count=2, size=gpu) is None


def test_pinned_cpus_have_a_half_of_their_own(cloud, reserve):
    add_hosts(cloud, *"abcdefgh")
    cells = values.inventory(vcpus=4).spelt_out().cells
    add_hosts(cloud, "x", "y", vcpus=4, cells=cells, cpu_dedicated_set=(0, 1, 2, 3))
    pinned = values.flavor(vcpus=2, extra_specs={"hw:cpu_policy": "dedicated"})
    assert "6 dedicated CPUs, and one project may book 4" in reserve(count=3, size=pinned)


@pytest.mark.parametrize(
    ("days", "count", "booked"), [(0.9, 4, 4), (1.1, 4, 0), (8, 2, 2), (36_000, 2, 0)]
)
def test_a_distant_slot_in_the_queue_has_the_same_limits(cloud, submit, days, count, booked):
    add_hosts(cloud, *"abcd")
    submit_lease(cloud, duration=days * 86_400, count=4)  # a little of each host
    head = submit("queue", count)
    assert (head.state, len(bookings_of(cloud, head))) == (LeaseState.QUEUED, booked)


def test_hosts_that_take_no_server_are_not_of_the_fleet(cloud, reserve):
    add_hosts(cloud, *"abcd")
    for name in "cd":
        cloud.ledger.write(lambda tx, name=name: hosts.set_disabled(tx, name, True, None))
    assert "may book 8" in reserve(count=2)


def test_a_distant_slot_counts_against_the_projects_reservations(cloud, submit, reserve):
    add_hosts(cloud, *"abcd")
    submit_lease(cloud, duration=8 * 86_400, count=4)
    assert len(bookings_of(cloud, submit("queue", 2))) == 2
    assert "max_project_fraction" in reserve(8 * 86_400)


def test_a_reservation_that_was_blocked_is_booked_again_only_within_the_limit(
    cloud, submit, reserve
):
    def set_status(status):
        cloud.ledger.write(lambda tx: images.save(tx, replace(values.IMAGE, status=status)))
        serve_leases(cloud)

    add_hosts(cloud, *"abcd")
    cloud.ledger.write(lambda tx: images.add(tx, values.IMAGE))
    first = submit(count=2)
    set_status(ImageStatus.DEACTIVATED)
    other = replace(build.spec(WHOLE), image=replace(values.IMAGE, id="other"))
    second = submit(count=2, spec=other)
    set_status(ImageStatus.ACTIVE)
    assert (bookings_of(cloud, first), len(bookings_of(cloud, second))) == ([], 2)
    assert "max_project_fraction" in get_lease(cloud, first).fault.message
    end_lease(cloud, second)
    assert (len(bookings_of(cloud, first)), get_lease(cloud, first).at_risk) == (2, False)
