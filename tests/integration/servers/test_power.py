"""Starting, stopping and rebooting."""

import pytest

from hostler.cli.client import Refused
from tests.support.waiting import until

pytestmark = pytest.mark.hosts(a="2c/4G")


def test_the_guest_follows_each_action_and_the_claim_stays(cloud):
    server = cloud.member.boot()
    for action, arguments, status, power in [
        ("os-stop", None, "SHUTOFF", "off"),
        ("os-start", None, "ACTIVE", "running"),
        ("reboot", {"type": "SOFT"}, "ACTIVE", "running"),
        ("os-stop", None, "SHUTOFF", "off"),
        ("reboot", {"type": "HARD"}, "ACTIVE", "running"),
    ]:
        cloud.member.act(server.id, action, arguments)
        assert cloud.settled(server.id).status == status
        assert cloud.hypervisor(server.host).guests() == {server.id: power}
        assert cloud.claims() == {server.host: 1}
    history = cloud.member.compute("GET", f"/servers/{server.id}/os-instance-actions")
    actions = [each["action"] for each in reversed(history["instanceActions"])]
    assert actions == ["create", "stop", "start", "reboot", "stop", "reboot"]

    with pytest.raises(Refused, match="vm_state active") as refusal:
        cloud.member.act(server.id, "os-start")
    assert refusal.value.status == 409


def test_a_guest_that_shuts_itself_down_can_be_started(cloud):
    server = cloud.member.boot()
    cloud.hypervisor(server.host).set_power(server.id, "off")
    until(lambda: cloud.server(server.id).status == "SHUTOFF", "the host's report")
    cloud.member.act(server.id, "os-start")
    assert cloud.settled(server.id).status == "ACTIVE"
    assert cloud.hypervisor(server.host).guests() == {server.id: "running"}


def test_a_paused_server_stays_so_through_its_agents_restart(cloud):
    server = cloud.member.boot()
    cloud.member.act(server.id, "pause")
    assert cloud.settled(server.id).status == "PAUSED"
    for name in cloud.plane.pids("compute-agent"):
        cloud.plane.halt(name)
    cloud.member.act(server.id, "unpause")
    waiting = cloud.server(server.id)
    assert (waiting.status, waiting.task) == ("PAUSED", "unpausing")
    assert cloud.hypervisor(server.host).guests() == {server.id: "paused"}
    cloud.plane.revive()
    assert cloud.settled(server.id).status == "ACTIVE"
    assert cloud.hypervisor(server.host).guests() == {server.id: "running"}
    assert cloud.claims() == {server.host: 1}
