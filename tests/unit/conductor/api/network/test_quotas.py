"""The Networking API's quotas."""

from tests.support.api import IMAGE, OTHER_PROJECT, PROJECT
from tests.unit.conductor.api.network.addressing import V2, delete, ids, new_network, post

QUOTA, QUOTA_SET = f"{V2}/quotas/{PROJECT}", f"/os-quota-sets/{PROJECT}"


def set_quota(api, expect=200, **limits):
    return api.admin.put(QUOTA, {"quota": limits}, expect=expect)


def test_a_create_past_the_quota_is_a_conflict_and_makes_nothing(make_api, any_ledger):
    api = make_api(any_ledger, network_quota={"network": 2})
    first = new_network(api.member)
    reply = api.member.post(f"{V2}/networks", {"networks": [{}, {}]}, expect=409)
    assert reply.json["NeutronError"]["type"] == "OverQuota"
    assert "2 requested, and 1 of 2" in reply.message
    assert ids(api.member, "network") == [first["id"]]
    new_network(api.member)
    assert post(api.admin, "network", project_id=PROJECT).status == 409
    assert post(api.stranger, "network").status == 201
    delete(api.member, "network", first)
    assert post(api.member, "network").status == 201


def test_limits_are_set_shown_and_reset(any_api):
    api, defaults = any_api, any_api.member.get(f"{QUOTA}/default").json["quota"]
    new_network(api.member, "10.0.0.0/24")
    own = defaults | {"network": 1, "port": -1}
    assert set_quota(api, network="1", port=-1).json["quota"] == own
    details = api.member.get(f"{QUOTA}/details").json["quota"]
    assert details["network"] == {"limit": 1, "used": 1, "reserved": 0}
    listed = [{"project_id": PROJECT, "tenant_id": PROJECT, **own}]
    assert [c.get(f"{V2}/quotas").json["quotas"] for c in (api.admin, api.stranger)] == [listed, []]
    assert api.admin.get(f"{V2}/quotas/{OTHER_PROJECT}").json["quota"] == defaults
    api.admin.delete(QUOTA, expect=204)
    assert api.member.get(QUOTA).json["quota"] == defaults
    api.admin.put(f"{V2}/quotas/nobody", {"quota": {"port": 1}}, expect=400)


def test_a_limit_below_the_usage_must_be_forced(api):
    new_network(api.member)
    assert "1 in use" in set_quota(api, 400, network=0, check_limit=True).message
    set_quota(api, 400, network=0)
    assert set_quota(api, network=0, force=True).json["quota"]["network"] == 0


def test_neither_api_shows_or_resets_the_others_limits(api):
    before = api.admin.get(QUOTA_SET, version="2.96").json
    set_quota(api, network=7)
    assert api.admin.get(QUOTA_SET, version="2.96").json == before
    api.admin.delete(QUOTA_SET, expect=202)
    api.admin.put(QUOTA_SET, {"quota_set": {"cores": 3}}, expect=200)
    quota = api.admin.get(QUOTA).json["quota"]
    assert (quota["network"], "cores" in quota) == (7, False)
    api.admin.delete(QUOTA, expect=204)
    assert api.admin.get(QUOTA_SET).json["quota_set"]["cores"] == 3


def test_only_a_projects_own_limit_holds_for_servers_on_a_declared_network(make_api):
    api = make_api(network_quota={"port": 0}, **{"network.lan": {}})
    server = {"name": "a", "flavorRef": "1", "imageRef": IMAGE.id}

    def refusal(network_id):
        body = {"server": server | {"networks": [{"uuid": network_id}]}}
        return api.member.post("/servers", body, expect=403).message

    (declared,) = ids(api.member, "network")
    api.member.boot(networks=[{"uuid": declared}])
    assert "Networking API's quota port" in refusal(new_network(api.member, "10.0.0.0/24")["id"])
    set_quota(api, port=1)
    assert "1 of 1" in refusal(declared)
