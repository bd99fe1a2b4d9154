"""No server starts from a withdrawn image, or for a disabled project."""

import pytest
from msgspec.structs import replace

from conductor.servers import service
from hostler.ledger import identity, images, servers
from hostler.ledger.servers.states import save_states
from hostler.model.errors import Conflict, Forbidden
from hostler.model.guests import Operation
from hostler.model.identity import Project
from hostler.model.images import ImageStatus
from hostler.model.leases import LeaseState
from hostler.model.quotas import Usage
from hostler.model.servers import State, Task
from tests.support import values
from tests.support.api import IMAGE, PROJECT
from tests.support.manual import (
    create_servers,
    driven_tasks,
    finish_task,
    get_server,
    place_server,
    quota_usage,
)
from tests.unit.conductor.api.compute.leases.leasing import change, submitted
from tests.unit.conductor.leases.steps import get_lease, running_lease, servers_of
from tests.unit.conductor.moves.steps import (
    COLD,
    EVACUATION,
    NAMES,
    begin_move,
    boot,
    check_at_rest,
    cloud_for_moves,
    end_of_move,
    get_leftovers,
    last_move,
    register_with_guests,
    request_action,
    run_all,
    shut_down_inside,
    time_passes,
)

IMAGE_PATH = f"/image/v2/images/{IMAGE.id}"


@pytest.fixture
def cloud(make_cloud):
    return cloud_for_moves(make_cloud)


def withdraw(cloud, status=ImageStatus.DEACTIVATED, cancel=True):
    cloud.ledger.write(lambda tx: images.save(tx, replace(values.IMAGE, status=status)))
    if cancel:
        cloud.operations.servers.cancel_builds(values.IMAGE.id)


def disable(cloud):
    project = Project(id="project", name="project", enabled=False)
    cloud.ledger.write(lambda tx: identity.add_project(tx, project))
    cloud.operations.servers.cancel_builds("project")


def share_storage(cloud):
    cloud.agents.storage = "nfs"
    for host in NAMES:
        register_with_guests(cloud, host)


def _deactivate(api):
    api.admin.post(f"{IMAGE_PATH}/actions/deactivate", expect=204)


def _make_private(api):
    patch = [{"op": "replace", "path": "/visibility", "value": "private"}]
    api.admin.patch(IMAGE_PATH, patch, expect=200)


def _disable(api):
    api.admin.patch(f"/identity/v3/projects/{PROJECT}", {"project": {"enabled": False}}, expect=200)


@pytest.mark.parametrize(
    ("edit", "words"),
    [(_deactivate, "is deactivated"), (_make_private, "no longer open"), (_disable, "is disabled")],
)
def test_an_edit_ends_the_builds_and_tells_the_leases_why_they_wait(make_api, edit, words):
    api = make_api()
    server_id = api.member.boot()
    lease_id = submitted(api.member, start="best_effort")["id"]
    change(api, lease_id, state=LeaseState.QUEUED)
    edit(api)
    server = api.admin.get(f"/servers/{server_id}").json["server"]
    assert server["status"] == "ERROR"
    assert words in server["fault"]["message"]
    lease = api.admin.get(f"/leases/{lease_id}").json["lease"]
    assert lease["state"] == "queued"
    assert words in lease["reason"]
    assert words in lease["waits_for"]


@pytest.mark.parametrize("block", [withdraw, disable])
def test_builds_end_in_batches_and_built_servers_run_on(make_cloud, any_ledger, block, monkeypatch):
    cloud = cloud_for_moves(make_cloud, any_ledger)
    monkeypatch.setattr(service, "_MOST_PER_TRANSACTION", 2)
    built, sent = boot(cloud), place_server(cloud, "b")
    unplaced = [server.id for server in create_servers(cloud, max_count=5)]
    block(cloud)
    assert {(s.state, s.task) for s in cloud.read(servers.get_many, unplaced).values()} == {
        (State.ERROR, None)
    }
    assert (sent.id, Task.ABANDONING) in driven_tasks(cloud)
    finish_task(cloud, get_server(cloud, sent), power=None)
    assert (get_server(cloud, built).state, quota_usage(cloud)) == (
        State.ACTIVE,
        Usage(1, 1, 1024, 1),
    )


def test_a_build_that_a_dead_conductor_left_is_not_sent_again(cloud):
    sent = place_server(cloud, "a")
    withdraw(cloud, cancel=False)
    cloud.driven.clear()
    time_passes(cloud, cloud.conf.conductor.resend_interval)
    assert driven_tasks(cloud) == [(sent.id, Task.ABANDONING)]


def test_a_disabled_project_gets_no_new_server_and_no_stopped_one_is_started(cloud):
    running, stopped = boot(cloud), boot(cloud)
    shut_down_inside(cloud, stopped, "a")
    disable(cloud)
    with pytest.raises(Forbidden, match="disabled"):
        create_servers(cloud)
    for id_, operation in [
        (stopped, Operation.START),
        (stopped, Operation.HARD_REBOOT),
        (running, Operation.REBUILD),
    ]:
        with pytest.raises(Conflict, match="its project is disabled"):
            request_action(cloud, id_, operation)
    assert run_all(cloud, begin_move(cloud, running, COLD)).endswith(
        "arrive b"
    )  # it can still be drained


@pytest.mark.parametrize("status", [ImageStatus.DEACTIVATED, ImageStatus.DELETED])
def test_an_evacuation_makes_no_disk_from_a_withdrawn_image(cloud, status):
    id_ = boot(cloud)
    withdraw(cloud, status)
    with pytest.raises(Conflict, match=f"would need a new disk, and its image .* {status}"):
        begin_move(cloud, id_, EVACUATION)
    assert check_at_rest(cloud) == []
    assert get_server(cloud, id_).host == "a"


def test_an_evacuation_that_waits_for_a_scheduler_keeps_the_old_disk(cloud):
    id_ = begin_move(cloud, boot(cloud), EVACUATION)
    withdraw(cloud)
    assert run_all(cloud, id_) == ""
    assert (end_of_move(cloud, id_)[:2], get_leftovers(cloud)) == (("error", "a"), [])


def test_an_evacuation_on_shared_storage_needs_no_image(cloud):
    share_storage(cloud)
    id_ = boot(cloud)
    withdraw(cloud)
    run_all(cloud, begin_move(cloud, id_, EVACUATION, fresh_disk=True))
    assert end_of_move(cloud, id_) == ("done", "b", State.ACTIVE)
    assert last_move(cloud, id_).shared


@pytest.mark.parametrize("first", [True, False])
def test_an_evacuation_leaves_a_disabled_project_s_server_off(cloud, first):
    id_ = boot(cloud)
    if first:
        disable(cloud)
    begin_move(cloud, id_, EVACUATION)
    if not first:
        disable(cloud)
    run_all(cloud, id_)
    assert end_of_move(cloud, id_) == ("done", "b", State.STOPPED)


def test_a_requeued_server_starts_from_its_lease_s_image_and_not_from_a_rebuild_s(cloud):
    lease_id = running_lease(cloud, count=1)
    (server,) = servers_of(cloud, lease_id)
    rebuilt = replace(server, spec=replace(server.spec, image=replace(values.IMAGE, id="later")))
    cloud.ledger.write(lambda tx: servers.save_rebuilds(tx, [rebuilt]))
    requeueing = replace(rebuilt, task=Task.REQUEUEING, generation=server.generation + 1)
    cloud.ledger.write(lambda tx: save_states(tx, [requeueing]))
    finish_task(cloud, requeueing, power=None)
    assert get_server(cloud, server.id).spec == get_lease(cloud, lease_id).spec
