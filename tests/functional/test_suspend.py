"""Suspending a server on request, and how that meets the preemption of its lease."""

import pytest

from hostler.cli.client import Refused
from hostler.cli.local.seed import IMAGE_NAMES

pytestmark = pytest.mark.hosts(a="2c/2G")


def after(cloud, server_id, action, arguments=None):
    cloud.member.act(server_id, action, arguments)
    return cloud.settled(server_id).status


def power(cloud, server_id):
    return cloud.hypervisor(cloud.server(server_id).host).guests()[server_id]


def test_a_suspended_server_keeps_its_room_and_outlives_a_reboot_of_its_host(cloud):
    server = cloud.member.boot("2c/2G")
    assert after(cloud, server.id, "suspend") == "SUSPENDED"
    shown = cloud.server(server.id).body
    assert (shown["OS-EXT-STS:vm_state"], shown["OS-EXT-STS:power_state"]) == ("suspended", 7)
    for query in ({"status": "SUSPENDED"}, {"vm_state": "suspended"}):
        listed = cloud.member.compute("GET", "/servers", **query)["servers"]
        assert [each["id"] for each in listed] == [server.id]
    assert cloud.member.boot("2c/2G").status == "ERROR"

    cloud.hypervisor(server.host).reboot()
    cloud.advance(30)
    assert (cloud.server(server.id).status, power(cloud, server.id)) == ("SUSPENDED", "suspended")
    assert (after(cloud, server.id, "resume"), power(cloud, server.id)) == ("ACTIVE", "running")


@pytest.mark.databases("sqlite")
def test_what_other_actions_do_to_it(cloud):
    server = cloud.member.boot()
    with pytest.raises(Refused, match=r"Cannot resume .* vm_state active"):
        cloud.member.act(server.id, "resume")
    after(cloud, server.id, "suspend")
    for action, arguments in {
        **dict.fromkeys(("suspend", "os-start", "os-stop", "pause", "migrate")),
        "reboot": {"type": "SOFT"},
        "rebuild": {"imageRef": next(iter(IMAGE_NAMES))},
        "os-migrateLive": {"host": None, "block_migration": "auto"},
    }.items():
        with pytest.raises(Refused, match=r"vm_state suspended\. .*409"):
            cloud.admin.act(server.id, action, arguments)
    assert "Resume it" in cloud.command("drain", server.host, "--dry-run").stdout
    assert after(cloud, server.id, "reboot", {"type": "HARD"}) == "ACTIVE"


@pytest.mark.databases("sqlite")
def test_it_follows_a_guest_that_is_started_by_hand(cloud):
    server = cloud.member.boot()
    after(cloud, server.id, "suspend")
    cloud.hypervisor(server.host).set_power(server.id, "running")
    cloud.advance(5)
    assert cloud.server(server.id).status == "ACTIVE"


@pytest.mark.databases("sqlite")
@pytest.mark.hosts(a="2c/2G", b="2c/2G")
def test_an_evacuation_leaves_it_off(cloud):
    server = cloud.member.boot()
    after(cloud, server.id, "suspend")
    cloud.update_service(server.host, forced_down=True)
    cloud.admin.client.post(f"/servers/{server.id}/action", {"evacuate": {}}, version="2.14")
    moved = cloud.settled(server.id)
    assert (moved.status, moved.host != server.host) == ("SHUTOFF", True)
    cloud.restart("compute-agent")
    cloud.update_service(server.host, forced_down=False)
    cloud.await_violations()


def test_a_preemption_takes_its_room_and_gives_it_back_with_the_guest_still_saved(cloud):
    batch = cloud.member.lease("2c/1G", start="best_effort", preemptible=True)
    (server_id,) = batch["servers"]
    cloud.settled(server_id)
    after(cloud, server_id, "suspend")
    assert cloud.violations() == []

    urgent = cloud.member.lease("2c/1G", start="+00:00:10", duration="01:00:00")
    assert cloud.settled(urgent["servers"][0]).status == "ACTIVE"
    cloud.await_lease(batch, state="suspended")
    with pytest.raises(Refused, match="its lease was preempted"):
        cloud.member.act(server_id, "resume")

    cloud.member.cancel(urgent)
    cloud.await_lease(batch, state="running")
    assert (cloud.settled(server_id).status, power(cloud, server_id)) == ("SUSPENDED", "suspended")
    assert [event for event in cloud.events(server_id) if event["result"] != "Success"] == []
    assert after(cloud, server_id, "resume") == "ACTIVE"
