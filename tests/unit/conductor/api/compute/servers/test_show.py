import re

import pytest

from conductor.api.routes import COMPUTE
from hostler.ledger.servers import events
from hostler.model.servers import ActionEvent, Fault, State, Task
from tests.support.api import IMAGE

ROUTES = [r for r in COMPUTE.routes if r.path.startswith("/servers") and "migrations" not in r.path]
EXTENDED = "OS-EXT-SRV-ATTR:"


@pytest.fixture
def path(api, land):
    return f"/servers/{land(api, api.member.boot())}"


def test_another_projects_server_is_missing_on_every_route(api, path):
    bodies = {
        "update": {"server": {}},
        "reboot": {"reboot": {"type": "SOFT"}},
        "rebuild": {"rebuild": {"imageRef": IMAGE.id}},
        "resize": {"resize": {"flavorRef": "2"}},
        "create_image": {"createImage": {"name": "a"}},
        "os-create-backup": {"createBackup": {"name": "a", "backup_type": "daily", "rotation": 1}},
        "server-metadata:create": {"metadata": {}},
        "server-metadata:update_all": {"metadata": {}},
        "server-metadata:update": {"meta": {"x": ""}},
        "os-server-tags:update_all": {"tags": []},
        "os-attach-interfaces:create": {"interfaceAttachment": {}},
        "os-security-groups:add": {"addSecurityGroup": {"name": "a"}},
        "os-security-groups:remove": {"removeSecurityGroup": {"name": "a"}},
        "os-floating-ips:add": {"addFloatingIp": {"address": "192.0.2.1"}},
        "os-floating-ips:remove": {"removeFloatingIp": {"address": "192.0.2.1"}},
        "os-multinic:add": {"addFixedIp": {"networkId": IMAGE.id}},
        "os-multinic:remove": {"removeFixedIp": {"address": "10.0.0.2"}},
    }
    for_admins = ("migrate", "os-migrateLive", "evacuate", "os-resetState", "shelveOffload")
    for route in (r for r in ROUTES if "{server_id}" in r.path and r.action not in for_admins):
        if route.path.endswith("/diagnostics"):  # for admins too
            continue
        rule = route.rule.removeprefix("os_compute_api:").removeprefix("servers:")
        body = bodies.get(rule) or (route.action and {route.action: None})
        url = re.sub(r"\{\w+\}", "x", route.path.replace("/servers/{server_id}", path))
        response = api.stranger.request(
            route.method, url, body, version=f"2.{route.until}", expect=404
        )
        assert response.message.startswith("Instance "), route


def test_fields_appear_at_their_microversions(api, path):
    added, before = {}, set(api.member.get(path).json["server"])
    for minor in range(2, 97):
        fields = set(api.member.get(path, version=f"2.{minor}").json["server"])
        added |= dict.fromkeys(fields ^ before, minor)
        before = fields
    assert added == {
        "locked": 9,
        "description": 19,
        "tags": 26,
        "trusted_image_certificates": 63,
        "server_groups": 71,
        "locked_reason": 73,
        f"{EXTENDED}hostname": 90,
        "pinned_availability_zone": 96,
    }
    assert "id" in api.member.get(path, version="2.46").json["server"]["flavor"]
    assert "id" not in api.member.get(path, version="2.47").json["server"]["flavor"]


def test_only_admins_see_hosts_and_details(api, land):
    fault = Fault(message="It broke.", detail="on host-1", at=0.0)
    failed = land(api, api.member.boot(), state=State.ERROR, task=Task.ABANDONING, fault=fault)
    path = f"/servers/{failed}"
    own, whole = (c.get(path, version="2.96").json["server"] for c in (api.reader, api.admin))
    assert "host-1" not in str(own)
    assert (own["status"], own["OS-EXT-STS:task_state"]) == ("ERROR", None)
    assert own["fault"] == {"code": 500, "created": "1970-01-01T00:00:00Z", "message": "It broke."}
    assert (whole[f"{EXTENDED}host"], whole["host_status"]) == ("host-1", "UP")
    assert whole["fault"]["details"] == "on host-1"


def test_an_update_changes_only_what_it_names(api):
    path = f"/servers/{api.member.boot(description='kept', accessIPv4='192.0.2.1')}"
    change = {"server": {"name": "new", "hostname": "h", "accessIPv4": ""}}
    updated = api.member.put(path, change, version="2.96").json["server"]
    assert updated == api.member.get(path, version="2.96").json["server"]
    assert [updated[key] for key in ("name", "description", "accessIPv4")] == ["new", "kept", ""]
    assert "key_name" not in api.member.put(path, {"server": {}}, version="2.74").json["server"]


