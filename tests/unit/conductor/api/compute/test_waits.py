"""An explanation says what a server waits for, and tells an owner nothing of hosts."""

import json

import pytest
from msgspec.structs import replace

from hostler.cli import explain as cli_explain
from hostler.cli.output import Terminal
from hostler.ledger.hosts import processes
from hostler.ledger.servers.states import save_states
from hostler.model.hosts import Role
from hostler.model.servers import Task
from tests.unit.conductor.api.compute.planned import (
    add_hosts,
    decided_server,
    get_server,
    reserve,
    running_server,
    show_lease,
    with_scheduler,
)
from tests.unit.conductor.api.compute.servers import moving

HOST, OTHER = "kvm-one", "kvm-two"


@pytest.fixture
def api(make_api):
    return with_scheduler(make_api, [HOST])


def explain(client, server_id):
    return client.get(f"/hostler/explain/{server_id}", expect=200).json


def test_a_reboot_on_a_host_whose_agent_died(api, capsys):
    server = running_server(api)
    assert explain(api.admin, server.id)["waiting"] is None
    api.cloud.now += 5
    api.member.post(f"/servers/{server.id}/action", {"reboot": {"type": "SOFT"}}, expect=202)
    assert "The host is up" in explain(api.admin, server.id)["waiting"]["advice"]
    api.cloud.now += 30  # too soon for the host to count as down

    body = explain(api.admin, server.id)

    waiting = body["waiting"]
    assert (waiting["task"], waiting["host"], waiting["seconds"]) == ("rebooting", HOST, 30)
    assert waiting["since"] == "2030-01-01T00:00:05Z" < waiting["times_out_at"]
    assert waiting["waits_for"].startswith(f"It waits for host {HOST} to reboot it.")
    assert "has not answered since 2030-01-01T00:00:00Z" in waiting["waits_for"]
    assert f"Start the compute agent on {HOST}" in waiting["advice"]
    cli_explain.show_decision(Terminal(), body)
    assert capsys.readouterr().out.startswith(
        "Server vm has been waiting since 2030-01-01T00:00:05Z"
    )

    own = explain(api.member, server.id)
    assert "has not answered" in own["waiting"]["waits_for"] and own.keys() == body.keys()
    cli_explain.show_decision(Terminal(), own)
    assert HOST not in json.dumps(own) + capsys.readouterr().out
    api.stranger.get(f"/hostler/explain/{server.id}", expect=404)


@pytest.mark.parametrize("silent", [False, True])
def test_every_task_is_explained_with_no_host_for_the_owner(api, silent):
    add_hosts(api, OTHER)
    plain, mover = running_server(api), get_server(api, moving.moving(api, HOST, OTHER).server_id)
    api.cloud.now += 600 * silent
    for task in Task:
        for server in (plain, mover):
            busy = replace(server, task=task, task_started_at=api.cloud.now - 7)
            api.ledger.write(lambda tx, busy=busy: save_states(tx, [busy]))
            own = explain(api.member, server.id)
            assert (own["waiting"]["task"], own["waiting"]["seconds"]) == (task, 7)
            assert "waits for" in own["waiting"]["waits_for"] and own["waiting"]["advice"]
            assert "kvm-" not in json.dumps(own)


def test_a_boot_says_if_no_scheduler_reports(api):
    server_id = api.member.boot()
    assert "Start a scheduler" in explain(api.admin, server_id)["waiting"]["advice"]
    api.ledger.write(lambda tx: processes.beat(tx, Role.SCHEDULER, ["control"]))
    assert "No scheduler" not in explain(api.admin, server_id)["waiting"]["waits_for"]


def test_a_server_with_no_task_may_wait_for_its_host_its_owner_or_its_lease(api):
    server = running_server(api)
    add_hosts(api, OTHER)
    resized = moving.resized(api, HOST, OTHER).server_id
    lease_id = reserve(api, "1")
    api.operations.hosts.set_forced_down(HOST, True)

    assert "--lose-disks" in explain(api.admin, server.id)["waiting"]["advice"]
    assert "stranded" in explain(api.member, server.id)["waiting"]["waits_for"]
    assert "resize confirm" in explain(api.member, resized)["waiting"]["advice"]
    leased = explain(api.member, show_lease(api, lease_id)["servers"][0])
    assert lease_id in leased["waiting"]["advice"]


def test_an_owner_learns_of_a_refusal_without_its_hosts(api, capsys):
    running_server(api, "whole")
    own = explain(api.member, decided_server(api, "whole").id)
    cli_explain.show_decision(Terminal(), own)
    shown = capsys.readouterr().out
    assert (own["refusal"]["code"], own["refusal"]["outlook"]) == ("cpu-full", "not-now")
    assert "It needs 8 vCPUs" in shown and HOST not in json.dumps(own) + shown
