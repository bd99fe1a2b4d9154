"""Managing projects, users, roles and assignments."""

import pytest

from conductor.api.framework.middleware import instrumented
from conductor.identity.roles import MOST_ROLES, fixed_id
from hostler.auth.bootstrap import ensure_account
from hostler.ledger import identity, keypairs, server_groups
from tests.support.accounts import (
    TOKENS,
    V3,
    another_conductor,
    client_from,
    grant_path,
    new_project,
    new_user,
    password_body,
    stop_clock,
)
from tests.support.api import FLAVOR, IMAGE, OTHER_PROJECT, PROJECT, Client

ODD = "<b>\"x' OR 1=1; ../é"


@pytest.mark.parametrize("kind", ["project", "user"])
def test_create_rename_and_delete(any_api, kind):
    admin, path = any_api.admin, f"{V3}/{kind}s"
    made = admin.post(path, {kind: {"name": ODD, "description": "a\nb"}}, expect=201).json[kind]
    one = f"{path}/{made['id']}"
    assert admin.get(one).json == {kind: made}
    assert (made["name"], made["description"], made["enabled"]) == (ODD, "a\nb", True)
    admin.post(path, {kind: {"name": ODD}}, expect=409)
    admin.patch(one, {kind: {"name": "admin"}}, expect=409)
    admin.patch(one, {kind: {"name": "new", "enabled": False}}, expect=200)
    assert admin.get(f"{path}?enabled=false").json[f"{kind}s"] == [
        made | {"name": "new", "enabled": False}
    ]
    admin.delete(one, expect=204)
    admin.delete(one, expect=404)


@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        ("project", "name", " "),
        ("project", "parent_id", PROJECT),
        ("project", "tags", ["a,b"]),
        ("project", "options", {"immutable": True}),
        ("project", "is_domain", True),
        ("project", "colour", "red"),
        ("user", "domain_id", "other"),
        ("user", "password", ""),
        ("user", "enabled", "no"),
        ("user", "default_project_id", "none"),
        ("role", "name", "two words"),
        ("role", "name", "newline\n"),
        ("role", "domain_id", "default"),
    ],
)
def test_a_field_that_is_not_honoured_is_refused_by_name(api, kind, field, value):
    body = {kind: {"name": "new", field: value}}
    assert f"{kind}.{field}" in api.admin.post(f"{V3}/{kind}s", body, expect=400).message


def test_no_reply_or_log_line_holds_a_password(api, caplog):
    caplog.set_level("INFO")
    api.admin.app = api.nobody.app = instrumented(api.app)
    said = api.admin.post(f"{V3}/users", {"user": {"name": "a", "password": "sesame"}}, expect=201)
    api.nobody.post(TOKENS, password_body("sesame", "sesame"), expect=401)
    text = f"{said} {api.admin.get(f'{V3}/users')} {caplog.text}"
    assert "identity:create_user" in text and "sesame" not in text and "scrypt" not in text


def test_a_list_is_paged_only_on_request(api):
    first = api.admin.get(f"{V3}/users?limit=3").json
    rest = api.admin.get(first["links"]["next"].removeprefix("http://cloud.test")).json
    assert first["users"] + rest["users"] == api.admin.get(f"{V3}/users").json["users"]
    assert (len(rest["users"]), rest["links"]["next"]) == (1, None)


def test_assignments_are_filtered_named_and_implied(api):
    def listed(query):
        reply = api.admin.get(f"{V3}/role_assignments?include_names&{query}", expect=200)
        return [
            (each["user"]["name"], each["role"]["name"], each["scope"]["project"]["name"])
            for each in reply.json["role_assignments"]
        ]

    member, reader = ("member", "member", "demo"), ("reader", "reader", "demo")
    assert listed(f"scope.project.id={PROJECT}") == [member, reader]
    assert listed(f"role.id={fixed_id('reader')}") == [reader]
    assert listed("user.id=member-id&effective") == [member, ("member", "reader", "demo")]
    api.admin.delete(grant_path(PROJECT, "member-id", "reader"), expect=404)
    api.admin.put(grant_path(PROJECT, "none", "reader"), expect=404)
    api.admin.delete(f"{V3}/users/member-id", expect=204)
    api.admin.delete(f"{V3}/projects/{OTHER_PROJECT}", expect=204)
    assert listed("") == [reader, ("admin", "admin", "admin")]


