"""A leased server's resize, against the calendar, preemption, quotas and the lease's end."""

import pytest

from hostler.cli.client import Refused
from tests.functional.steps.moves import claimed, ending, moved
from tests.support.samples.capabilities import capabilities_xml
from tests.support.sizes import shape
from tests.support.waiting import until

IN_PLACE = {"allow_resize_to_same_host": True}
one_host = pytest.mark.hosts(a="8c/8G")
in_place = pytest.mark.options(DEFAULT=IN_PLACE)
requeueing = pytest.mark.options(DEFAULT=IN_PLACE, leases={"preemption": "requeue"})


def running(cloud, size, **terms):
    lease = cloud.member.lease(size, **terms)
    ids = cloud.lease(lease)["servers"]
    assert {cloud.settled(each).status for each in ids} == {"ACTIVE"}
    return lease, *ids


def reserve(cloud, size, start="+00:02:00", duration="00:01:00", **more):
    return cloud.admin.lease(size, start=start, duration=duration, **more)


def ask(cloud, server_id, size):
    cloud.member.act(server_id, "resize", {"flavorRef": cloud.plane.flavor(size)})


def resize(cloud, server_id, size, decision="confirmResize"):
    ask(cloud, server_id, size)
    assert (cloud.settled(server_id).status, cloud.violations()) == ("VERIFY_RESIZE", [])
    if decision:
        assert moved(cloud, server_id, decision)[0] == "ACTIVE"


