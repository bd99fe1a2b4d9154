"""Servers that join a group, or leave it, after they were built."""

import pytest

from hostler.cli.client import Refused
from tests.support.sizes import shape

sqlite = pytest.mark.databases("sqlite")
PAIR = pytest.mark.hosts(a="8c/16G", b="8c/16G")


def boot_on(cloud, label, **fields):
    with cloud.only(cloud.host(label)):
        return cloud.member.boot(**fields).id


def members(cloud, group):
    return set(cloud.member.compute("GET", f"/os-server-groups/{group}")["server_group"]["members"])


def refusal(user, group, server_id, status=409):
    with pytest.raises(Refused) as caught:
        user.join(group, server_id)
    assert caught.value.status == status
    return caught.value.reason


@PAIR
def test_boots_count_a_server_from_its_joining_to_its_leaving(cloud):
    group, first = cloud.member.group("anti-affinity"), boot_on(cloud, "a")
    cloud.member.join(group, first)
    cloud.member.join(group, first)  # a client may repeat it
    second = cloud.member.boot(group=group)
    assert (second.host, members(cloud, group)) == (cloud.host("b"), {first, second.id})
    assert cloud.member.boot(group=group).status == "ERROR"
    cloud.member.leave(group, first)
    assert cloud.member.boot(group=group).host == cloud.host("a")
    history = cloud.member.compute("GET", f"/servers/{first}/os-instance-actions")
    actions = [each["action"] for each in history["instanceActions"]]
    assert actions == ["leave_group", "join_group", "create"]


@sqlite
@pytest.mark.hosts(
    a=shape("64c/64G", rack="r1"), b=shape("64c/64G", rack="r1"), c=shape("4c/8G", rack="r2")
)
@pytest.mark.parametrize(
    ("policy", "scope", "member_on", "server_on", "move_to"),
    [
        ("anti-affinity", "host", "a", "a", "b"),
        ("anti-affinity", "rack", "a", "b", "c"),
        ("affinity", "host", "c", "a", "c"),
        ("affinity", "rack", "c", "b", "c"),
    ],
)
def test_the_move_that_a_refusal_names_allows_it(
    cloud, policy, scope, member_on, server_on, move_to
):
    group = cloud.member.group(policy, scope=scope)
    member, server = boot_on(cloud, member_on, group=group), boot_on(cloud, server_on)
    told = refusal(cloud.member, group, server)
    assert member in told and "Move it to" in told
    assert not any(host in told for host in cloud.fleet())
    host = cloud.host(move_to)
    assert refusal(cloud.admin, group, server).endswith(f"--live-migration --host {host} {server}")
    cloud.admin.act(server, "os-migrateLive", {"host": host, "block_migration": "auto"})
    cloud.settle_moves()
    cloud.member.join(group, server)
    assert members(cloud, group) == {member, server}


@sqlite
@pytest.mark.hosts(a="8c/16G")
def test_a_refusal_says_when_no_move_would_do(cloud):
    group = cloud.member.group("anti-affinity", max_server_per_host=2)
    first, second, third = (cloud.member.boot().id for _ in range(3))
    cloud.member.join(group, first)
    cloud.member.join(group, second)
    assert "No such host can take it now" in refusal(cloud.admin, group, third)
    cloud.member.join(cloud.member.group("soft-anti-affinity"), third)
    assert "Take it out first" in refusal(cloud.member, group, third)
    racks = cloud.member.group("affinity", scope="rack")
    assert "declares no rack" in refusal(cloud.member, racks, cloud.member.boot().id)


@pytest.mark.hosts(a="8c/16G")
def test_the_claim_of_a_member_that_is_still_building_counts(cloud):
    group, server = cloud.member.group("anti-affinity"), cloud.member.boot().id
    with cloud.network.dropping("perform"):
        building = cloud.member.create(group=group)
        cloud.settle()
        assert building in refusal(cloud.member, group, server)
        with pytest.raises(Refused, match="it is spawning"):
            cloud.member.leave(group, building)
    cloud.advance(60)


