"""Groups of users, and the roles that their members get."""

from conductor.identity import roles, user_groups
from tests.support.accounts import (
    TOKENS,
    V3,
    client_from,
    grant_path,
    group_grant_path,
    new_group,
    new_project,
    new_user,
    password_body,
)
from tests.support.api import ADMIN_PROJECT, OTHER_PROJECT, PROJECT


def names(client, path):
    (listed,) = (v for k, v in client.get(V3 + path, expect=200).json.items() if k != "links")
    return [each["name"] for each in listed]


def assigned(client, query):
    reply = client.get(f"{V3}/role_assignments?include_names&{query}", expect=200)
    return [
        (each.get("user", each.get("group"))["name"], each["role"]["name"], *each["links"])
        for each in reply.json["role_assignments"]
    ]


def test_groups_and_their_members(any_api):
    admin = any_api.admin
    staff = new_group(any_api, "staff", any_api.member, any_api.reader, any_api.member)
    path = f"/groups/{new_group(any_api, 'guests', any_api.member)}"
    admin.patch(V3 + path, {"group": {"name": "staff"}}, expect=409)
    admin.patch(V3 + path, {"group": {"description": "Visitors"}}, expect=200)
    assert admin.get(V3 + path).json["group"]["description"] == "Visitors"
    assert names(any_api.member, "/users/member-id/groups") == ["guests", "staff"]
    assert names(admin, f"/groups/{staff}/users") == ["member", "reader"]
    assert names(admin, "/groups?name=staff") == ["staff"]
    for method in "HEAD", "DELETE":
        admin.request(method, f"{V3}{path}/users/reader-id", expect=404)
    admin.put(f"{V3}{path}/users/nobody", expect=404)
    admin.delete(f"{V3}/users/reader-id", expect=204)
    admin.delete(V3 + path, expect=204)
    assert names(admin, f"/groups/{staff}/users") == ["member"]
    assert names(admin, "/users/member-id/groups") == names(admin, "/groups") == ["staff"]


def test_a_member_has_the_groups_roles_and_its_token_ends_with_them(any_api):
    api, ann = any_api, new_user(any_api, "ann", OTHER_PROJECT)
    group = new_group(api, "staff", ann)
    grant = group_grant_path(PROJECT, group, "member")
    login = password_body("ann", "secret", PROJECT)
    api.nobody.post(TOKENS, login, expect=401)
    api.admin.put(grant, expect=204)
    assert names(ann, "/auth/projects") == ["demo", "other"]
    for path in grant, f"{V3}/groups/{group}/users/{ann.user_id}", f"{V3}/groups/{group}":
        inside = client_from(api.app, login)
        api.admin.put(grant, expect=204)  # a repeat changes nothing
        inside.get("/servers", expect=200)
        api.admin.delete(path, expect=204)
        api.nobody.post(TOKENS, login, expect=401)
        api.admin.put(path)
        inside.get("/servers", expect=401)
        ann.get("/servers", expect=200)


def test_assignments_as_given_and_in_effect(any_api, monkeypatch):
    monkeypatch.setattr(roles, "_PAIRS_AT_ONCE", 1)
    admin, group = any_api.admin, new_group(any_api, "staff", any_api.reader, any_api.stranger)
    admin.put(group_grant_path(PROJECT, group, "member"), expect=204)
    own, shared = ("assignment",), ("assignment", "membership")
    assert assigned(admin, f"group.id={group}") == [("staff", "member", *own)]
    assert assigned(admin, f"user.id={group}") == []
    assert assigned(admin, "user.id=reader-id") == [("reader", "reader", *own)]
    assert len(assigned(admin, f"scope.project.id={PROJECT}")) == 3
    effective = assigned(admin, f"effective&scope.project.id={PROJECT}")
    assert effective[2:] == [
        ("reader", "member", *shared),
        ("reader", "reader", *own),
        ("stranger", "member", *shared),
        ("stranger", "reader", *shared),
    ]
    marker = f"marker={PROJECT}/reader-id/member"
    assert assigned(admin, f"effective&scope.project.id={PROJECT}&{marker}") == effective[3:]
    admin.get(f"{V3}/role_assignments?effective&group.id={group}", expect=400)
    assert names(admin, f"/projects/{PROJECT}/groups/{group}/roles") == ["member"]
    assert names(admin, f"/projects/{PROJECT}/users/stranger-id/roles") == []


def test_the_last_admin_may_be_one_through_a_group(api):
    ann = new_user(api, "ann", PROJECT)
    group = new_group(api, "operators", ann)
    grant = group_grant_path(ADMIN_PROJECT, group, "admin")
    api.admin.put(grant, expect=204)
    for path in grant, f"{V3}/groups/{group}/users/{ann.user_id}", f"{V3}/groups/{group}":
        assert "no admin" in api.admin.delete(path, expect=409).message


def test_a_manager_gives_a_group_only_plain_roles_in_its_own_project(api):
    manager = new_user(api, "mary", PROJECT, "manager")
    group = new_group(api, "staff", api.stranger, manager)
    assert (names(manager, "/groups"), names(manager, "/groups?name=staff")) == ([], ["staff"])
    manager.put(group_grant_path(PROJECT, group, "member"), expect=204)
    assert names(manager, "/groups") == ["staff"]
    assert "stranger" in names(manager, "/users")
    manager.put(group_grant_path(PROJECT, group, "admin"), expect=403)
    manager.put(group_grant_path(OTHER_PROJECT, group, "member"), expect=403)
    manager.get(f"{V3}/role_assignments?group.id={group}", expect=403)
    manager.delete(group_grant_path(PROJECT, group, "member"), expect=204)


def test_the_limits_on_a_users_roles_and_groups(any_api, monkeypatch):
    api, project = any_api, new_project(any_api, "lab")
    monkeypatch.setattr(roles, "MOST_ROLES", 1)
    monkeypatch.setattr(user_groups, "MOST_GROUPS", 2)
    joined, empty = new_group(api, "a", api.member), new_group(api, "b")
    api.admin.put(group_grant_path(project, joined, "member"), expect=204)
    api.admin.put(grant_path(project, "member-id", "member"), expect=204)
    api.admin.put(group_grant_path(project, empty, "reader"), expect=204)
    for path in (
        grant_path(project, "member-id", "reader"),
        group_grant_path(project, joined, "reader"),
        f"{V3}/groups/{empty}/users/member-id",
    ):
        assert "1 roles at most" in api.admin.put(path, expect=409).message
    new_group(api, "c", api.member)
    third = f"{V3}/groups/{new_group(api, 'd')}/users/member-id"
    assert "2 groups at most" in api.admin.put(third, expect=409).message
