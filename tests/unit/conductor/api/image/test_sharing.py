"""Shared and community images."""

import pytest

from conductor.images.members import MOST_MEMBERS
from hostler.ledger import servers
from tests.support.api import ADMIN_PROJECT, FLAVOR, OTHER_PROJECT, PROJECT
from tests.unit.conductor.api.image.test_edits import patch
from tests.unit.conductor.api.image.uploads import IMAGES, create, id_of, upload

DATA = b"[]" * 512


@pytest.fixture
def any_id_is_a_project(monkeypatch):
    """As with Keystone."""
    monkeypatch.setattr("conductor.images.members.is_project", lambda *_: True)


def is_listed(client, path, query=""):
    found = client.get(f"{IMAGES}?{query}", expect=200).json["images"]
    return id_of(path) in [image["id"] for image in found]


def share(api, path, project=OTHER_PROJECT, expect=200):
    return api.member.post(f"{path}/members", {"member": project}, expect=expect)


def answer(client, path, status, expect=200):
    return client.put(f"{path}/members/{OTHER_PROJECT}", {"status": status}, expect=expect)


def boot(client, path, expect=202):
    server = {"name": "a", "flavorRef": FLAVOR.id, "imageRef": id_of(path)}
    return client.post("/servers", {"server": server}, expect=expect)


def test_a_member_may_use_an_image_at_once_and_lists_it_once_it_accepts(any_api):
    api, path = any_api, upload(any_api.member, DATA)
    boot(api.stranger, path, expect=400)

    assert share(api, path).json["status"] == "pending"
    boot(api.stranger, path)
    api.stranger.get(f"{path}/file", expect=200)
    assert not is_listed(api.stranger, path)
    assert is_listed(api.stranger, path, "visibility=shared&member_status=pending")

    answer(api.member, path, "accepted", expect=403)
    answer(api.stranger, path, "accepted")
    assert is_listed(api.stranger, path)

    answer(api.stranger, path, "rejected")
    assert not is_listed(api.stranger, path)
    assert is_listed(api.stranger, path, "member_status=all")


def test_a_member_changes_nothing_and_sees_no_other(api):
    path = upload(api.member, DATA)
    share(api, path), share(api, path, ADMIN_PROJECT)

    patch(api.stranger, path, 403, name="mine")
    api.stranger.delete(path, expect=403)
    api.stranger.post(f"{path}/members", {"member": "fourth"}, expect=403)
    api.stranger.delete(f"{path}/members/{ADMIN_PROJECT}", expect=403)
    api.stranger.get(f"{path}/members/{ADMIN_PROJECT}", expect=404)

    def members(client):
        return [each["member_id"] for each in client.get(f"{path}/members").json["members"]]

    assert members(api.stranger) == [OTHER_PROJECT]
    assert members(api.reader) == sorted([OTHER_PROJECT, ADMIN_PROJECT])
    server_id = boot(api.stranger, path).json["server"]["id"]
    with api.ledger.read() as db:
        kept = servers.get_many(db, [server_id])[server_id].spec.image
    assert list(kept.members) == [OTHER_PROJECT]


@pytest.mark.parametrize("visibility", ["shared", "community"])
@pytest.mark.parametrize("by", ["removal", "privacy"])
def test_closing_an_image_gives_up_the_builds_of_other_projects(api, visibility, by):
    path = upload(api.member, DATA)
    share(api, path)
    patch(api.member, path, 200, visibility=visibility)
    theirs, ours = (boot(each, path).json["server"]["id"] for each in (api.stranger, api.member))

    if by == "removal":
        patch(api.member, path, 200, visibility="shared")
        api.member.delete(f"{path}/members/{OTHER_PROJECT}", expect=204)
    else:
        patch(api.member, path, 200, visibility="private")

    api.stranger.get(path, expect=404)
    assert not is_listed(api.stranger, path, "visibility=all&member_status=all")
    assert (
        "no longer open"
        in api.stranger.get(f"/servers/{theirs}").json["server"]["fault"]["message"]
    )
    assert api.member.get(f"/servers/{ours}").json["server"]["status"] == "BUILD"


def test_a_community_image_is_open_to_all_and_listed_only_if_asked(any_api):
    api, path = any_api, upload(any_api.member, DATA, visibility="community")
    boot(api.stranger, path)
    assert is_listed(api.member, path)
    assert not is_listed(api.stranger, path) and not is_listed(api.admin, path)
    assert is_listed(api.stranger, path, f"visibility=community&owner={PROJECT}")
    assert is_listed(api.stranger, path, "visibility=all&sort=visibility:asc")


def test_a_projects_name_is_refused_since_it_would_share_nothing(api):
    path = create(api.member)
    assert "not its name" in share(api, path, "other", expect=400).message
    assert api.member.get(f"{path}/members").json["members"] == []


def test_refusals_name_their_cause(api, any_id_is_a_project):
    assert "private" in share(api, create(api.member, visibility="private"), expect=403).message
    path = create(api.member)
    for number in range(MOST_MEMBERS):
        share(api, path, f"project-{number}")
    assert "already" in share(api, path, "project-0", expect=409).message
    assert str(MOST_MEMBERS) in share(api, path, expect=413).message
    assert "accepted" in answer(api.admin, path, "maybe", expect=400).message


def test_a_members_name_cannot_pass_for_anothers_answer(api, any_id_is_a_project):
    path = create(api.member)
    share(api, path, f'{OTHER_PROJECT}":{{"status":"accepted')
    assert not is_listed(api.stranger, path, "member_status=all")
