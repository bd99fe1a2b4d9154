"""The manager of one project: what it may do beyond a member, and that it can gain no more."""

from contextlib import closing

import pytest

from tests.support.accounts import V3, grant_path, new_user
from tests.support.api import ADMIN_PROJECT, OTHER_PROJECT, PROJECT
from tests.unit.conductor.api.compute.servers import moving
from tests.unit.conductor.api.walk import resources
from tests.unit.conductor.api.walk.test_walk import ANSWERS, ROUTES, Checkpoint, api, send

__all__ = ["api"]

SERVER, GRANTS = (
    "/compute/v2.1/servers/{server_id}",
    f"{V3}/projects/{{project_id}}/users/{{user_id}}/roles",
)
GROUP_GRANTS = GRANTS.replace("users/{user_id}", "groups/{user_group_id}")
BEYOND_A_MEMBER = {
    f"POST {SERVER}/action migrate",
    f"POST {SERVER}/action os-migrateLive",
    "GET /compute/v2.1/os-migrations",
    f"GET {SERVER}/migrations",
    f"POST {SERVER}/migrations/{{migration_id}}/action force_complete",
    f"GET {V3}/projects",
    f"GET {V3}/users",
    f"GET {V3}/users/{{user_id}}",
    f"GET {V3}/roles",
    f"GET {V3}/roles/{{role_id}}",
    f"GET {GRANTS}",
    f"GET {GRANTS}/{{role_id}}",
    f"HEAD {GRANTS}/{{role_id}}",
    f"GET {V3}/groups",
    f"GET {V3}/groups/{{user_group_id}}",
    f"GET {GROUP_GRANTS}",
    f"GET {GROUP_GRANTS}/{{role_id}}",
    f"HEAD {GROUP_GRANTS}/{{role_id}}",
}


@pytest.fixture
def manager(api):
    return new_user(api, "mary", PROJECT, "manager")


def test_every_route_answers_a_manager_as_a_member_but_for_its_own_powers(api, manager, tmp_path):
    names, more = resources.furnish(api), set()
    colleague = new_user(api, "bob", PROJECT)
    outsider = new_user(api, "olga", OTHER_PROJECT, "manager")
    private = [names[name] for name in ("server_id", "migrating_server", "lease_id", "image_id")]
    with closing(Checkpoint(api.ledger, tmp_path)) as checkpoint:
        for name, service, route in ROUTES:
            replies, wrote = [], []
            for client in colleague, manager, outsider, api.stranger:
                replies.append(send(client, service, route, ANSWERS[name][1], names))
                wrote.append(checkpoint.restore())
            if replies[0].status != replies[1].status:
                more.add(name)
                assert replies[1].status == ANSWERS[name][0]["admin"], name
                assert not any(
                    host in str(replies[1].json) for host in ("'source'", resources.HOST)
                )
            assert wrote[2] == wrote[3], name
            if replies[2].status < 400:
                assert not any(each in str(replies[2].json) for each in private), name
    assert more == BEYOND_A_MEMBER


def test_a_manager_adds_and_removes_members_and_readers(api, manager):
    (project,) = manager.get(f"{V3}/projects", expect=200).json["projects"]
    (user,) = manager.get(f"{V3}/users?name=stranger", expect=200).json["users"]
    assignments = f"{V3}/role_assignments?scope.project.id={PROJECT}&user.id={user['id']}"
    for role in "member", "reader":
        manager.put(grant_path(project["id"], user["id"], role), expect=204)
        assert len(manager.get(assignments).json["role_assignments"]) == 1
        manager.delete(grant_path(PROJECT, user["id"], role), expect=204)


def test_a_manager_is_refused_any_project_but_its_own_so_that_clients_send_the_id(api, manager):
    """`openstack image add project` asks for the id as a name, and gives up at an empty list."""
    (own,) = manager.get(f"{V3}/projects?name=demo", expect=200).json["projects"]
    assert own["id"] == PROJECT
    for name in OTHER_PROJECT, "other", "no-such":
        manager.get(f"{V3}/projects?name={name}", expect=403)


def test_a_manager_gives_and_takes_no_other_role_and_in_no_other_project(api, manager):
    api.admin.post(f"{V3}/roles", {"role": {"name": "auditor"}}, expect=201)
    for role in "admin", "manager", "auditor":
        manager.put(grant_path(PROJECT, manager.user_id, role), expect=403)
        api.admin.put(grant_path(PROJECT, "member-id", role), expect=204)
        manager.delete(grant_path(PROJECT, "member-id", role), expect=403)
    for project_id in OTHER_PROJECT, ADMIN_PROJECT:
        manager.put(grant_path(project_id, manager.user_id, "member"), expect=403)
        manager.get(f"{V3}/role_assignments?scope.project.id={project_id}", expect=403)
    manager.delete(grant_path(OTHER_PROJECT, "stranger-id", "member"), expect=403)
    manager.get(f"{V3}/role_assignments", expect=403)


def test_a_manager_learns_only_the_names_of_users(api, manager):
    api.admin.patch(f"{V3}/users/stranger-id", {"user": {"email": "s@example.org"}}, expect=200)
    listed = manager.get(f"{V3}/users").json["users"]
    assert [user["name"] for user in listed] == ["mary", "member", "reader"]
    for path in "/users?name=stranger", "/users/stranger-id":
        assert "example.org" in str(api.admin.get(V3 + path).json)
        assert "example.org" not in str(manager.get(V3 + path, expect=200).json)


def test_a_manager_names_no_host_and_aborts_only_its_projects_own_moves(api, manager):
    moving.add_hosts(api, "a", "b")
    action = f"/servers/{moving.running(api, 'a').id}/action"
    manager.post(action, {"migrate": {"host": "b"}}, version="2.96", expect=403)
    ours = moving.Caller(manager.user_id, PROJECT, frozenset({"manager"}), "req-1")
    for caller, status in (moving.ADMIN, 403), (ours, 202):
        move = moving.moving(api, "a", "b", caller=caller)
        path = f"/servers/{move.server_id}/migrations/{move.id}"
        manager.delete(path, version="2.96", expect=status)


def test_a_manager_lists_the_moves_of_its_projects_servers_whoever_asked(api, manager):
    moving.add_hosts(api, "a", "b")
    outsider = new_user(api, "olga", OTHER_PROJECT, "manager")
    admin_elsewhere = moving.Caller("admin-id", OTHER_PROJECT, frozenset({"admin"}), "req-1")
    move = moving.moving(api, "a", "b", caller=admin_elsewhere)

    def listed(client, query=""):
        reply = client.get(f"/os-migrations{query}", version="2.96", expect=200)
        return [each["uuid"] for each in reply.json["migrations"]]

    assert listed(outsider) == listed(outsider, f"?project_id={OTHER_PROJECT}") == []
    assert listed(manager) == listed(api.admin, f"?project_id={OTHER_PROJECT}") == [move.uuid]
    assert listed(manager, f"?marker={move.uuid}") == []
    outsider.get(f"/os-migrations?marker={move.uuid}", version="2.96", expect=400)
