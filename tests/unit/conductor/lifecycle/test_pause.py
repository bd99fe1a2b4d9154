"""Pausing a server, and what a paused one does under all else that can happen to it."""

import pytest

from compute_agent.drivers import Driver
from compute_agent.drivers.simulated import SimulatedDriver
from hostler.cli.client import Refused
from hostler.cli.local.seed import IMAGE_NAMES
from tests.support.sizes import shape
from tests.support.waiting import until

LIVE = {"host": None, "block_migration": "auto"}


@pytest.fixture
def cloud(make_cloud):
    cloud = make_cloud(hosts={"a": shape("2c/4G", count=2)}, leases={"max_project_fraction": 1})
    yield cloud
    cloud.await_violations()


@pytest.fixture
def paused(cloud):
    return act(cloud, cloud.member.boot(), "pause")


def act(cloud, server, action, arguments=None):
    cloud.admin.act(server.id, action, arguments)
    return cloud.settled(server.id)


def shown(cloud, server):
    """Its status, vm_state and power_state, and the power of its guest."""
    server = cloud.server(server.id)
    states = (server.body[f"OS-EXT-STS:{name}_state"] for name in ("vm", "power"))
    return server.status, *states, cloud.hypervisor(server.host).guests()[server.id]


RUNNING = ("ACTIVE", "active", 1, "running")
PAUSED = ("PAUSED", "paused", 3, "paused")
OFF = ("SHUTOFF", "stopped", 4, "off")


def await_shown(cloud, server, expected):
    until(lambda: shown(cloud, server) == expected, lambda: shown(cloud, server))


def refusal(user, server, action, arguments=None):
    with pytest.raises(Refused) as refused:
        user.act(server.id, action, arguments)
    assert refused.value.status == 409
    return str(refused.value)


def test_a_server_is_paused_and_goes_on_again(cloud):
    server = cloud.member.boot()
    for action, before, task, after in [
        ("pause", "ACTIVE", "pausing", PAUSED),
        ("unpause", "PAUSED", "unpausing", RUNNING),
    ]:
        cloud.member.act(server.id, action)
        assert cloud.server(server.id)[1:3] == (before, task)
        cloud.settled(server.id)
        assert shown(cloud, server) == after
        assert (cloud.claims(), cloud.member.usage()) == ({server.host: 1}, (1, 1, 1024))
    history = cloud.member.compute("GET", f"/servers/{server.id}/os-instance-actions")
    assert [each["action"] for each in history["instanceActions"]] == ["unpause", "pause", "create"]
    assert [(each["event"], each["result"]) for each in cloud.events(server.id)[:2]] == [
        ("compute_unpause_instance", "Success"),
        ("compute_pause_instance", "Success"),
    ]


def test_a_listing_finds_it_by_its_status_or_its_state(cloud, paused):
    running = cloud.member.boot()

    def listed(**query):
        return [
            each["id"]
            for each in cloud.admin.compute("GET", "/servers", all_tenants=1, **query)["servers"]
        ]

    assert listed(status="PAUSED") == listed(vm_state="paused") == [paused.id]
    assert (listed(status="ACTIVE"), listed(status="UNKNOWN")) == ([running.id], [])


def test_only_a_running_server_is_paused_and_only_a_paused_one_unpaused(cloud):
    server = cloud.member.boot()
    assert "vm_state active" in refusal(cloud.member, server, "unpause")
    cloud.member.act(server.id, "os-stop")
    assert "while it is stopping" in refusal(cloud.member, server, "pause")
    cloud.settled(server.id)
    assert "vm_state stopped" in refusal(cloud.member, server, "pause")


def test_a_paused_server_refuses_what_nova_refuses(cloud, paused):
    for action, arguments in [
        ("pause", None),
        ("os-start", None),
        ("os-stop", None),
        ("reboot", {"type": "SOFT"}),
        ("rebuild", {"imageRef": next(iter(IMAGE_NAMES))}),
        ("migrate", None),
        ("resize", {"flavorRef": cloud.plane.flavor("2c/1G")}),
    ]:
        assert "vm_state paused" in refusal(cloud.admin, paused, action, arguments)


def test_a_lock_holds_against_all_but_an_admin(cloud, paused):
    cloud.member.act(paused.id, "lock")
    assert "is locked" in refusal(cloud.member, paused, "unpause")
    assert act(cloud, paused, "unpause").status == "ACTIVE"
    assert "is locked" in refusal(cloud.member, paused, "pause")


