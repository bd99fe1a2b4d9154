"""Quota sets, the quota class, and limits."""

import pytest

from tests.support.accounts import CHEAP_HASHES, new_user
from tests.support.api import FLAVOR, IMAGE, OTHER_PROJECT, PROJECT
from tests.support.waiting import at_once

OURS, THEIRS = f"/os-quota-sets/{PROJECT}", f"/os-quota-sets/{OTHER_PROJECT}"
CLASS = "/os-quota-class-sets/default"


def set_quota(api, expect=200, version=None, **limits):
    return api.admin.put(OURS, {"quota_set": limits}, version=version, expect=expect)


def quota(api, path=OURS, version=None):
    return api.admin.get(path, version=version, expect=200).json["quota_set"]


def test_a_project_limit_lies_over_the_class_and_that_over_the_configuration(any_api):
    def figures(path):
        found = quota(any_api, path)
        return found["cores"], found["ram"], found["metadata_items"]

    any_api.admin.put(CLASS, {"quota_class_set": {"cores": 8, "ram": "100"}}, expect=200)
    reply = set_quota(any_api, ram="5120").json["quota_set"]
    assert reply | {"id": PROJECT} == quota(any_api) and "id" not in reply
    assert figures(OURS) == (8, 5120, 128)
    assert figures(THEIRS) == figures(f"{OURS}/defaults") == (8, 100, 128)
    any_api.admin.delete(OURS, expect=202)
    assert figures(OURS) == (8, 100, 128)


def test_a_limit_that_is_set_binds_the_next_create(api):
    set_quota(api, instances=1)
    api.member.boot()
    server = {"server": {"name": "vm", "flavorRef": FLAVOR.id, "imageRef": IMAGE.id}}
    assert "instances" in api.member.post("/servers", server, expect=403).message


def test_usage_is_shown_and_guards_against_a_lower_limit(api):
    api.member.boot(max_count=2)
    api.member.post("/os-server-groups", {"server_group": {"name": "g", "policies": ["affinity"]}})
    assert "quota_set.instances" in set_quota(api, 400, cores=5, instances=1).message
    set_quota(api, 400, server_groups=0)
    assert quota(api)["cores"] == -1
    set_quota(api, cores=2, ram=-1)
    set_quota(api, instances=1, force="True")
    assert quota(api, f"{OURS}/detail")["instances"] == {"limit": 1, "in_use": 2, "reserved": 0}
    assert api.reader.get("/limits?reserved=False", version="2.57").json["limits"] == {
        "rate": [],
        "absolute": {
            "maxTotalInstances": 1,
            "maxTotalCores": 2,
            "maxTotalRAMSize": -1,
            "maxServerMeta": 128,
            "maxServerGroups": -1,
            "maxServerGroupMembers": -1,
            "maxTotalKeypairs": 100,
            "totalInstancesUsed": 2,
            "totalCoresUsed": 2,
            "totalRAMUsed": 2048,
            "totalServerGroupsUsed": 1,
        },
    }


@pytest.mark.parametrize(("name", "last"), [("floating_ips", 35), ("injected_files", 56)])
def test_legacy_quotas_are_stored_until_their_microversion(api, name, last):
    set_quota(api, version=f"2.{last}", **{name: 7})
    assert quota(api, version=f"2.{last}")[name] == 7
    assert name not in quota(api, version=f"2.{last + 1}")
    assert name in set_quota(api, 400, f"2.{last + 1}", **{name: 7}).message


@pytest.mark.parametrize(
    ("name", "last"), [("totalFloatingIpsUsed", 35), ("maxImageMeta", 38), ("maxPersonality", 56)]
)
def test_legacy_limits_are_shown_until_their_microversion(api, name, last):
    for version, shown in ((last, True), (last + 1, False)):
        limits = api.reader.get("/limits", version=f"2.{version}").json["limits"]
        assert (name in limits["absolute"]) is shown


def test_the_class_trades_network_quotas_for_group_quotas_at_2_50(api):
    old, new = (api.admin.get(CLASS, version=v).json["quota_class_set"] for v in ("2.49", "2.50"))
    assert new.keys() - old.keys() == {"server_groups", "server_group_members"}
    assert "floating_ips" in old.keys() - new.keys()
    api.admin.put("/os-quota-class-sets/gold", {"quota_class_set": {"cores": 1}}, expect=404)


