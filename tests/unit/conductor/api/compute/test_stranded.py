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
from tests.unit.conductor.api.compute.planned import (
    add_hosts,
    advance_plan,
    request_drain,
    running_server,
    show_fleet,
    silence,
    with_scheduler,
)


@pytest.fixture
def api(make_api):
    return with_scheduler(make_api, "a")


def gauge(api, name):
    """By state, those that are not 0."""
    families = {family.name: family for family in metrics.of_the_cloud(api.ledger, "nova")}
    return {each.labels["state"]: each.value for each in families[name].samples if each.value}


def seen(api, server):
    return api.member.get(f"/servers/{server.id}", version="2.96", expect=200).json["server"]


def listed(api, *statuses):
    query = "&".join(f"status={status}" for status in statuses)
    return {each["id"] for each in api.member.get(f"/servers?{query}").json["servers"]}


def audit(api):
    return api.admin.get("/hostler/audit", expect=200).json


def fence(api):
    silence(api, "a")
    api.operations.hosts.set_forced_down("a", True)
    row = Fence(host="a", state=FenceState.EVACUATED, next_at=0, fenced_at=api.cloud.now)
    api.ledger.write(lambda tx: fences.save(tx, [row]))
    advance_plan(api, request_drain(api, "a"))


def test_after_a_fence_the_metrics_and_the_fleet_count_what_is_left(make_api, any_ledger):
    api = with_scheduler(make_api, "a", any_ledger)
    left = [running_server(api), running_server(api)]
    fence(api)

    assert gauge(api, "hostler_fences") == {"stranded": 1}
    assert gauge(api, "hostler_stranded_servers") == {"forced-down": 2}
    terminal = Terminal()
    terminal.file = io.StringIO()
    fleet.show(terminal, list(show_fleet(api).values()))
    assert "forced-down, 2 servers stranded, disabled: drain incomplete" in terminal.file.getvalue()

    for server in left:
        api.member.delete(f"/servers/{server.id}", expect=204)
    assert gauge(api, "hostler_fences") == {"evacuated": 1}
    assert gauge(api, "hostler_stranded_servers") == {}


def test_the_audit_finds_servers_on_a_forced_down_host_until_they_leave(api):
    server = running_server(api)
    fence(api)

    def stranded():
        found = audit(api)["violations"]
        return [(v["servers"], v["hosts"]) for v in found if v["code"] == "server-stranded"]

    assert stranded() == [([server.id], ["a"])]
    add_hosts(api, "b")
    advance_plan(api, request_drain(api, "a", lose_disks=True))
    assert (stranded(), gauge(api, "hostler_fences")) == ([], {"fenced": 1})


def test_the_owner_sees_that_a_server_is_stranded_and_can_list_it(make_api, any_ledger):
    api = with_scheduler(make_api, "a", any_ledger)
    lost = running_server(api)
    assert "host_status" not in seen(api, lost)
    fence(api)
    add_hosts(api, "b")
    well, waiting = running_server(api), api.member.boot()

    body = seen(api, lost)
    assert (body["status"], body["host_status"]) == ("UNKNOWN", "DOWN")
    assert body["OS-EXT-STS:power_state"] == 0 and "host is down" in body["fault"]["message"]
    assert (listed(api, "ACTIVE"), listed(api, "UNKNOWN")) == ({well.id}, {lost.id})
    assert listed(api, "UNKNOWN", "BUILD") == {lost.id, waiting}
    assert listed(api, "UNKNOWN", "ACTIVE") == {lost.id, well.id}

    api.operations.hosts.set_forced_down("a", False)
    assert seen(api, lost)["status"] == "ACTIVE" and "fault" not in seen(api, lost)


@pytest.mark.parametrize("task", [Task.SUSPENDING, Task.SHUTTING_DOWN])
def test_a_server_that_was_making_way_for_a_reservation_is_stranded_too(api, task):
    server = replace(running_server(api), task=task, task_started_at=api.cloud.now)
    api.ledger.write(lambda tx: save_states(tx, [server]))
    api.operations.hosts.set_forced_down("a", True)

    assert (listed(api, "ACTIVE"), listed(api, "UNKNOWN")) == (set(), {server.id})
    assert (seen(api, server)["status"], show_fleet(api)["a"]["stranded"]) == ("UNKNOWN", 1)
    assert "server-stranded" in {each["code"] for each in audit(api)["violations"]}


def test_a_silent_host_is_reported_though_its_guests_may_run(api):
    server = running_server(api)
    assert audit(api)["warnings"] == []
    silence(api, "a")

    assert gauge(api, "hostler_stranded_servers") == {"down": 1}
    assert show_fleet(api)["a"]["stranded"] == 1
    assert audit(api)["warnings"][0].startswith("1 server is on a, which does not answer.")
    assert seen(api, server)["host_status"] == "UNKNOWN"
