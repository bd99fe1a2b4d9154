import pytest

from hostler.model.identity import Caller
from hostler.model.moves import MoveKind, MoveStatus
from hostler.model.servers import State, Task
from tests.support.api import ADMIN_PROJECT, PROJECT
from tests.unit.conductor.api.compute.servers import moving

MEMBER = Caller("member-id", PROJECT, frozenset({"member"}), "req-resize")
COLD, RESIZE, LIVE, EVACUATION = MoveKind


def plant(api):
    moving.add_hosts(api, "a", "b", "c")
    return [
        moving.moving(api, "a", "b"),
        moving.resized(api, "b", "c"),
        moving.moving(api, "c", "a", RESIZE, MoveStatus.MIGRATING, caller=MEMBER),
    ]


def listed(client, query="", version="2.96"):
    return client.get(f"/os-migrations?{query}", version=version, expect=200).json["migrations"]


def test_each_filter_narrows_the_list_which_is_newest_first(api):
    live, cold, resize = plant(api)
    expected = {
        "": [resize, cold, live],
        "host=a": [resize, live],
        "source_compute=a": [live],
        f"instance_uuid={cold.server_id.upper()}": [cold],
        "status=finished": [cold],
        "status=post-migrating": [],
        "migration_type=resize": [resize],
        "migration_type=migration&host=a": [],
        "user_id=member-id": [resize],
        f"project_id={ADMIN_PROJECT}": [cold, live],
        "hidden=false": [resize, cold, live],
        "hidden=true": [],
        "changes-since=2999-01-01": [],
        "changes-before=1970-01-01": [],
        "changes-since=1970-01-01&changes-before=2999-01-01": [resize, cold, live],
    }
    for query, moves in expected.items():
        assert [each["id"] for each in listed(api.admin, query)] == [m.id for m in moves], query
    for query in ("migration_type=warm", "marker=none", "colour=red"):
        reply = api.admin.get(f"/os-migrations?{query}", version="2.96", expect=400)
        assert query.partition("=")[0] in reply.message


def test_pages_follow_one_another(api):
    planted, seen, path = plant(api), [], "/os-migrations?limit=2"
    while path:
        page = api.admin.get(path, version="2.59", expect=200).json
        seen.append([each["uuid"] for each in page["migrations"]])
        path = page.get("migrations_links", [{"href": ""}])[0]["href"].partition("/v2.1")[2]
    assert seen == [[planted[2].uuid, planted[1].uuid], [planted[0].uuid]]


def test_fields_come_with_their_microversions(api):
    live = plant(api)[0]
    fields = {v: set(listed(api.admin, version=f"2.{v}")[-1]) for v in (22, 23, 58, 59, 79, 80)}
    assert fields[23] - fields[22] == {"migration_type", "links"}
    assert fields[59] - fields[58] == {"uuid"}
    assert fields[80] - fields[79] == {"user_id", "project_id"}
    *others, entry = listed(api.admin)
    assert not any("links" in each for each in others)
    assert (entry["source_compute"], entry["dest_compute"]) == ("a", "b")
    shown = api.admin.get(entry["links"][0]["href"].partition("/v2.1")[2], version="2.59").json
    assert (shown["migration"]["uuid"], shown["migration"]["status"]) == (live.uuid, "running")


def test_a_list_that_is_opened_to_members_shows_no_host_and_no_other_project(make_api, tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text('"os_compute_api:os-migrations:index": "role:member"\n')
    api = make_api(oslo_policy={"policy_file": str(policy)})
    live, cold, resize = plant(api)
    shown = [(each["uuid"], each["source_node"], each["dest_host"]) for each in listed(api.member)]
    assert shown == [(move.uuid, None, None) for move in (resize, cold, live)]
    assert listed(api.stranger) == []
    for query in ("host=a", "source_compute=a", f"project_id={ADMIN_PROJECT}"):
        api.member.get(f"/os-migrations?{query}", version="2.96", expect=403)
    api.stranger.get(f"/os-migrations?marker={live.uuid}", version="2.96", expect=400)


def test_a_servers_migrations_are_its_own_live_ones(api):
    live, cold, _ = plant(api)

    def ask(method, server, rest=""):
        return api.admin.request(method, f"/servers/{server}/migrations{rest}", version="2.65")

    assert [each["id"] for each in ask("GET", live.server_id).json["migrations"]] == [live.id]
    assert ask("GET", live.server_id, f"/{live.uuid}").json["migration"]["id"] == live.id
    assert ask("GET", cold.server_id).json == {"migrations": []}
    assert ask("GET", cold.server_id, f"/{cold.id}").status == 404
    assert ask("DELETE", cold.server_id, f"/{cold.id}").status == 400
    assert ask("DELETE", cold.server_id, f"/{live.id}").status == 404


PHASES = [
    (COLD, "preparing", Task.PREPARING, State.STOPPED, "RESIZE", "resize_prep"),
    (RESIZE, "migrating", Task.SENDING, State.ACTIVE, "RESIZE", "resize_migrating"),
    (RESIZE, "migrating", Task.ARRIVING, State.ACTIVE, "RESIZE", "resize_finish"),
    (RESIZE, "finished", None, State.RESIZED, "VERIFY_RESIZE", None),
    (COLD, "confirming", Task.DISCARDING, State.RESIZED, "VERIFY_RESIZE", "resize_confirming"),
    (COLD, "confirming", Task.DISCARDING, State.STOPPED, "RESIZE", "resize_confirming"),
    (COLD, "reverting", Task.DISCARDING, State.RESIZED, "REVERT_RESIZE", "resize_reverting"),
    (LIVE, "running", Task.SENDING, State.ACTIVE, "MIGRATING", "migrating"),
    (EVACUATION, "migrating", Task.ARRIVING, State.ERROR, "REBUILD", "rebuilding"),
    (COLD, "migrating", Task.SENDING, State.ERROR, "ERROR", "resize_migrating"),
]


@pytest.mark.parametrize(
    "field, name", [("status", "status"), ("OS-EXT-STS:task_state", "task_state")]
)
def test_moving_servers_are_found_by_what_they_show(any_api, field, name):
    api = any_api
    moving.add_hosts(api, "a", "b", vcpus=64, memory_mb=2**17)
    shows = {moving.running(api, "a").id: {"status": "ACTIVE", "task_state": None}}
    for kind, status, task, state, shown, doing in PHASES:
        move = moving.moving(api, "a", "b", kind, MoveStatus(status), task, state)
        shows[move.server_id] = {"status": shown, "task_state": doing}
    wanted = {server_id: each[name] for server_id, each in shows.items()}
    assert {s["id"]: s[field] for s in api.member.get("/servers/detail").json["servers"]} == wanted
    for value in set(wanted.values()) - {None}:
        found = api.member.get(f"/servers?{name}={value}", expect=200).json["servers"]
        assert {s["id"] for s in found} == {id_ for id_ in wanted if wanted[id_] == value}, value


def test_a_moving_server_is_listed_only_under_the_host_and_zone_that_it_shows(any_api):
    moving.add_hosts(any_api, "a", availability_zone="east")
    moving.add_hosts(any_api, "b", availability_zone="west")
    leaving, arrived = moving.moving(any_api, "a", "b"), moving.resized(any_api, "a", "b")
    for query, move in (
        ("host=a", leaving),
        ("host=b", arrived),
        ("availability_zone=east", leaving),
        ("availability_zone=west", arrived),
    ):
        found = any_api.admin.get(f"/servers?all_tenants=1&{query}").json["servers"]
        assert [server["id"] for server in found] == [move.server_id]
