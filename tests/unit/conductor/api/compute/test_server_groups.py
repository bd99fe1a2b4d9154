from concurrent.futures import ThreadPoolExecutor

import pytest

from hostler.ledger import servers
from hostler.model.server_groups import GroupPolicy
from tests.support.api import PROJECT

GROUPS = "/os-server-groups"


def post(client, version="2.64", **fields):
    return client.post(GROUPS, {"server_group": {"name": "web"} | fields}, version=version)


def create(client, policy="affinity", **fields):
    return post(client, policy=policy, **fields).json["server_group"]["id"]


def listed(client, query=""):
    return [group["id"] for group in client.get(GROUPS + query, expect=200).json["server_groups"]]


def test_a_group_by_microversion(api):
    group_id = create(api.member, "anti-affinity", rules={"max_server_per_host": "2"})
    common = {"id": group_id, "name": "web", "members": []}
    owner = {"project_id": PROJECT, "user_id": api.member.user_id}
    old = {"policies": ["anti-affinity"], "metadata": {}}
    new = {"policy": "anti-affinity", "rules": {"max_server_per_host": 2}}
    for version, view in {"2.12": old, "2.13": old | owner, "2.64": new | owner}.items():
        shown = api.reader.get(f"{GROUPS}/{group_id}", version=version).json
        assert shown == {"server_group": common | view}
        assert api.reader.get(GROUPS, version=version).json == {"server_groups": [common | view]}


@pytest.mark.parametrize("policy", list(GroupPolicy))
def test_a_scope_is_shown_unless_it_is_the_host(api, policy):
    for scope, shown in ("rack", {"scope": "rack"}), ("zone", {"scope": "zone"}), ("host", {}):
        path = f"{GROUPS}/{create(api.member, policy, rules={'scope': scope})}"
        assert api.member.get(path, version="2.64").json["server_group"]["rules"] == shown


def test_soft_policies_come_at_2_15(api):
    assert post(api.member, "2.14", policies=["soft-affinity"]).status == 400
    assert post(api.member, "2.15", policies=["soft-affinity"]).status == 200


@pytest.mark.parametrize(
    ("version", "fields", "named"),
    [
        ("2.63", {"policies": []}, "policies"),
        ("2.63", {"policies": ["affinity", "anti-affinity"]}, "policies"),
        ("2.64", {"policies": ["affinity"]}, "server_group.policies"),
        ("2.64", {"policy": "apart"}, "policy"),
        ("2.64", {"policy": "affinity", "name": ""}, "name"),
        ("2.64", {"policy": "affinity", "rules": {"max_server_per_host": 2}}, "max_server"),
        ("2.64", {"policy": "anti-affinity", "rules": {"max_server_per_host": 0}}, "max_server"),
        ("2.64", {"policy": "anti-affinity", "rules": {"spread": 1}}, "spread"),
        ("2.64", {"policy": "affinity", "rules": {"scope": "row"}}, "host, rack, zone"),
    ],
)
def test_a_bad_field_is_named(api, version, fields, named):
    refusal = post(api.member, version, **fields)
    assert refusal.status == 400 and named in refusal.message
    assert listed(api.member) == []


def test_a_project_sees_only_its_own_groups(api):
    ours, theirs = create(api.member), create(api.stranger)
    assert (listed(api.reader), listed(api.admin)) == ([ours], [])
    assert listed(api.admin, "?all_projects=True") == [ours, theirs]
    api.member.get(f"{GROUPS}?all_projects=True", expect=403)
    api.member.get(f"{GROUPS}/{theirs}", expect=404)
    api.member.delete(f"{GROUPS}/{theirs}", expect=404)
    api.reader.delete(f"{GROUPS}/{ours}", expect=403)
    api.admin.delete(f"{GROUPS}/{theirs}", expect=204)


def test_paging_is_by_offset_and_then_by_marker(api):
    made = [create(api.member) for _ in range(3)]
    assert listed(api.member, "?offset=1&limit=1") == made[1:2]
    assert listed(api.member, f"?offset=1&limit=1&marker={made[1]}") == made[2:]
    assert listed(api.member, "?limit=0") == made


def test_members_outlive_their_group(api):
    group_id = create(api.member)
    server_id = api.member.boot(hints={"group": group_id})
    assert api.member.get(f"{GROUPS}/{group_id}").json["server_group"]["members"] == [server_id]
    api.member.delete(f"{GROUPS}/{group_id}", expect=204)
    api.member.get(f"{GROUPS}/{group_id}", expect=404)
    with api.ledger.read() as db:
        assert servers.get_many(db, [server_id])[server_id].group_id is None


def test_parallel_creates_never_pass_the_quota(any_api):
    quota = {"quota_set": {"server_groups": 3}}
    any_api.admin.put(f"/os-quota-sets/{PROJECT}", quota, expect=200)
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: post(any_api.member, policy="affinity"), range(16)))
    assert sorted(reply.status for reply in replies) == [200] * 3 + [403] * 13
    assert len(listed(any_api.member)) == 3