@PAIR
def test_a_member_that_moves_counts_on_both_hosts(cloud):
    apart, together = cloud.member.group("anti-affinity"), cloud.member.group("affinity")
    mover, on_a, on_b = boot_on(cloud, "a", group=apart), boot_on(cloud, "a"), boot_on(cloud, "b")
    cloud.admin.act(mover, "migrate")
    assert cloud.settled(mover).status == "VERIFY_RESIZE"
    assert all(mover in refusal(cloud.member, apart, each) for each in (on_a, on_b))
    with pytest.raises(Refused, match="it is moving"):
        cloud.member.leave(apart, mover)
    cloud.member.act(mover, "confirmResize")
    cloud.settle_moves()
    cloud.member.join(apart, on_a)
    cloud.member.join(together, on_b)
    with cloud.plane.paused("scheduler"):
        cloud.admin.act(on_b, "migrate")
        cloud.member.leave(apart, mover)
        assert "members are moving" in refusal(cloud.member, together, mover)


@pytest.mark.hosts(a="8c/16G")
def test_a_booking_counts_and_a_leaver_lets_a_queued_lease_start(cloud):
    group, server = cloud.member.group("anti-affinity"), cloud.member.boot().id
    reservation = cloud.member.lease(group=group, start="+01:00:00", duration=600)
    assert "allows 1 per host" in refusal(cloud.member, group, server)
    cloud.member.cancel(reservation)
    cloud.settle()
    cloud.member.join(group, server)
    queued = cloud.member.lease(group=group, start="best_effort")
    assert queued["state"] == "queued"
    cloud.member.leave(group, server)
    cloud.await_lease(queued, state="running")


@sqlite
@pytest.mark.hosts(a="8c/16G")
def test_a_leased_server_joins_unless_it_may_be_placed_again(cloud):
    group = cloud.member.group("affinity")
    cloud.member.join(group, cloud.member.boot(hints={"duration": "01:00:00"}).id)
    preemptible = cloud.member.boot(hints={"preemptible": "yes"}).id
    assert "preemptible" in refusal(cloud.member, group, preemptible)


@sqlite
@PAIR
def test_a_guest_that_a_host_reports_counts(cloud):
    group = cloud.member.group("anti-affinity")
    member, server = boot_on(cloud, "a", group=group), boot_on(cloud, "b")
    cloud.hypervisor(cloud.host("b")).plant(member)
    cloud.await_violations("guest-duplicated", "guest-without-claim")
    assert member in refusal(cloud.member, group, server)
    cloud.hypervisor(cloud.host("b")).remove(member)
    cloud.await_violations()


@sqlite
@pytest.mark.hosts(a="8c/16G")
def test_a_shelved_server_joins_and_is_placed_by_its_group(cloud):
    group, server = cloud.member.group("anti-affinity"), cloud.member.boot().id
    cloud.member.boot(group=group)
    cloud.member.act(server, "shelve")
    cloud.until(lambda: cloud.server(server).status == "SHELVED_OFFLOADED", "the offload")
    cloud.member.join(group, server)
    with pytest.raises(Refused, match="anti-affinity"):
        cloud.member.act(server, "unshelve")
    assert cloud.settled(server).host is None


@sqlite
@pytest.mark.hosts(a="8c/16G")
@pytest.mark.options(quota={"server_group_members": 1})
def test_quota_locks_and_other_projects(cloud):
    group, server = cloud.member.group("soft-affinity"), cloud.member.boot().id
    stranger = cloud.new_user()
    refusal(stranger, stranger.group("affinity"), server, 404)
    refusal(stranger, group, stranger.boot().id, 404)
    refusal(cloud.admin, stranger.group("affinity"), server, 400)
    cloud.member.act(server, "lock")
    assert "locked" in refusal(cloud.member, group, server)
    cloud.member.act(server, "unlock")
    cloud.member.join(group, server)
    assert "server_group_members" in refusal(cloud.member, group, cloud.member.boot().id, 403)


@sqlite
@pytest.mark.hosts(a="8c/16G")
def test_the_command(cloud):
    group = cloud.member.group("anti-affinity")
    first, second = (cloud.member.boot(name=name).id for name in ("web-1", "web-2"))

    def run(*arguments):
        return cloud.command("group", *arguments, account="hostler-demo")

    assert run("add", "anti-affinity", "web-1").returncode == 0
    refused = run("add", group, second)
    assert (refused.returncode, first in refused.stderr) == (1, True)
    assert run("remove", group, "web-2").returncode == 2
    assert run("remove", group, "web-1").returncode == 0
    assert members(cloud, group) == set()
