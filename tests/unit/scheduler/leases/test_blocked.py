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

PROJECT = Project(id="project", name="project")
# A lease that nothing blocks.
FREE = {
    "project_id": "other",
    "spec": Spec(flavor=values.flavor(), image=replace(values.IMAGE, id="other")),
}


def edit_image(site, **changes):
    site.ledger.write(lambda tx: images.save(tx, replace(values.IMAGE, **changes)))


def edit_project(site, **changes):
    site.ledger.write(lambda tx: identity.save_project(tx, replace(PROJECT, **changes)))


@pytest.fixture(autouse=True)
def _rows(site):
    site.add_hosts("a", vcpus=1)
    with site.ledger.transaction() as tx:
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
def block(request, site, office):
    """`block()` gives the words for its cause, and `block(False)` lifts it."""
    edit, changes, words = request.param

    def block(blocked=True):
        edit(site, **(changes if blocked else {}))
        office.serve()
        return words

    return block


def test_a_blocked_reservation_is_at_risk_and_fails_at_its_end(site, office, block):
    lease = office.submit(100, 60)
    words = block()
    assert office.get(lease).at_risk
    assert words in office.get(lease).fault.message
    assert office.booked(lease) == []

    office.placer = build.placer(site.ledger)  # one that saw no change knows it too
    office.serve(at=100)
    assert (office.get(lease).state, office.get(lease).due_at) == (LeaseState.RESERVED, 160)
    office.serve(at=160)
    assert office.get(lease).state is LeaseState.FAILED
    assert words in office.servers(lease)[0].fault.message
    assert site.claims_by_host() == {"a": 0}


@pytest.mark.parametrize(("at", "state"), [(50, LeaseState.RESERVED), (120, LeaseState.RUNNING)])
def test_a_reservation_has_its_room_again_once_the_block_is_lifted(office, block, at, state):
    lease = office.submit(100, 60)
    block()
    office.serve(at=at)
    block(False)
    assert (office.get(lease).state, office.get(lease).fault) == (state, None)
    office.serve(at=120)
    assert (office.get(lease).state, office.get(lease).ends_at) == (LeaseState.RUNNING, 160)


def test_a_blocked_reservation_preempts_nothing(office, block):
    victim = office.submit(preemptible=True, **FREE)
    office.submit(1000, 60)
    assert office.get(victim).eviction
    block()
    assert office.get(victim).eviction is None


def test_a_blocked_head_holds_up_no_other_and_keeps_its_place(office, block):
    first = office.submit(duration=100, **FREE)
    head = office.submit("queue", 50)
    office.now = 1
    second, third = (office.submit("queue", 50, **FREE) for _ in range(2))
    assert office.booked(head) == [("a", 100)]
    block()
    office.end(first, at=100)
    assert [office.get(each).state for each in (head, second)] == ["queued", "running"]
    assert (office.booked(head), office.get(head).due_at) == ([], None)

    office.end(third)
    block(False)
    office.end(second, at=150)
    assert office.get(head).state is LeaseState.RUNNING


def test_a_lease_that_is_blocked_before_its_first_decision_is_refused(office, block):
    words = block()
    lease = office.submit()
    assert lease.state is LeaseState.REFUSED
    assert words in lease.fault.message


@pytest.mark.parametrize("start", ["queue", 200])
def test_a_lease_that_waits_for_a_deleted_image_fails(site, office, start):
    office.submit(duration=100, **FREE)
    lease = office.submit(start, 50)
    edit_image(site, status=ImageStatus.DELETED)
    office.serve()
    assert office.get(lease).state is LeaseState.FAILED
    assert "was deleted" in office.get(lease).fault.message


def test_a_suspended_lease_needs_its_project_and_not_its_image(site, office):
    lease = office.submit(preemptible=True)
    (server,) = office.servers(lease)
    edit_image(site, status=ImageStatus.DELETED)
    edit_project(site, enabled=False)
    with site.ledger.transaction() as tx:
        claims.shrink(tx, [Claim(server.id, "a", Amounts(disk_mb=1024))])
        save_states(tx, [replace(server, state=State.SUSPENDED, task=None)])
        leases.save_progress(tx, [replace(lease, state=LeaseState.SUSPENDED)])
    office.serve()
    assert (office.get(lease).state, site.hosts_of([server.id])) == (LeaseState.SUSPENDED, ["a"])

    edit_project(site)
    office.serve()
    assert office.servers(lease)[0].task is Task.WAKING
