"""Leases whose image or project is withdrawn while they wait."""

import pytest
from msgspec.structs import replace

from hostler.ledger import claims, identity, images, leases
from hostler.ledger.servers.states import save_states
from hostler.model.allocations import Amounts, Claim
from hostler.model.identity import Project
from hostler.model.images import ImageStatus
from hostler.model.leases import LeaseState
from hostler.model.servers import Spec, State, Task
from tests.support import values
from tests.unit.scheduler import build
from tests.unit.scheduler.leases.steps import (
    bookings_of,
    end_lease,
    get_lease,
    serve_leases,
    servers_of,
    submit_lease,
)
from tests.unit.scheduler.steps import add_hosts, claims_by_host, hosts_of

PROJECT = Project(id="project", name="project")
# A lease that nothing blocks.
FREE = {
    "project_id": "other",
    "spec": Spec(flavor=values.flavor(), image=replace(values.IMAGE, id="other")),
}


def edit_image(cloud, **changes):
    cloud.ledger.write(lambda tx: images.save(tx, replace(values.IMAGE, **changes)))


def edit_project(cloud, **changes):
    cloud.ledger.write(lambda tx: identity.save_project(tx, replace(PROJECT, **changes)))


@pytest.fixture(autouse=True)
def _rows(cloud):
    add_hosts(cloud, "a", vcpus=1)
    with cloud.ledger.transaction() as tx:
        images.add(tx, values.IMAGE)
        identity.add_project(tx, PROJECT)


@pytest.fixture(
    params=[
        (edit_image, {"status": ImageStatus.DEACTIVATED}, "is deactivated"),
        (edit_image, {"public": False, "project_id": "other"}, "no longer open to its project"),
        (edit_project, {"enabled": False}, "its project is disabled"),
    ],
    ids=["deactivated", "private", "disabled"],
)
def block(request, cloud):
    """`block()` gives the words for its cause, and `block(False)` lifts it."""
    edit, changes, words = request.param

    def block(blocked=True):
        edit(cloud, **(changes if blocked else {}))
        serve_leases(cloud)
        return words

    return block


def test_a_blocked_reservation_is_at_risk_and_fails_at_its_end(cloud, block):
    lease = submit_lease(cloud, 100, 60)
    words = block()
    assert get_lease(cloud, lease).at_risk
    assert words in get_lease(cloud, lease).fault.message
    assert bookings_of(cloud, lease) == []

    cloud.placer = build.placer(cloud.ledger)  # one that saw no change knows it too
    serve_leases(cloud, at=100)
    assert (get_lease(cloud, lease).state, get_lease(cloud, lease).due_at) == (
        LeaseState.RESERVED,
        160,
    )
    serve_leases(cloud, at=160)
    assert get_lease(cloud, lease).state is LeaseState.FAILED
    assert words in servers_of(cloud, lease)[0].fault.message
    assert claims_by_host(cloud) == {"a": 0}


@pytest.mark.parametrize(("at", "state"), [(50, LeaseState.RESERVED), (120, LeaseState.RUNNING)])
def test_a_reservation_has_its_room_again_once_the_block_is_lifted(cloud, block, at, state):
    lease = submit_lease(cloud, 100, 60)
    block()
    serve_leases(cloud, at=at)
    block(False)
    assert (get_lease(cloud, lease).state, get_lease(cloud, lease).fault) == (state, None)
    serve_leases(cloud, at=120)
    assert (get_lease(cloud, lease).state, get_lease(cloud, lease).ends_at) == (
        LeaseState.RUNNING,
        160,
    )


def test_a_blocked_reservation_preempts_nothing(cloud, block):
    victim = submit_lease(cloud, preemptible=True, **FREE)
    submit_lease(cloud, 1000, 60)
    assert get_lease(cloud, victim).eviction
    block()
    assert get_lease(cloud, victim).eviction is None


def test_a_blocked_head_holds_up_no_other_and_keeps_its_place(cloud, block):
    first = submit_lease(cloud, duration=100, **FREE)
    head = submit_lease(cloud, "queue", 50)
    cloud.now = 1
    second, third = (submit_lease(cloud, "queue", 50, **FREE) for _ in range(2))
    assert bookings_of(cloud, head) == [("a", 100)]
    block()
    end_lease(cloud, first, at=100)
    assert [get_lease(cloud, each).state for each in (head, second)] == ["queued", "running"]
    assert (bookings_of(cloud, head), get_lease(cloud, head).due_at) == ([], None)

    end_lease(cloud, third)
    block(False)
    end_lease(cloud, second, at=150)
    assert get_lease(cloud, head).state is LeaseState.RUNNING


def test_a_lease_that_is_blocked_before_its_first_decision_is_refused(cloud, block):
    words = block()
    lease = submit_lease(cloud)
    assert lease.state is LeaseState.REFUSED
    assert words in lease.fault.message


@pytest.mark.parametrize("start", ["queue", 200])
def test_a_lease_that_waits_for_a_deleted_image_fails(cloud, start):
    submit_lease(cloud, duration=100, **FREE)
    lease = submit_lease(cloud, start, 50)
    edit_image(cloud, status=ImageStatus.DELETED)
    serve_leases(cloud)
    assert get_lease(cloud, lease).state is LeaseState.FAILED
    assert "was deleted" in get_lease(cloud, lease).fault.message


def test_a_suspended_lease_needs_its_project_and_not_its_image(cloud):
    lease = submit_lease(cloud, preemptible=True)
    (server,) = servers_of(cloud, lease)
    edit_image(cloud, status=ImageStatus.DELETED)
    edit_project(cloud, enabled=False)
    with cloud.ledger.transaction() as tx:
        claims.shrink(tx, [Claim(server.id, "a", Amounts(disk_mb=1024))])
        save_states(tx, [replace(server, state=State.SUSPENDED, task=None)])
        leases.save_progress(tx, [replace(lease, state=LeaseState.SUSPENDED)])
    serve_leases(cloud)
    assert (get_lease(cloud, lease).state, hosts_of(cloud, [server.id])) == (
        LeaseState.SUSPENDED,
        ["a"],
    )

    edit_project(cloud)
    serve_leases(cloud)
    assert servers_of(cloud, lease)[0].task is Task.WAKING