def test_built_in_roles_cannot_be_deleted_or_imitated(api):
    api.admin.delete(f"{V3}/roles/{fixed_id('member')}", expect=409)
    api.admin.post(f"{V3}/roles", {"role": {"name": "ADMIN"}}, expect=409)


def test_a_token_holds_as_many_roles_as_may_be_granted(api):
    ann = new_user(api, "ann", PROJECT)
    for number in range(1, MOST_ROLES + 1):
        name = f"{number:064}"
        api.admin.post(f"{V3}/roles", {"role": {"name": name}}, expect=201)
        status = 204 if number < MOST_ROLES else 409
        api.admin.put(grant_path(PROJECT, ann.user_id, name), expect=status)
    client_from(api.app, password_body("ann", "secret", PROJECT)).get("/servers", expect=200)


LOCKOUTS = {
    "disable user": lambda c: c.patch(f"{V3}/users/{c.user_id}", {"user": {"enabled": False}}),
    "no password": lambda c: c.patch(f"{V3}/users/{c.user_id}", {"user": {"password": None}}),
    "delete user": lambda c: c.delete(f"{V3}/users/{c.user_id}"),
    "remove role": lambda c: c.delete(grant_path(c.project_id, c.user_id, "admin")),
    "delete project": lambda c: c.delete(f"{V3}/projects/{c.project_id}"),
    "disable project": lambda c: c.patch(
        f"{V3}/projects/{c.project_id}", {"project": {"enabled": False}}
    ),
}


@pytest.mark.parametrize("lock_out", LOCKOUTS.values(), ids=LOCKOUTS)
def test_the_last_admin_who_can_log_in_stays(api, lock_out):
    ann = new_user(api, "ann", new_project(api, "ops"), "admin")  # api.admin has no password
    refusal = lock_out(ann)
    assert refusal.status == 409 and "no admin" in refusal.message
    ann.get(f"{V3}/users", expect=200)
    new_user(api, "bob", PROJECT, "admin")
    assert lock_out(ann).status in (200, 204)


def test_bootstrapping_lets_a_disabled_account_in_again(api):
    ann = new_user(api, "ann", PROJECT)
    api.admin.patch(f"{V3}/users/{ann.user_id}", {"user": {"enabled": False}}, expect=200)
    api.admin.patch(f"{V3}/projects/{PROJECT}", {"project": {"enabled": False}}, expect=200)
    ensure_account(api.ledger, "ann", "new", "demo", "admin")
    client_from(api.app, password_body("ann", "new", PROJECT)).get(f"{V3}/users", expect=200)


def test_a_project_with_servers_or_images_is_not_deleted(api):
    server = api.member.boot()
    image = api.member.post("/image/v2/images", {"name": "own"}, expect=201).json["id"]
    api.member.post("/os-server-groups", {"server_group": {"name": "g", "policies": ["affinity"]}})
    api.admin.patch(f"{V3}/users/member-id", {"user": {"default_project_id": PROJECT}}, expect=200)
    path = f"{V3}/projects/{PROJECT}"
    assert "1 server and 1 image" in api.admin.delete(path, expect=409).message
    api.member.delete(f"/servers/{server}", expect=204)
    api.member.delete(f"/image/v2/images/{image}", expect=204)
    api.admin.delete(path, expect=204)
    with api.ledger.read() as db:
        assert server_groups.count(db, PROJECT) == 0
        assert identity.find_users(db, id="member-id")[0].default_project_id is None


def test_a_create_that_races_its_projects_deletion_is_refused(api):
    stop_clock(api)
    elsewhere = Client(another_conductor(api), api.member.token)
    elsewhere.get("/servers", expect=200)
    api.admin.delete(f"{V3}/projects/{PROJECT}", expect=204)
    server = {"name": "vm", "flavorRef": FLAVOR.id, "imageRef": IMAGE.id}
    elsewhere.post("/servers", {"server": server}, expect=403)


def test_a_deleted_users_servers_stay_and_key_pairs_go(api):
    server = api.member.boot()
    api.member.post("/os-keypairs", {"keypair": {"name": "k"}}, expect=200)
    api.admin.delete(f"{V3}/users/member-id", expect=204)
    api.reader.get(f"/servers/{server}", expect=200)
    with api.ledger.read() as db:
        assert keypairs.count(db, "member-id") == 0


def test_an_edit_may_repeat_the_users_id_but_not_change_it(api):
    for given, status in ("member-id", 200), ("another", 400):
        api.admin.patch(f"{V3}/users/member-id", {"user": {"id": given}}, expect=status)