@pytest.mark.parametrize(
    ("action", "state", "status", "task"),
    [
        ({"os-stop": None}, State.ACTIVE, "ACTIVE", "powering-off"),
        ({"os-start": {}}, State.STOPPED, "SHUTOFF", "powering-on"),
        ({"reboot": {"type": "soft"}}, State.ACTIVE, "REBOOT", "rebooting"),
        ({"reboot": {"type": "HARD"}}, State.ACTIVE, "HARD_REBOOT", "rebooting_hard"),
        ({"forceDelete": None}, State.ACTIVE, "ACTIVE", "deleting"),
    ],
)
def test_actions(api, land, action, state, status, task):
    path = f"/servers/{land(api, api.member.boot(), state=state)}"
    api.member.post(f"{path}/action", action, expect=202)
    server = api.member.get(path).json["server"]
    assert (server["status"], server["OS-EXT-STS:task_state"]) == (status, task)


def test_an_action_out_of_turn_is_a_conflict(api, path):
    assert "conflictingRequest" in api.member.post(f"{path}/action", {"os-start": None}).json


def test_metadata(api, path):
    member, path = api.member, f"{path}/metadata"
    member.put(path, {"metadata": {"a": "1", "b": "2"}}, expect=200)
    assert member.post(path, {"metadata": {"b": "3"}}).json == {"metadata": {"a": "1", "b": "3"}}
    member.put(f"{path}/c", {"meta": {"c": "4"}}, expect=200)
    member.put(f"{path}/c", {"meta": {"d": "4"}}, expect=400)
    member.delete(f"{path}/a", expect=204)
    member.delete(f"{path}/a", expect=404)
    member.post(path, {"metadata": {str(n): "" for n in range(127)}}, expect=403)
    assert member.get(f"{path}/c").json == {"meta": {"c": "4"}}
    assert member.get(path).json == {"metadata": {"b": "3", "c": "4"}}


def test_a_misspelt_wish_for_recovery_is_refused(api, path):
    body = {"metadata": {"hostler:recover": "fresh_disk"}}
    refusal = str(api.member.post(f"{path}/metadata", body, expect=400).json)
    assert "hostler:recover: it must be" in refusal and "fresh-disk" in refusal
    api.member.post(f"{path}/metadata", {"metadata": {"hostler:recover": "fresh-disk"}}, expect=200)


def test_tags(api, path):
    def send(method, suffix="", body=None):
        return api.member.request(method, f"{path}/tags{suffix}", body, version="2.26")

    assert send("PUT", body={"tags": ["b", "a", "b"]}).json == {"tags": ["a", "b"]}
    asked = [("PUT", "/é"), ("PUT", "/é"), ("GET", "/é"), ("DELETE", "/a"), ("GET", "/a")]
    assert [send(*each).status for each in asked] == [201, 204, 204, 204, 404]
    assert send("PUT", "/a,b").status == 400
    assert send("GET").json == {"tags": ["b", "é"]}
    send("PUT", body={"tags": [str(n) for n in range(50)]})
    assert send("PUT", "/more").status == 400
    assert send("DELETE").status == 204
    assert send("GET").json == {"tags": []}


def test_history_shows_each_attempt_and_outlives_the_server(api):
    server_id = api.member.boot()
    path, request_id = f"/servers/{server_id}/os-instance-actions", api.cloud.driven[0].request_id
    step = {"server_id": server_id, "request_id": request_id, "step": Task.SPAWNING}
    step |= {"started_at": 1.0, "finished_at": 2.0}
    failed = ActionEvent(**step, host="host-1", failure="Re-scheduled.", detail="secret")
    api.ledger.write(lambda tx: events.add(tx, [failed]))
    assert api.member.get(path).json["instanceActions"][0]["message"] == "Error"
    api.ledger.write(lambda tx: events.add(tx, [ActionEvent(**step, host="host-2")]))

    def create_as(client, version):
        return client.get(f"{path}/{request_id}", version=version).json["instanceAction"]

    assert "events" not in create_as(api.member, "2.50")
    assert "details" not in create_as(api.member, "2.83")["events"][1]
    own = create_as(api.member, "2.84")
    assert own["message"] is None
    assert [(e["event"], e["result"], e["details"]) for e in own["events"]] == [
        ("compute__do_build_and_run_instance", "Success", None),
        ("compute__do_build_and_run_instance", "Error", "Re-scheduled."),
    ]
    assert "secret" not in str(own) and "host-1" not in str(own)
    whole = create_as(api.admin, "2.84")["events"][1]
    assert (whole["host"], whole["traceback"]) == ("host-1", "Re-scheduled.\nsecret")

    api.member.delete(f"/servers/{server_id}", expect=204)
    api.member.get(f"/servers/{server_id}", expect=404)
    api.member.get(path, version="2.20", expect=404)
    page = api.member.get(f"{path}?limit=1", version="2.58").json
    rest = api.member.get(
        page["links"][0]["href"].removeprefix("http://cloud.test"), version="2.58"
    )
    actions = page["instanceActions"] + rest.json["instanceActions"]
    assert [action["action"] for action in actions] == ["delete", "create"]
