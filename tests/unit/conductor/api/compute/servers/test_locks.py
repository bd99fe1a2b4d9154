import pytest

from conductor.api.routes import COMPUTE
from conductor.lifecycle.actions import ACTIONS, CONFIRM, MOVES, REVERT
from hostler.model.guests import Operation
from tests.support.api import IMAGE

ROUTES = [r for r in COMPUTE.routes if r.path.startswith("/servers") and "migrations" not in r.path]
CHANGES = {
    **{
        ("POST", row.name): {row.name: None}
        for row in (*ACTIONS.values(), *MOVES.values(), CONFIRM, REVERT)
    },
    **{("POST", name): {name: None} for name in ("shelve", "unshelve")},
    ("PUT", ""): {"server": {"name": "new"}},
    ("DELETE", ""): None,
    ("POST", "/metadata"): {"metadata": {"k": "v"}},
    ("PUT", "/metadata"): {"metadata": {"k": "v"}},
    ("PUT", "/metadata/{key}"): {"meta": {"k": "v"}},
    ("DELETE", "/metadata/{key}"): None,
    ("PUT", "/tags"): {"tags": ["t"]},
    ("DELETE", "/tags"): None,
    ("PUT", "/tags/{tag}"): None,
    ("DELETE", "/tags/{tag}"): None,
    ("POST", "/os-interface"): {},
    ("DELETE", "/os-interface/{port_id}"): None,
    ("POST", "addFixedIp"): {"addFixedIp": {"networkId": IMAGE.id}},
    ("POST", "removeFixedIp"): {"removeFixedIp": {"address": "10.0.0.2"}},
    ("POST", "reboot"): {"reboot": {"type": "HARD"}},
    ("POST", "rebuild"): {"rebuild": {"imageRef": IMAGE.id}},
    ("POST", "resize"): {"resize": {"flavorRef": "2"}},
}
FOR_ADMINS = {"migrate", "os-migrateLive", "evacuate", "os-resetState", "shelveOffload"}
HARMLESS = {"lock", "unlock", "os-getConsoleOutput", "restore", "createImage", "createBackup"}
# As in Nova. The Networking API, which knows of no locks, can do the same.
HARMLESS |= {"addSecurityGroup", "removeSecurityGroup", "addFloatingIp", "removeFloatingIp"}


def act(client, server_id, action, arguments=None, expect=202, version="2.96"):
    path = f"/servers/{server_id}/action"
    return client.post(path, {action: arguments}, version=version, expect=expect)


def shown(api, server_id):
    return api.member.get(f"/servers/{server_id}", version="2.96").json["server"]


def test_every_change_to_a_locked_server_is_refused(api, land):
    server_id = land(api, api.member.boot(metadata={"k": "old"}, tags=["t"]))
    act(api.member, server_id, "lock")
    before = shown(api, server_id)
    for route in ROUTES:
        if route.method == "GET" or "{server_id}" not in route.path or route.action in HARMLESS:
            continue
        if route.action in FOR_ADMINS:
            act(api.member, server_id, route.action, expect=403)
            continue
        body = CHANGES[route.method, route.action or route.path.partition("}")[2]]
        path = route.path.format(server_id=server_id, key="k", tag="t", port_id="p")
        version = f"2.{route.until}"
        refusal = api.member.request(route.method, path, body, version=version, expect=409)
        assert "is locked" in refusal.message
    assert shown(api, server_id) == before
    act(api.admin, server_id, "os-stop")


def test_a_lock_that_comes_after_the_lookup_still_holds(api, land, monkeypatch):
    server_id, really_act = land(api, api.member.boot()), api.operations.servers.act

    def late(caller, *arguments):
        assert arguments[1] is Operation.DESTROY
        act(api.admin, server_id, "lock")
        really_act(caller, *arguments)

    monkeypatch.setattr(api.operations.servers, "act", late)
    api.member.delete(f"/servers/{server_id}", expect=409)


def test_an_admins_lock_outranks_the_owners(api):
    server_id = api.member.boot()
    act(api.member, server_id, "lock", {"locked_reason": "mine"})
    act(api.admin, server_id, "lock", {"locked_reason": "<audit>"})
    act(api.member, server_id, "lock", {"locked_reason": "mine again"})
    act(api.member, server_id, "unlock", expect=403)
    assert shown(api, server_id)["locked_reason"] == "<audit>"
    act(api.admin, server_id, "unlock")
    assert [shown(api, server_id)[key] for key in ("locked", "locked_reason")] == [False, None]
    history = api.member.get(f"/servers/{server_id}/os-instance-actions").json["instanceActions"]
    assert [each["action"] for each in history] == ["unlock", "lock", "lock", "create"]
    refusal = act(api.member, server_id, "lock", {"locked_reason": "x"}, 400, "2.72")
    assert "locked_reason" in refusal.message


@pytest.mark.parametrize("query", ["locked=true", "sort_key=locked&limit=1"])
def test_listing_by_lock(any_api, query):
    api = any_api
    locked, free = api.member.boot(), api.member.boot()
    act(api.member, locked, "lock")

    def listed(query):
        found = api.member.get(f"/servers?{query}", version="2.73", expect=200).json["servers"]
        return [server["id"] for server in found]

    assert listed(query) == [locked]
    assert listed("locked=false") == listed(f"sort_key=locked&marker={locked}") == [free]
