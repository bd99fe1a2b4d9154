"""The disk that saved memory and rescue disks claim, so that neither can fill a host."""

import pytest

from hostler.cli.client import Refused
from tests.functional.test_rescue import after, new_image
from tests.support.sizes import shape

pytestmark = pytest.mark.hosts(a=shape("8c/8G", disk_gb=3))
on_sqlite = pytest.mark.databases("sqlite")
SIZE = "1c/2G"  # and 1 GiB of disk


def claimed_mb(cloud):
    (host,) = cloud.admin.compute("GET", "/hostler/fleet")["hosts"]
    return host["claimed"]["disk_mb"]


def test_saved_memory_keeps_other_servers_out_until_the_resume(cloud):
    server = cloud.member.boot(SIZE)
    assert after(cloud, server.id, "suspend").status == "SUSPENDED"
    assert (claimed_mb(cloud), cloud.violations()) == (3072, [])
    assert cloud.member.boot(SIZE).status == "ERROR"
    assert after(cloud, server.id, "resume").status == "ACTIVE"
    assert cloud.member.boot(SIZE).status == "ACTIVE"


def test_a_suspend_takes_no_disk_that_is_claimed(cloud):
    server, _ = cloud.member.boot(SIZE), cloud.member.boot(SIZE)
    with pytest.raises(Refused, match=r"saved memory needs 2048 MiB of disk.*409"):
        cloud.member.act(server.id, "suspend")
    assert (cloud.server(server.id), claimed_mb(cloud)) == (server, 2048)


def test_a_suspend_takes_no_disk_that_is_booked(cloud):
    server = cloud.member.boot("1c/1G")
    # One after the other, so they need the same GiB.
    for start in ("+01:00:00", "+03:00:00"):
        cloud.admin.lease(SIZE, start=start, duration="01:00:00")
    assert after(cloud, server.id, "suspend").status == "SUSPENDED"
    after(cloud, server.id, "resume")
    cloud.admin.lease(SIZE, start="+03:30:00", duration="01:00:00")
    with pytest.raises(Refused, match="saved memory needs 1024 MiB"):
        cloud.member.act(server.id, "suspend")


@on_sqlite
@pytest.mark.hosts(**dict.fromkeys("ab", shape("1c/8G", disk_gb=3, shared_storage="pool")))
def test_hosts_that_share_storage_share_that_limit(cloud):
    server, _ = cloud.member.boot(SIZE), cloud.member.boot(SIZE)
    with pytest.raises(Refused, match="saved memory needs 2048 MiB"):
        cloud.member.act(server.id, "suspend")


@on_sqlite
@pytest.mark.parametrize(
    ("action", "arguments", "left"), [("reboot", {"type": "HARD"}, 1024), ("shelve", None, 0)]
)
def test_it_goes_with_the_saved_memory(cloud, action, arguments, left):
    server = cloud.member.boot(SIZE)
    after(cloud, server.id, "suspend")
    after(cloud, server.id, action, arguments)
    assert claimed_mb(cloud) == left


def test_a_rescue_disk_is_claimed_until_the_unrescue(cloud):
    server, rescue = cloud.member.boot(SIZE), {"rescue_image_ref": new_image(cloud)}
    assert after(cloud, server.id, "rescue", rescue).status == "RESCUE"
    assert (claimed_mb(cloud), cloud.violations()) == (1025, [])
    after(cloud, server.id, "unrescue")
    assert [cloud.member.boot(SIZE).status for _ in range(2)] == ["ACTIVE"] * 2
    with pytest.raises(Refused, match=r"rescue disk needs 1 MiB of disk.*409"):
        cloud.member.act(server.id, "rescue", rescue)
    assert cloud.server(server.id).status == "ACTIVE"


@pytest.mark.hosts(a=shape("2c/8G", disk_gb=5))
def test_a_preemption_shuts_down_the_guests_for_whose_memory_there_is_no_disk(cloud):
    batch = cloud.admin.lease(SIZE, count=2, start="best_effort", preemptible=True)
    for server_id in batch["servers"]:
        host = cloud.settled(server_id).host
    urgent = cloud.admin.lease("2c/1G", start="+00:10:00", duration="01:00:00")
    cloud.advance(600)
    cloud.await_lease(batch, state="suspended")
    assert cloud.settled(urgent["servers"][0]).status == "ACTIVE"
    guests = cloud.hypervisor(host).guests()
    assert sorted(guests[each] for each in batch["servers"]) == ["off", "suspended"]
    assert (claimed_mb(cloud), cloud.violations()) == (5120, [])

    cloud.admin.cancel(urgent)
    cloud.await_lease(batch, state="running")
    assert [cloud.settled(each).status for each in batch["servers"]] == ["ACTIVE"] * 2
    assert claimed_mb(cloud) == 2048
