"""The quotas of one user within a project."""

import pytest

from tests.support.accounts import CHEAP_HASHES, new_user
from tests.support.api import FLAVOR, IMAGE, PROJECT
from tests.support.waiting import at_once

OURS = f"/os-quota-sets/{PROJECT}"
MINE = f"{OURS}?user_id=member-id"
SERVER = {"name": "vm", "flavorRef": FLAVOR.id, "imageRef": IMAGE.id}


def limit(api, path=MINE, expect=200, **limits):
    return api.admin.put(path, {"quota_set": limits}, expect=expect)


def detail(api, name):
    figures = api.reader.get(f"{OURS}/detail?user_id=member-id").json["quota_set"][name]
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
    limit(api, OURS, instances=5)
    assert "the project's 5" in limit(api, expect=400, instances=6).message
    limit(api, instances=4)
    api.member.boot(max_count=2)
    assert "the 2 in use" in limit(api, expect=400, instances=1).message
    limit(api, OURS, instances=2)
    assert detail(api, "instances") == (2, 2)
    api.member.post("/servers", {"server": SERVER}, expect=403)
    api.admin.delete(OURS, expect=202)
    assert detail(api, "instances") == (2, -1)


@pytest.mark.parametrize("user_id", ["", "none", "x" * 65])
def test_an_unknown_user_changes_nothing(api, user_id):
    limit(api, f"{OURS}?user_id={user_id}", 400, cores=1)
    assert detail(api, "cores") == (0, -1)
