"""What an application credential may do, and what ends it."""

import logging

import pytest

from conductor.api.framework.middleware import instrumented
from conductor.identity import application_credentials
from conductor.identity.roles import fixed_id
from conductor.purge import DAY, Purger
from hostler.auth import credential_secrets
from hostler.auth.tokens import TRUST_SECONDS
from hostler.ledger import application_credentials as stored
from hostler.ledger import identity
from hostler.model.identity import FREE_FAILURES_HERE
from hostler.model.text.times import iso_time
from tests.support.accounts import (
    TOKENS,
    V3,
    another_conductor,
    client_from,
    credential_body,
    credential_path,
    grant_path,
    group_grant_path,
    new_credential,
    new_group,
    new_project,
    new_user,
    password_body,
    stop_clock,
    trade_body,
)
from tests.support.api import OTHER_PROJECT, PROJECT, Client

OURS = f"{V3}/users/member-id/application_credentials"


def logged_in(api, credential, **changes):
    return client_from(api.app, credential_body(credential, **changes))


def token_of(client):
    return client.get(TOKENS, headers={"X-Subject-Token": client.token}, expect=200).json["token"]


@pytest.fixture
def slow_hashes(monkeypatch):
    calls, verify = [], credential_secrets.verify_password
    monkeypatch.setattr(
        credential_secrets, "verify_password", lambda *given: calls.append(1) or verify(*given)
    )
    return calls


@pytest.mark.parametrize("secret", [None, "chosen sécret"])
def test_it_logs_in_by_id_or_name_and_its_secret_is_shown_once(any_api, secret, caplog):
    api = any_api
    api.app = api.member.app = api.nobody.app = instrumented(api.app)
    caplog.set_level(logging.DEBUG)
    made = new_credential(api.member, secret=secret, description="for builds")
    new_credential(api.stranger)
    assert (made["project_id"], made["unrestricted"]) == (PROJECT, False)
    shown = {name: value for name, value in made.items() if name != "secret"}
    assert api.member.get(credential_path(made)).json == {"application_credential": shown}
    assert api.member.get(f"{OURS}?name=ci").json["application_credentials"] == [shown]
    assert api.member.get(f"{OURS}?name=cd").json["application_credentials"] == []
    assert "already" in new_credential(api.member, expect=409)

    for user in {"id": "member-id"}, {"name": "member", "domain": {"name": "Default"}}:
        assert logged_in(api, made, id=None, name="ci", user=user).project_id == PROJECT
    theirs = credential_body(made, id=None, name="ci", user={"id": "stranger-id"})
    api.nobody.post(TOKENS, theirs, expect=401)
    program = logged_in(api, made)
    program.boot()
    token = token_of(program)
    assert token["methods"] == ["application_credential"]
    assert token["application_credential"] == {"id": made["id"], "name": "ci", "restricted": True}

    with api.ledger.read() as db:
        assert made["secret"] not in repr(stored.get(db, made["id"])) + caplog.text
    assert f"credential={made['id']}" in next(m for m in caplog.messages if "/servers: 202" in m)


def test_another_user_cannot_reach_it_through_a_path_of_their_own(api):
    path = credential_path(new_credential(api.member) | {"user_id": "stranger-id"})
    api.stranger.get(path, expect=404)
    api.stranger.delete(path, expect=404)


def test_its_roles_are_those_of_the_token_or_fewer(api):
    assert [role["name"] for role in new_credential(api.member)["roles"]] == ["member", "reader"]
    for role in {"name": "admin"}, {"id": fixed_id("manager")}, {"name": "none"}:
        assert "only these: member, reader" in new_credential(api.member, "a", 400, roles=[role])
    narrow = new_credential(api.member, "a", roles=[{"name": "Reader"}], unrestricted=True)
    api.admin.put(grant_path(PROJECT, "member-id", "admin"), expect=204)
    program = logged_in(api, narrow)
    assert [role["name"] for role in token_of(program)["roles"]] == ["reader"]
    new_credential(program, "wider", 400, roles=[{"name": "member"}])
    assert len(new_credential(program, "child")["roles"]) == 1


def test_an_unscoped_token_creates_none(api):
    new_user(api, "ann", PROJECT)
    assert "scoped" in new_credential(
        client_from(api.app, password_body("ann", "secret")), "a", 403
    )


