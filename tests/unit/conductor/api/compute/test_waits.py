"""An explanation says what a server waits for, and tells an owner nothing of hosts."""

import json

import pytest
from msgspec.structs import replace

from hostler.cli.explain import display
from hostler.cli.output import Terminal
from hostler.ledger.hosts import processes
from hostler.ledger.servers.states import save_states
from hostler.model.hosts import Role
from hostler.model.servers import Task
from tests.unit.conductor.api.compute.planned import Planned
from tests.unit.conductor.api.compute.servers import moving

HOST, OTHER = "kvm-one", "kvm-two"


@pytest.fixture
def cloud(ledger, tmp_path):
    return Planned(ledger, tmp_path, [HOST])


def explain(client, server_id):
    return client.get(f"/hostler/explain/{server_id}", expect=200).json


def test_a_reboot_on_a_host_whose_agent_died(cloud, capsys):
    server = cloud.running()
    assert explain(cloud.admin, server.id)["waiting"] is None
    cloud.now += 5
    cloud.member.post(f"/servers/{server.id}/action", {"reboot": {"type": "SOFT"}}, expect=202)
    assert "The host is up" in explain(cloud.admin, server.id)["waiting"]["advice"]
    cloud.now += 30  # too soon for the host to count as down

    body = explain(cloud.admin, server.id)

    waiting = body["waiting"]
    assert (waiting["task"], waiting["host"], waiting["seconds"]) == ("rebooting", HOST, 30)
    assert waiting["since"] == "2030-01-01T00:00:05Z" < waiting["times_out_at"]
    assert waiting["waits_for"].startswith(f"It waits for host {HOST} to reboot it.")
    assert "has not answered since 2030-01-01T00:00:00Z" in waiting["waits_for"]
    assert f"Start the compute agent on {HOST}" in waiting["advice"]
    display.show_decision(Terminal(), body)
    assert capsys.readouterr().out.startswith(
        "Server vm has been waiting since 2030-01-01T00:00:05Z"
    )

    own = explain(cloud.member, server.id)
    assert "has not answered" in own["waiting"]["waits_for"] and own.keys() == body.keys()
    display.show_decision(Terminal(), own)
    assert HOST not in json.dumps(own) + capsys.readouterr().out
    cloud.stranger.get(f"/hostler/explain/{server.id}", expect=404)


@pytest.mark.parametrize("silent", [False, True])
def test_every_task_is_explained_with_no_host_for_the_owner(cloud, silent):
    cloud.add_hosts(OTHER)
    plain, mover = cloud.running(), cloud.server(moving.moving(cloud, HOST, OTHER).server_id)
    cloud.now += 600 * silent
    for task in Task:
        for server in (plain, mover):
            busy = replace(server, task=task, task_started_at=cloud.now - 7)
            cloud.ledger.write(lambda tx, busy=busy: save_states(tx, [busy]))
            own = explain(cloud.member, server.id)
            assert (own["waiting"]["task"], own["waiting"]["seconds"]) == (task, 7)
            assert "waits for" in own["waiting"]["waits_for"] and own["waiting"]["advice"]
            assert "kvm-" not in json.dumps(own)


def test_a_boot_says_if_no_scheduler_reports(cloud):
    server_id = cloud.member.boot()
    assert "Start a scheduler" in explain(cloud.admin, server_id)["waiting"]["advice"]
    cloud.ledger.write(lambda tx: processes.beat(tx, Role.SCHEDULER, ["control"]))
    assert "No scheduler" not in explain(cloud.admin, server_id)["waiting"]["waits_for"]


def test_a_server_with_no_task_may_wait_for_its_host_its_owner_or_its_lease(cloud):
    server = cloud.running()
    cloud.add_hosts(OTHER)
    resized = moving.resized(cloud, HOST, OTHER).server_id
    lease_id = cloud.reserve("1")
    cloud.operations.hosts.set_forced_down(HOST, True)

    assert "--lose-disks" in explain(cloud.admin, server.id)["waiting"]["advice"]
    assert "stranded" in explain(cloud.member, server.id)["waiting"]["waits_for"]
    assert "resize confirm" in explain(cloud.member, resized)["waiting"]["advice"]
    leased = explain(cloud.member, cloud.shown(lease_id)["servers"][0])
    assert lease_id in leased["waiting"]["advice"]


def test_an_owner_learns_of_a_refusal_without_its_hosts(cloud, capsys):
    cloud.running("whole")
    own = explain(cloud.member, cloud.decided("whole").id)
    display.show_decision(Terminal(), own)
    shown = capsys.readouterr().out
    assert (own["refusal"]["code"], own["refusal"]["outlook"]) == ("cpu-full", "not-now")
    assert "It needs 8 vCPUs" in shown and HOST not in json.dumps(own) + shown