@pytest.mark.parametrize("limit", [-2, 2**31, "many", None, 1.5])
def test_a_bad_limit_is_named(api, limit):
    assert "quota_set.cores" in set_quota(api, 400, cores=limit).message


def test_an_unknown_or_empty_project_changes_no_defaults(api):
    api.admin.put(CLASS, {"quota_class_set": {"cores": 8}})
    for path in ("/os-quota-sets/none", "/os-quota-sets//"):
        api.admin.put(path, {"quota_set": {"cores": 1}}, expect=400)
        api.admin.delete(path, expect=400)
    assert quota(api)["cores"] == 8


def test_a_project_reads_only_its_own_quotas(api):
    api.reader.get(f"{OURS}/detail", expect=200)
    for path in (THEIRS, f"{THEIRS}/detail", CLASS, f"/limits?tenant_id={OTHER_PROJECT}"):
        api.member.get(path, expect=403)
    api.member.put(OURS, {"quota_set": {"cores": 1}}, expect=403)
    set_quota(api, cores=3)
    limits = api.admin.get(f"/limits?tenant_id={PROJECT}").json["limits"]
    assert limits["absolute"]["maxTotalCores"] == 3


USER_SET = f"/os-quota-sets/{PROJECT}"
MINE = f"{USER_SET}?user_id=member-id"
SERVER = {"name": "vm", "flavorRef": FLAVOR.id, "imageRef": IMAGE.id}


def limit(api, path=MINE, expect=200, **limits):
    return api.admin.put(path, {"quota_set": limits}, expect=expect)


def detail(api, name):
    figures = api.reader.get(f"{USER_SET}/detail?user_id=member-id").json["quota_set"][name]
    return figures["in_use"], figures["limit"]


def test_a_users_limit_binds_parallel_creates_and_no_one_else(any_api, monkeypatch):
    api = any_api
    monkeypatch.setattr(*CHEAP_HASHES)
    limit(api, instances=3)
    new_user(api, "ann", PROJECT).boot(max_count=4)
    replies = at_once(lambda _: api.member.post("/servers", {"server": SERVER}), range(8))
    assert sorted(reply.status for reply in replies) == [202] * 3 + [403] * 5
    assert detail(api, "instances") == (3, 3)
    accepted = next(reply.json["server"]["id"] for reply in replies if reply.status == 202)
    api.member.delete(f"/servers/{accepted}", expect=204)
    api.member.boot(max_count=5)
    assert detail(api, "instances") == (3, 3)


@pytest.mark.parametrize(
    ("name", "path", "body"),
    [
        ("cores", "/servers", {"server": SERVER}),
        ("ram", "/servers", {"server": SERVER}),
        ("metadata_items", "/servers", {"server": SERVER | {"metadata": {"a": "b"}}}),
        ("metadata_items", "/servers/{}/metadata", {"metadata": {"a": "b"}}),
        (
            "server_groups",
            "/os-server-groups",
            {"server_group": {"name": "g", "policies": ["affinity"]}},
        ),
        ("key_pairs", "/os-keypairs", {"keypair": {"name": "k"}}),
    ],
)
def test_each_quota_can_be_set_for_a_user(api, name, path, body):
    path = path.format(api.member.boot())
    limit(api, force=True, **{name: 0})
    assert name in api.member.post(path, body, expect=403).message
    api.admin.delete(MINE, expect=202)
    assert api.member.post(path, body).status in (200, 202)


def test_the_projects_limit_still_binds(api):
    limit(api, USER_SET, instances=5)
    assert "the project's 5" in limit(api, expect=400, instances=6).message
    limit(api, instances=4)
    api.member.boot(max_count=2)
    assert "the 2 in use" in limit(api, expect=400, instances=1).message
    limit(api, USER_SET, instances=2)
    assert detail(api, "instances") == (2, 2)
    api.member.post("/servers", {"server": SERVER}, expect=403)
    api.admin.delete(USER_SET, expect=202)
    assert detail(api, "instances") == (2, -1)


@pytest.mark.parametrize("user_id", ["", "none", "x" * 65])
def test_an_unknown_user_changes_nothing(api, user_id):
    limit(api, f"{USER_SET}?user_id={user_id}", 400, cores=1)
    assert detail(api, "cores") == (0, -1)