def test_a_restricted_one_neither_creates_nor_deletes_and_a_trade_changes_nothing(api):
    api.admin.put(grant_path(OTHER_PROJECT, "member-id", "admin"), expect=204)
    api.admin.patch(f"{V3}/users/member-id", {"user": {"default_project_id": OTHER_PROJECT}})
    made = new_credential(api.member)
    program = logged_in(api, made)
    api.nobody.post(TOKENS, trade_body(program.token, OTHER_PROJECT), expect=403)
    scoped = credential_body(made)
    scoped["auth"]["scope"] = {"project": {"id": OTHER_PROJECT}}
    assert "own project" in api.nobody.post(TOKENS, scoped, expect=401).message
    traded = client_from(api.app, trade_body(program.token))
    for client in program, traded:
        assert client.project_id == PROJECT
        assert "restricted" in new_credential(client, "child", 403)
        client.delete(credential_path(made), expect=403)
    api.member.delete(credential_path(made), expect=204)
    traded.get("/servers", expect=401)


def test_it_expires_with_its_tokens_and_is_purged_a_month_later(api):
    clock = stop_clock(api)
    for bad in iso_time(clock.now), "soon", "9999-12-31T23:59:59-01:00":
        assert "expires_at" in new_credential(api.member, "a", 400, expires_at=bad)
    lasting = new_credential(api.member, "lasting")
    made = new_credential(api.member, expires_at=iso_time(clock.now + 60))
    program = logged_in(api, made)
    clock.now += 59
    program.get("/servers", expect=200)
    clock.now += 1
    program.get("/servers", expect=401)
    assert "expired at" in api.nobody.post(TOKENS, credential_body(made), expect=401).message
    assert "expired application credentials" not in Purger(api.conf, api.ledger).purge()
    clock.now += 31 * DAY
    assert Purger(api.conf, api.ledger).purge()["expired application credentials"] == 1
    logged_in(api, lasting)


def off_and_on(admin, path, body=None):
    admin.request(*(("PATCH", path, body(False)) if body else ("DELETE", path)))
    admin.request(*(("PATCH", path, body(True)) if body else ("PUT", path)))


# Each is given the admin, the user, the user's group and the credential. None is undone.
ENDS = {
    "deleted": lambda admin, _ann, _group, made: admin.delete(credential_path(made)),
    "user deleted": lambda admin, ann, *_: admin.delete(f"{V3}/users/{ann.user_id}"),
    "user disabled": lambda admin, ann, *_: off_and_on(
        admin, f"{V3}/users/{ann.user_id}", lambda on: {"user": {"enabled": on}}
    ),
    "project deleted": lambda admin, ann, *_: admin.delete(f"{V3}/projects/{ann.project_id}"),
    "role removed": lambda admin, ann, *_: off_and_on(
        admin, grant_path(ann.project_id, ann.user_id, "member")
    ),
    "group's role removed": lambda admin, ann, group, _: off_and_on(
        admin, group_grant_path(ann.project_id, group, "auditor")
    ),
    "group left": lambda admin, ann, group, _: off_and_on(
        admin, f"{V3}/groups/{group}/users/{ann.user_id}"
    ),
    "group deleted": lambda admin, _ann, group, _: admin.delete(f"{V3}/groups/{group}"),
    "role deleted": lambda admin, *_: admin.delete(f"{V3}/roles/{fixed_id('auditor')}"),
}


def test_it_ends_for_good_with_its_user_its_project_or_a_role(any_api):
    api, clock, other = any_api, stop_clock(any_api), another_conductor(any_api)
    api.admin.post(f"{V3}/roles", {"role": {"name": "auditor"}}, expect=201)
    bystander = logged_in(api, new_credential(api.member))
    for cause, end in ENDS.items():
        ann = new_user(api, cause, new_project(api, cause))
        group = new_group(api, cause, ann)
        api.admin.put(group_grant_path(ann.project_id, group, "auditor"), expect=204)
        ann = client_from(api.app, password_body(cause, "secret", ann.project_id))
        made = new_credential(ann)
        program = logged_in(api, made)
        elsewhere = Client(other, program.token)
        assert (program.get("/servers").status, elsewhere.get("/servers").status) == (200, 200)
        end(api.admin, ann, group, made)
        assert program.get("/servers").status == 401, cause
        clock.now += TRUST_SECONDS
        assert elsewhere.get("/servers").status == 401, cause
        assert api.nobody.post(TOKENS, credential_body(made)).status == 401, cause
        bystander.get("/servers", expect=200)