def sizes(cloud, *ids):
    return [cloud.server(each).body["flavor"]["ram"] // 1024 for each in ids]


def when(cloud, lease, state, timeout=300):
    until(lambda: cloud.lease(lease)["state"] == state, f"the lease to be {state}", timeout)
    cloud.advance(1)
    assert cloud.violations() == []
    return cloud.lease(lease)


@one_host
@in_place
@pytest.mark.parametrize(("decision", "gib"), [("confirmResize", 4), ("revertResize", 2)])
def test_a_lease_of_one_server_has_that_servers_size_and_keeps_its_end(cloud, decision, gib):
    lease, server_id = running(cloud, "2c/2G", duration="01:00:00")
    end = cloud.lease(lease)["ends_at"]
    resize(cloud, server_id, "4c/4G", decision)
    shown = cloud.lease(lease)
    assert (shown["resources"]["memory_mb"], shown["ends_at"]) == (gib * 1024, end)
    assert claimed(cloud, "a") == cloud.member.usage()[1:] == (gib, gib * 1024)


@one_host
@in_place
def test_it_grows_into_room_that_is_booked_only_after_its_end(cloud):
    _, server_id = running(cloud, "2c/2G", duration="00:02:00")
    later = reserve(cloud, "8c/8G", start="+00:02:30")
    resize(cloud, server_id, "8c/8G")
    assert not cloud.lease(later)["at_risk"]
    when(cloud, later, "running")


@one_host
@in_place
def test_it_takes_no_room_that_is_booked_before_its_end_and_is_told_why(cloud):
    _, server_id = running(cloud, "2c/2G", duration="01:00:00")
    reserve(cloud, "1c/4G")
    with pytest.raises(Refused, match=r"5120 MiB of memory, and that room is booked from 2") as no:
        ask(cloud, server_id, "2c/5G")
    assert (no.value.status, cloud.member.usage()[1:]) == (400, (2, 2048))
    resize(cloud, server_id, "2c/4G", decision=None)
    with pytest.raises(Refused):
        reserve(cloud, "1c/1G")
    moved(cloud, server_id, "revertResize")
    assert reserve(cloud, "1c/1G")["state"] == "reserved"


@one_host
@in_place
def test_room_that_a_shrink_frees_goes_to_the_queue_at_the_confirm(cloud):
    _, server_id = running(cloud, "2c/6G")
    queued = cloud.admin.lease("2c/6G", start="best_effort")
    resize(cloud, server_id, "2c/2G", decision=None)
    cloud.advance(20)
    assert cloud.lease(queued)["state"] == "queued"
    moved(cloud, server_id, "confirmResize")
    when(cloud, queued, "running", timeout=5)


@one_host
@in_place
def test_a_suspended_lease_waits_for_and_wakes_with_its_servers_own_sizes(cloud):
    lease, grown, shrunk = running(cloud, "2c/2G", count=2, preemptible=True)
    resize(cloud, grown, "2c/5G")
    resize(cloud, shrunk, "1c/1G")
    reserve(cloud, "1c/8G")
    # Beside this there is room for twice the lease's own size, and not for its servers.
    reserve(cloud, "1c/3G", start="+00:03:00")
    when(cloud, lease, "suspended")
    cloud.advance(90)
    shown = cloud.lease(lease)
    assert (shown["state"], shown["resources"]["memory_mb"]) == ("suspended", 2048)
    assert "3 vCPUs and 6144 MiB in all" in shown["waits_for"]
    when(cloud, lease, "running")
    assert (claimed(cloud, "a"), sizes(cloud, grown, shrunk)) == ((3, 6144), [5, 1])


@one_host
@in_place
def test_a_lease_that_has_shrunk_wakes_in_room_that_its_first_size_would_not_fit(cloud):
    lease, *ids = running(cloud, "2c/4G", count=2, preemptible=True)
    for server_id in ids:
        resize(cloud, server_id, "1c/1G")
    reserve(cloud, "1c/8G")
    reserve(cloud, "1c/6G", start="+00:03:00", duration="10:00:00")
    when(cloud, lease, "suspended")
    when(cloud, lease, "running")
    assert claimed(cloud, "a") == (3, 8192)


@one_host
@in_place
def test_it_grows_until_its_preemption_which_then_begins_earlier(cloud):
    lease, server_id = running(cloud, "1c/1G", preemptible=True)
    reservation = reserve(cloud, "8c/8G")
    planned = cloud.lease(lease)["preempted_at"]
    resize(cloud, server_id, "4c/8G")
    cloud.advance(1)
    assert cloud.lease(lease)["preempted_at"] < planned
    when(cloud, reservation, "running")
    assert cloud.hypervisor(cloud.host("a")).guests()[server_id] == "suspended"
    when(cloud, lease, "running")
    assert claimed(cloud, "a") == (4, 8192)


@in_place
@pytest.mark.hosts(
    a=shape(
        capabilities=capabilities_xml(1, 4, 1, 8192), cpu_shared_set="0,1", cpu_dedicated_set="2,3"
    )
)
def test_one_that_gains_pins_is_shut_down_and_wakes_on_them(cloud):
    lease, server_id, plain = running(cloud, "1c/1G", count=2, preemptible=True)
    pinned = cloud.flavor("2c/1G", {"hw:cpu_policy": "dedicated"})
    moved(cloud, server_id, "resize", {"flavorRef": pinned})
    moved(cloud, server_id, "confirmResize")
    host = cloud.hypervisor(cloud.host("a"))
    fit = host.fits()[server_id]
    (other,) = when(cloud, reserve(cloud, "1c/1G", flavor=pinned), "running")["servers"]
    assert host.guests() == {server_id: "off", plain: "off", other: "running"}
    when(cloud, lease, "running")
    assert (cloud.settled(server_id).status, host.fits()) == ("ACTIVE", {server_id: fit})


@pytest.mark.hosts(a="8c/8G", b="8c/8G")
@pytest.mark.parametrize(
    ("step", "status", "gib"),
    [("prepare", "error", 1), ("send", "error", 1), (None, "confirmed", 2)],
)
def test_a_preemption_waits_for_no_copy(cloud, step, status, gib):
    lease, server_id = running(cloud, "1c/1G", preemptible=True)
    ends = [cloud.hypervisor(cloud.host(label)) for label in "ab"]
    for end in ends if step else ():
        end.hold(step)
    ask(cloud, server_id, "2c/2G")
    reservation = reserve(cloud, "8c/8G", count=2)
    when(cloud, lease, "vacating" if step == "prepare" else "suspended")
    for end in ends:
        end.release()
    when(cloud, reservation, "running")
    assert (ending(cloud, server_id), sizes(cloud, server_id)) == (status, [gib])
    when(cloud, lease, "running")
    assert cloud.settled(server_id).status == "ACTIVE"


@pytest.mark.hosts(a="8c/8G", b="8c/8G")
def test_a_preemption_reverts_a_resize_whose_new_guest_is_gone(cloud):
    lease, server_id = running(cloud, "1c/1G", preemptible=True)
    source = cloud.server(server_id).host
    resize(cloud, server_id, "2c/2G", decision=None)
    cloud.hypervisor(cloud.server(server_id).host).remove(server_id)
    when(cloud, reserve(cloud, "8c/8G", count=2), "running")
    assert (ending(cloud, server_id), cloud.server(server_id).host) == ("reverted", source)
    when(cloud, lease, "running")
    assert cloud.settled(server_id).status == "ACTIVE"


@pytest.mark.hosts(a="8c/8G", b="8c/8G")
@pytest.mark.parametrize("step", ["send", None])
def test_the_leases_end_removes_both_copies(cloud, step):
    lease, server_id = running(cloud, "1c/1G", duration="00:01:00")
    if step:
        cloud.hypervisor(cloud.server(server_id).host).hold(step)
    ask(cloud, server_id, "2c/2G")
    when(cloud, lease, "ended")
    assert (cloud.guests(), cloud.claims(), cloud.member.usage()) == ({}, {}, (0, 0, 0))


@one_host
@requeueing
@pytest.mark.parametrize(("count", "gib"), [(1, [3]), (2, [2, 2])])
def test_a_requeued_lease_starts_afresh_at_its_own_size(cloud, count, gib):
    lease, *ids = running(cloud, "2c/2G", count=count, preemptible=True)
    resize(cloud, ids[0], "3c/3G")
    reserve(cloud, "8c/8G")
    when(cloud, lease, "queued")
    assert cloud.member.usage() == (count, sum(gib), 1024 * sum(gib))
    when(cloud, lease, "running")
    assert (sizes(cloud, *ids), claimed(cloud, "a")[0]) == (gib, sum(gib))


@one_host
@requeueing
def test_no_shrink_frees_quota_that_a_requeue_would_need(cloud):
    _, first, _ = running(cloud, "2c/2G", count=2, preemptible=True)
    with pytest.raises(Refused, match=r"needs 2 of the quota cores. The flavor has 1.*409"):
        ask(cloud, first, "1c/2G")
    for terms in {"count": 1, "preemptible": True}, {"count": 2}:
        resize(cloud, running(cloud, "1c/1G", **terms)[1], "1c/512M")


@one_host
@in_place
def test_a_half_resized_server_is_still_in_error_after_a_preemption(cloud):
    lease, server_id = running(cloud, "1c/1G", preemptible=True)
    host = cloud.hypervisor(cloud.host("a"))
    for step in "arrive", "restore":
        host.fail(step)
    ask(cloud, server_id, "2c/2G")
    until(lambda: cloud.server(server_id).status == "ERROR", "the resize to be given up", 300)
    host.mend()
    reserve(cloud, "8c/8G")
    when(cloud, lease, "suspended")
    when(cloud, lease, "running")
    assert "either flavor" in cloud.settled(server_id).fault
    assert moved(cloud, server_id, "reboot", {"type": "HARD"})[0] == "ACTIVE"


@pytest.mark.hosts(a="8c/8G", b="8c/8G", c="8c/7G")
def test_a_move_during_a_preemption_leaves_the_lease_able_to_wake(cloud):
    """Its first destination fails, and its peer's host then looks empty."""
    lease, mover, peer = running(cloud, "1c/5G", count=2, preemptible=True)
    spare, home = cloud.hypervisor(cloud.host("c")), cloud.server(mover).host
    spare.hold("prepare")
    cloud.admin.act(mover, "migrate")
    reservation = reserve(cloud, "1c/8G")
    until(lambda: cloud.server(peer).status == "SUSPENDED", "its peer to be suspended", 300)
    cloud.admin.cancel(reservation)
    spare.fail("prepare")
    spare.release()
    when(cloud, lease, "running")
    assert (ending(cloud, mover), cloud.server(mover).host) == ("error", home)