def test_a_hard_reboot_starts_it(cloud, paused):
    act(cloud, paused, "reboot", {"type": "HARD"})
    assert shown(cloud, paused) == RUNNING


def test_a_delete_gives_everything_back(cloud, paused):
    cloud.member.remove(paused.id)
    assert (cloud.guests(), cloud.claims(), cloud.member.usage()) == ({}, {}, (0, 0, 0))


def test_it_migrates_live_and_stays_paused(cloud, paused):
    cloud.hypervisor(paused.host).hold("send")
    cloud.admin.act(paused.id, "os-migrateLive", LIVE)
    assert cloud.server(paused.id).status == "MIGRATING"
    cloud.hypervisor(paused.host).release()
    moved = cloud.settled(paused.id)
    assert (moved.host != paused.host, shown(cloud, moved)) == (True, PAUSED)
    assert act(cloud, moved, "unpause").status == "ACTIVE"


def test_a_drain_moves_it_live(cloud, paused):
    cloud.admin.compute("POST", "/hostler/drain", {"host": paused.host})
    until(lambda: paused.host not in cloud.claims(), "the drain")
    assert [move["migration_type"] for move in cloud.moves(paused.id)] == ["live-migration"]
    assert shown(cloud, paused) == PAUSED


def test_its_hosts_reboot_leaves_it_off(cloud, paused):
    cloud.hypervisor(paused.host).reboot()
    cloud.restart("compute-agent")
    await_shown(cloud, paused, OFF)
    cloud.advance(30)
    assert shown(cloud, paused) == OFF


@pytest.mark.parametrize(("actions", "end"), [(["pause"], OFF), (["pause", "unpause"], RUNNING)])
def test_a_result_from_before_a_reboot_is_not_believed(cloud, actions, end):
    server = cloud.member.boot()
    for action in actions[:-1]:
        act(cloud, server, action)
    with cloud.network.dropping("report_result") as lost:
        cloud.member.act(server.id, actions[-1])
        cloud.settle()
    assert lost
    cloud.hypervisor(server.host).reboot()
    cloud.restart("compute-agent")
    cloud.settled(server.id)
    assert shown(cloud, server) == end


def test_on_a_lost_host_it_is_unknown_and_is_evacuated_as_off(cloud, paused):
    cloud.update_service(paused.host, forced_down=True)
    assert cloud.server(paused.id).status == "UNKNOWN"
    assert "forced down" in refusal(cloud.member, paused, "unpause")
    cloud.admin.compute("POST", "/hostler/drain", {"host": paused.host, "lose_disks": True})
    until(lambda: paused.host not in cloud.claims(), "the evacuation")
    assert shown(cloud, paused) == OFF


def test_it_follows_what_is_done_on_the_hypervisor(cloud):
    server = cloud.member.boot()
    for expected in (PAUSED, RUNNING, PAUSED, OFF):
        cloud.hypervisor(server.host).set_power(server.id, expected[-1])
        await_shown(cloud, server, expected)


def test_a_driver_that_cannot_pause_leaves_it_running_and_says_so(cloud, monkeypatch):
    monkeypatch.setattr(SimulatedDriver, "pause", Driver.pause)
    server = act(cloud, cloud.member.boot(), "pause")
    assert shown(cloud, server) == RUNNING
    event = cloud.events(server.id)[0]
    assert (event["result"], "could not pause" in event["traceback"]) == ("Error", True)


def test_the_end_of_its_lease_deletes_it(cloud):
    (server_id,) = cloud.member.lease(start="now", duration="00:00:30")["servers"]
    assert act(cloud, cloud.settled(server_id), "pause").status == "PAUSED"
    until(lambda: not cloud.member.sees(server_id), "the lease's end", timeout=60)
    assert (cloud.guests(), cloud.claims()) == ({}, {})


def test_a_preemption_suspends_it_and_it_wakes_paused(cloud):
    batch = cloud.member.lease("2c/64M", start="best_effort", preemptible=True)
    server = act(cloud, cloud.settled(batch["servers"][0]), "pause")
    reserved = cloud.member.lease("2c/1G", count=2, start="+00:00:10", duration="01:00:00")
    cloud.await_lease(batch, state="suspended")
    assert cloud.server(server.id).status == "SUSPENDED"
    cloud.member.cancel(reserved)
    await_shown(cloud, server, PAUSED)
    assert act(cloud, server, "unpause").status == "ACTIVE"