def test_a_groups_loss_of_a_role_touches_only_its_members_credentials_with_that_role(any_api):
    api = any_api
    api.admin.post(f"{V3}/roles", {"role": {"name": "read"}}, expect=201)  # a part of "reader"
    grant = group_grant_path(PROJECT, new_group(api, "g", api.member, api.stranger), "read")
    api.admin.put(grant, expect=204)
    made = {
        "with the role": new_credential(api.member, "a"),
        "with an included role": new_credential(api.member, "b", roles=[{"name": "reader"}]),
        "in another project": new_credential(api.stranger),
        "of no member": new_credential(api.reader),
    }
    # It would go if it were looked at. To look at a whole project's holds the write lock for long.
    api.ledger.write(lambda tx: identity.remove_grants(tx, user_id=api.reader.user_id))

    api.admin.delete(grant, expect=204)

    gone = [why for why, each in made.items() if api.admin.get(credential_path(each)).status == 404]
    assert gone == ["with the role"]


def test_it_outlives_a_password_a_pause_of_its_project_and_a_role_that_is_still_held(api):
    made = new_credential(api.member)
    program = logged_in(api, made)
    api.admin.put(group_grant_path(PROJECT, new_group(api, "g", api.member), "manager"), expect=204)
    api.admin.delete(grant_path(PROJECT, "member-id", "member"), expect=204)
    program.get("/servers", expect=200)
    api.admin.patch(f"{V3}/users/member-id", {"user": {"password": "new"}}, expect=200)
    program.get("/servers", expect=401)
    for enabled, status in (False, 401), (True, 201):
        api.admin.patch(f"{V3}/projects/{PROJECT}", {"project": {"enabled": enabled}}, expect=200)
        api.nobody.post(TOKENS, credential_body(made), expect=status)


def test_a_create_that_races_the_loss_of_its_role_stores_nothing(api, monkeypatch):
    def overtaken(chosen):
        api.admin.delete(grant_path(PROJECT, "member-id", "member"), expect=204)
        return credential_secrets.new_secret(chosen)

    monkeypatch.setattr(application_credentials, "new_secret", overtaken)
    new_credential(api.member, expect=401)
    assert api.admin.get(OURS).json["application_credentials"] == []


def test_a_user_has_a_limit_under_which_expired_ones_give_way(make_api):
    api = make_api(identity={"max_application_credentials": 2})
    clock = stop_clock(api)
    new_credential(api.member, "a")
    new_credential(api.member, "b", expires_at=iso_time(clock.now + 60))
    assert "max_application_credentials" in new_credential(api.member, "c", 403)
    new_credential(api.stranger)
    clock.now += 60
    new_credential(api.member, "c")
    assert [each["name"] for each in api.member.get(OURS).json["application_credentials"]] == [
        *"ac"
    ]


def test_guesses_are_throttled_but_do_not_hold_up_a_generated_secret(api, slow_hashes):
    stop_clock(api)
    made = new_credential(api.member)
    for changes in {"secret": "guess"}, {"id": "unknown"}:
        tries = range(FREE_FAILURES_HERE + 1)
        statuses = [api.nobody.post(TOKENS, credential_body(made, **changes)).status for _ in tries]
        assert statuses == [401] * FREE_FAILURES_HERE + [429]
    slow_hashes.clear()
    logged_in(api, made)
    assert not slow_hashes


def test_a_chosen_secret_is_hashed_once_for_an_address_and_guesses_are_never_free(api, slow_hashes):
    stop_clock(api)
    made = new_credential(api.member, secret="weak")
    for _ in range(3):
        logged_in(api, made)
    assert len(slow_hashes) == 1
    for _ in range(FREE_FAILURES_HERE):
        api.nobody.post(TOKENS, credential_body(made, secret="guess"), expect=401)
    api.nobody.post(TOKENS, credential_body(made), expect=429)
