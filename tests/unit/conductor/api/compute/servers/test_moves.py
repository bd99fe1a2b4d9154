import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from hostler.ledger import flavors, servers
from hostler.model.moves import MoveKind, MoveRequest
from tests.support import values
from tests.support.waiting import until
from tests.unit.conductor.api.compute.servers import moving

COLD, RESIZE, LIVE, EVACUATION = MoveKind
AUTO = {"host": None, "block_migration": "auto"}
OLD = {"host": None, "block_migration": True, "disk_over_commit": False}


def start(api, action, storage=None):
    """A server that the action suits."""
    moving.add_hosts(api, "a", forced_down=action == "evacuate", storage=storage)
    moving.add_hosts(api, "b", storage=storage)
    api.ledger.write(lambda tx: flavors.add(tx, values.flavor(2, id="2", name="large")))
    return moving.running(api, "a").id


def act(api, server_id, version, action, arguments, client=None):
    path, body = f"/servers/{server_id}/action", {action: arguments}
    return (client or api.admin).post(path, body, version=f"2.{version}")


def stored(api, server_id):
    with api.ledger.read() as db:
        return servers.get_many(db, [server_id])[server_id]


@pytest.mark.parametrize(
    "version, action, arguments, asked",
    [
        (1, "migrate", None, MoveRequest(kind=COLD)),
        (56, "migrate", {"host": "b"}, MoveRequest(kind=COLD, host="b")),
        (1, "resize", {"flavorRef": 2}, MoveRequest(kind=RESIZE, flavor_id="2")),
        (
            96,
            "resize",
            {"flavorRef": "http://x/flavors/2"},
            MoveRequest(kind=RESIZE, flavor_id="2"),
        ),
        (24, "os-migrateLive", OLD, MoveRequest(kind=LIVE)),
        (
            25,
            "os-migrateLive",
            AUTO | {"block_migration": "False"},
            MoveRequest(kind=LIVE, shared_only=True),
        ),
        (
            30,
            "os-migrateLive",
            AUTO | {"host": "b", "force": False},
            MoveRequest(kind=LIVE, host="b"),
        ),
        (13, "evacuate", {"onSharedStorage": True}, MoveRequest(kind=EVACUATION, shared_only=True)),
        (13, "evacuate", {"onSharedStorage": False}, MoveRequest(kind=EVACUATION)),
        (94, "evacuate", {"host": "b"}, MoveRequest(kind=EVACUATION, host="b")),
        (95, "evacuate", {}, MoveRequest(kind=EVACUATION, stay_off=True)),
    ],
)
def test_each_field_reaches_the_move(api, version, action, arguments, asked):
    server_id = start(api, action)
    assert act(api, server_id, version, action, arguments).status < 300
    assert stored(api, server_id).move.request == asked


@pytest.mark.parametrize(
    "version, action, arguments, named",
    [
        (55, "migrate", {"host": "b"}, "migrate.host"),
        (56, "migrate", {"host": "nowhere"}, "nowhere"),
        (96, "resize", {"flavorRef": "none"}, "flavor none"),
        (24, "os-migrateLive", OLD | {"block_migration": "auto"}, "block_migration"),
        (24, "os-migrateLive", OLD | {"disk_over_commit": True}, "disk_over_commit"),
        (25, "os-migrateLive", OLD, "disk_over_commit"),
        (67, "os-migrateLive", AUTO | {"host": "b", "force": True}, "force"),
        (68, "os-migrateLive", AUTO | {"force": False}, "force"),
        (13, "evacuate", {"onSharedStorage": False}, "onSharedStorage"),
        (14, "evacuate", {"onSharedStorage": True}, "onSharedStorage"),
        (29, "evacuate", {"host": "b", "force": "True"}, "force"),
        (96, "evacuate", {"adminPass": 1}, "adminPass"),
    ],
)
def test_what_is_not_honoured_is_refused_by_name(api, version, action, arguments, named):
    server_id = start(api, action, storage="pool")
    before, reply = stored(api, server_id), act(api, server_id, version, action, arguments)
    assert (reply.status, named in reply.message) == (400, True), reply
    assert stored(api, server_id) == before


@pytest.mark.parametrize("given, auto", [("AUTO", True), ("MANUAL", False)])
def test_a_resize_carries_its_disk_config_and_shows_the_old_one_meanwhile(api, given, auto):
    server_id, arguments = start(api, "resize"), {"flavorRef": "2", "OS-DCF:diskConfig": given}
    assert act(api, server_id, 1, "resize", arguments, api.member).status == 202
    shown = api.member.get(f"/servers/{server_id}").json["server"]
    assert (shown["status"], shown["OS-DCF:diskConfig"]) == ("RESIZE", "MANUAL")
    assert stored(api, server_id).move.request.auto_disk_config is auto


def test_moves_that_await_a_scheduler_hold_up_no_other_request_of_their_project(api):
    moving.add_hosts(api, *(names := [f"host-{number}" for number in range(12)]))
    ids = [moving.running(api, name).id for name in names]
    decided, waiting = threading.Event(), []

    def await_placement(server_id, *_):
        waiting.append(server_id)
        decided.wait(60)
        return stored(api, server_id).move

    api.operations.moves.await_placement = await_placement
    with ThreadPoolExecutor(len(ids)) as pool:
        try:
            answers = [pool.submit(act, api, each, 96, "migrate", None) for each in ids]
            until(lambda: len(waiting) == len(ids), "every move to begin", timeout=20)
            api.admin.get(f"/servers/{ids[0]}", expect=200)
        finally:
            decided.set()
    assert {answer.result().status for answer in answers} == {202}
