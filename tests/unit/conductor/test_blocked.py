"""No server starts from a withdrawn image, or for a disabled project."""

import pytest
from msgspec.structs import replace

from conductor.servers import blocked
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
from tests.unit.conductor.api.compute.leases.leasing import change, submitted
from tests.unit.conductor.moves.bench import COLD, EVACUATION, NAMES, MoveBench

IMAGE_PATH = f"/image/v2/images/{IMAGE.id}"


@pytest.fixture
def bench(ledger):
    return MoveBench(ledger)


def withdraw(bench, status=ImageStatus.DEACTIVATED, call_off=True):
    bench.ledger.write(lambda tx: images.save(tx, replace(values.IMAGE, status=status)))
    if call_off:
        bench.operations.servers.call_off_builds(values.IMAGE.id)


def disable(bench):
    project = Project(id="project", name="project", enabled=False)
    bench.ledger.write(lambda tx: identity.add_project(tx, project))
    bench.operations.servers.call_off_builds("project")


def share_storage(bench):
    bench.storage = "nfs"
    for host in NAMES:
        bench.register(host)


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
def test_builds_end_in_batches_and_built_servers_run_on(any_ledger, block, monkeypatch):
    bench = MoveBench(any_ledger)
    monkeypatch.setattr(blocked, "_MOST_PER_TRANSACTION", 2)
    built, sent = bench.boot(), bench.place("b")
    unplaced = [server.id for server in bench.create(max_count=5)]
    block(bench)
    assert {(s.state, s.task) for s in bench.read(servers.get_many, unplaced).values()} == {
        (State.ERROR, None)
    }
    assert (sent.id, Task.ABANDONING) in bench.driven
    bench.finish(bench.server(sent), power=None)
    assert (bench[built].state, bench.usage()) == (State.ACTIVE, Usage(1, 1, 1024))


def test_a_build_that_a_dead_conductor_left_is_not_sent_again(bench):
    sent = bench.place("a")
    withdraw(bench, call_off=False)
    bench.driven.clear()
    bench.wait(bench.conf.conductor.resend_interval)
    assert bench.driven == [(sent.id, Task.ABANDONING)]


def test_a_disabled_project_gets_no_new_server_and_no_stopped_one_is_started(bench):
    running, stopped = bench.boot(), bench.boot()
    bench.shut_down_inside(stopped, "a")
    disable(bench)
    with pytest.raises(Forbidden, match="disabled"):
        bench.create()
    for id_, verb in [
        (stopped, Operation.START),
        (stopped, Operation.HARD_REBOOT),
        (running, Operation.REBUILD),
    ]:
        with pytest.raises(Conflict, match="its project is disabled"):
            bench.act(id_, verb)
    assert bench.run(bench.begin(running, COLD)).endswith("arrive b")  # it can still be drained


@pytest.mark.parametrize("status", [ImageStatus.DEACTIVATED, ImageStatus.DELETED])
def test_an_evacuation_makes_no_disk_from_a_withdrawn_image(bench, status):
    id_ = bench.boot()
    withdraw(bench, status)
    with pytest.raises(Conflict, match=f"would need a new disk, and its image .* {status}"):
        bench.begin(id_, EVACUATION)
    assert bench.check_at_rest() == []
    assert bench[id_].host == "a"


def test_an_evacuation_that_waits_for_a_scheduler_keeps_the_old_disk(bench):
    id_ = bench.begin(bench.boot(), EVACUATION)
    withdraw(bench)
    assert bench.run(id_) == ""
    assert (bench.end(id_)[:2], bench.leftovers()) == (("error", "a"), [])


def test_an_evacuation_on_shared_storage_needs_no_image(bench):
    share_storage(bench)
    id_ = bench.boot()
    withdraw(bench)
    bench.run(bench.begin(id_, EVACUATION, fresh_disk=True))
    assert bench.end(id_) == ("done", "b", State.ACTIVE)
    assert bench.last_move(id_).shared


@pytest.mark.parametrize("first", [True, False])
def test_an_evacuation_leaves_a_disabled_project_s_server_off(bench, first):
    id_ = bench.boot()
    if first:
        disable(bench)
    bench.begin(id_, EVACUATION)
    if not first:
        disable(bench)
    bench.run(id_)
    assert bench.end(id_) == ("done", "b", State.STOPPED)


def test_a_requeued_server_starts_from_its_lease_s_image_and_not_from_a_rebuild_s(bench):
    lease_id = bench.running(count=1)
    (server,) = bench.members(lease_id)
    rebuilt = replace(server, spec=replace(server.spec, image=replace(values.IMAGE, id="later")))
    bench.ledger.write(lambda tx: servers.save_rebuilds(tx, [rebuilt]))
    withdrawing = replace(rebuilt, task=Task.REQUEUEING, generation=server.generation + 1)
    bench.ledger.write(lambda tx: save_states(tx, [withdrawing]))
    bench.finish(withdrawing, power=None)
    assert bench[server.id].spec == bench.lease(lease_id).spec
