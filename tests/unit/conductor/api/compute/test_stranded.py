"""Servers on a host that is down: the metrics, the fleet, the audit and the owner all say so."""

import io

import pytest
from msgspec.structs import replace

from conductor import metrics
from hostler.cli import fleet
from hostler.cli.output import Terminal
from hostler.ledger.hosts import fences
from hostler.ledger.servers.states import save_states
from hostler.model.hosts import Fence, FenceState
from hostler.model.servers import Task
from tests.unit.conductor.api.compute.planned import Planned


@pytest.fixture
def cloud(ledger, tmp_path):
    return Planned(ledger, tmp_path, "a")


def gauge(cloud, name):
    """By state, those that are not 0."""
    families = {family.name: family for family in metrics.of_the_cloud(cloud.ledger, "nova")}
    return {each.labels["state"]: each.value for each in families[name].samples if each.value}


def seen(cloud, server):
    return cloud.member.get(f"/servers/{server.id}", version="2.96", expect=200).json["server"]


def listed(cloud, *statuses):
    query = "&".join(f"status={status}" for status in statuses)
    return {each["id"] for each in cloud.member.get(f"/servers?{query}").json["servers"]}


def audit(cloud):
    return cloud.admin.get("/hostler/audit", expect=200).json


def fence(cloud):
    cloud.silence("a")
    cloud.operations.hosts.set_forced_down("a", True)
    row = Fence(host="a", state=FenceState.EVACUATED, next_at=0, fenced_at=cloud.now)
    cloud.ledger.write(lambda tx: fences.save(tx, [row]))
    cloud.advance(cloud.drain("a"))


def test_after_a_fence_the_metrics_and_the_fleet_count_what_is_left(any_ledger, tmp_path):
    cloud = Planned(any_ledger, tmp_path, "a")
    left = [cloud.running(), cloud.running()]
    fence(cloud)

    assert gauge(cloud, "hostler_fences") == {"stranded": 1}
    assert gauge(cloud, "hostler_stranded_servers") == {"forced-down": 2}
    terminal = Terminal()
    terminal.file = io.StringIO()
    fleet.show(terminal, list(cloud.fleet().values()))
    assert "forced-down, 2 servers stranded, disabled: drain incomplete" in terminal.file.getvalue()

    for server in left:
        cloud.member.delete(f"/servers/{server.id}", expect=204)
    assert gauge(cloud, "hostler_fences") == {"evacuated": 1}
    assert gauge(cloud, "hostler_stranded_servers") == {}


def test_the_audit_finds_servers_on_a_forced_down_host_until_they_leave(cloud):
    server = cloud.running()
    fence(cloud)

    def stranded():
        found = audit(cloud)["violations"]
        return [(v["servers"], v["hosts"]) for v in found if v["code"] == "server-stranded"]

    assert stranded() == [([server.id], ["a"])]
    cloud.add_hosts("b")
    cloud.advance(cloud.drain("a", lose_disks=True))
    assert (stranded(), gauge(cloud, "hostler_fences")) == ([], {"fenced": 1})


def test_the_owner_sees_that_a_server_is_stranded_and_can_list_it(any_ledger, tmp_path):
    cloud = Planned(any_ledger, tmp_path, "a")
    lost = cloud.running()
    assert "host_status" not in seen(cloud, lost)
    fence(cloud)
    cloud.add_hosts("b")
    well, waiting = cloud.running(), cloud.member.boot()

    body = seen(cloud, lost)
    assert (body["status"], body["host_status"]) == ("UNKNOWN", "DOWN")
    assert body["OS-EXT-STS:power_state"] == 0 and "host is down" in body["fault"]["message"]
    assert (listed(cloud, "ACTIVE"), listed(cloud, "UNKNOWN")) == ({well.id}, {lost.id})
    assert listed(cloud, "UNKNOWN", "BUILD") == {lost.id, waiting}
    assert listed(cloud, "UNKNOWN", "ACTIVE") == {lost.id, well.id}

    cloud.operations.hosts.set_forced_down("a", False)
    assert seen(cloud, lost)["status"] == "ACTIVE" and "fault" not in seen(cloud, lost)


@pytest.mark.parametrize("task", [Task.SUSPENDING, Task.SHUTTING_DOWN])
def test_a_server_that_was_making_way_for_a_reservation_is_stranded_too(cloud, task):
    server = replace(cloud.running(), task=task, task_started_at=cloud.now)
    cloud.ledger.write(lambda tx: save_states(tx, [server]))
    cloud.operations.hosts.set_forced_down("a", True)

    assert (listed(cloud, "ACTIVE"), listed(cloud, "UNKNOWN")) == (set(), {server.id})
    assert (seen(cloud, server)["status"], cloud.fleet()["a"]["stranded"]) == ("UNKNOWN", 1)
    assert "server-stranded" in {each["code"] for each in audit(cloud)["violations"]}


def test_a_silent_host_is_reported_though_its_guests_may_run(cloud):
    server = cloud.running()
    assert audit(cloud)["warnings"] == []
    cloud.silence("a")

    assert gauge(cloud, "hostler_stranded_servers") == {"down": 1}
    assert cloud.fleet()["a"]["stranded"] == 1
    assert audit(cloud)["warnings"][0].startswith("1 server is on a, which does not answer.")
    assert seen(cloud, server)["host_status"] == "UNKNOWN"
