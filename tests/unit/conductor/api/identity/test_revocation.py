"""What ends a token, and how soon on each conductor."""

import pytest

from conductor.identity import accounts
from conductor.identity.roles import fixed_id
from conductor.identity.tokens import MOST_RESCOPES
from hostler.auth.tokens import TRUST_SECONDS
from hostler.ledger import identity
from hostler.model.errors import Unavailable
from tests.support.accounts import (
    TOKENS,
    V3,
    another_conductor,
    client_from,
    grant_path,
    group_grant_path,
    new_group,
    new_project,
    new_user,
    password_body,
    stop_clock,
    trade_body,
)
from tests.support.api import OTHER_PROJECT, PROJECT, Client


def off_and_on(admin, kind, item_id):
    for enabled in (False, True):
        admin.patch(f"{V3}/{kind}s/{item_id}", {kind: {"enabled": enabled}}, expect=200)


def remove_and_grant(admin, ann):
    admin.delete(grant_path(ann.project_id, ann.user_id, "member"), expect=204)
    admin.put(grant_path(ann.project_id, ann.user_id, "member"), expect=204)


def change_password(ann, old="secret", expect=204):
    body = {"user": {"original_password": old, "password": "new"}}
    ann.post(f"{V3}/users/{ann.user_id}/password", body, expect=expect)


def revoke(client, token):
    client.delete(TOKENS, headers={"X-Subject-Token": token}, expect=204)


ENDS = {
    "user disabled": lambda admin, ann: off_and_on(admin, "user", ann.user_id),
    "project disabled": lambda admin, ann: off_and_on(admin, "project", ann.project_id),
    "user deleted": lambda admin, ann: admin.delete(f"{V3}/users/{ann.user_id}"),
    "project deleted": lambda admin, ann: admin.delete(f"{V3}/projects/{ann.project_id}"),
    "password reset": lambda admin, ann: admin.patch(
        f"{V3}/users/{ann.user_id}", {"user": {"password": "new"}}
    ),
    "password changed": lambda _, ann: change_password(ann),
    "role removed": remove_and_grant,
    "revoked": lambda _, ann: revoke(ann, ann.token),
}


def test_a_token_ends_here_at_once_and_elsewhere_within_the_bound(any_api):
    api, clock, other = any_api, stop_clock(any_api), another_conductor(any_api)
    for cause, end in ENDS.items():
        ann = new_user(api, cause, new_project(api, cause))
        elsewhere = Client(other, ann.token)
        assert (ann.get("/servers").status, elsewhere.get("/servers").status) == (200, 200)
        end(api.admin, ann)
        assert ann.get("/servers").status == 401, cause
        assert elsewhere.post(TOKENS, trade_body(ann.token)).status == 401, cause
        clock.now += TRUST_SECONDS
        assert elsewhere.get("/servers").status == 401, cause
        api.admin.get(TOKENS, headers={"X-Subject-Token": ann.token}, expect=404)
        api.member.get("/servers", expect=200)


def test_other_changes_leave_a_token_alone(api):
    ann = new_user(api, "ann", PROJECT)
    api.admin.patch(f"{V3}/users/{ann.user_id}", {"user": {"name": "an", "enabled": True}})
    api.admin.patch(f"{V3}/projects/{PROJECT}", {"project": {"name": "lab"}})
    api.admin.put(grant_path(PROJECT, ann.user_id, "reader"), expect=204)
    api.admin.put(grant_path(OTHER_PROJECT, ann.user_id, "member"), expect=204)
    api.admin.delete(grant_path(OTHER_PROJECT, ann.user_id, "member"), expect=204)
    revoke(ann, client_from(api.app, password_body("an", "secret", PROJECT)).token)
    change_password(ann, old="guess", expect=401)
    ann.get("/servers", expect=200)


def test_a_token_gains_a_role_and_loses_it_again(any_api):
    api, clock = any_api, stop_clock(any_api)
    new_user(api, "bob", PROJECT, "admin")
    elsewhere = Client(another_conductor(api), api.member.token)
    of_group = group_grant_path(PROJECT, new_group(api, "operators", api.member), "admin")
    for grant in grant_path(PROJECT, "member-id", "admin"), of_group:
        api.admin.put(grant, expect=204)
        api.member.get(f"{V3}/users", expect=200)
        clock.now += TRUST_SECONDS
        elsewhere.get(f"{V3}/users", expect=200)
        api.admin.delete(grant, expect=204)
        elsewhere.put(grant, expect=401)  # though that conductor has not looked again
        api.member.get(f"{V3}/users", expect=403)


def test_deleting_a_role_ends_the_tokens_that_carry_it(api):
    api.admin.post(f"{V3}/roles", {"role": {"name": "auditor"}}, expect=201)
    ann = new_user(api, "ann", PROJECT, "auditor")
    ann.get("/servers", expect=403)
    api.admin.delete(f"{V3}/roles/{fixed_id('auditor')}", expect=204)
    ann.get("/servers", expect=401)


def test_revoking_a_token_ends_those_that_it_was_traded_for(api):
    chain = [api.member]
    for _ in range(MOST_RESCOPES):
        chain.append(client_from(api.app, trade_body(chain[-1].token, PROJECT)))
    assert "Log in again" in api.nobody.post(TOKENS, trade_body(chain[-1].token)).message
    revoke(api.member, chain[2].token)
    assert [c.get("/servers").status for c in chain] == [200, 200] + [401] * (MOST_RESCOPES - 1)


def test_a_disabled_admin_cannot_undo_it_through_another_conductor(api):
    stop_clock(api)
    new_user(api, "bob", PROJECT, "admin")
    ann = new_user(api, "ann", PROJECT, "admin")
    elsewhere, path = Client(another_conductor(api), ann.token), f"{V3}/users/{ann.user_id}"
    elsewhere.get(path, expect=200)
    api.admin.patch(path, {"user": {"enabled": False}}, expect=200)
    elsewhere.patch(path, {"user": {"enabled": True}}, expect=401)


def test_a_login_that_races_a_new_password_gets_a_dead_token(api, monkeypatch):
    ann, verify = new_user(api, "ann", PROJECT), accounts.verify_password

    def overtaken(*given):
        api.admin.patch(f"{V3}/users/{ann.user_id}", {"user": {"password": "new"}}, expect=200)
        return verify(*given)

    monkeypatch.setattr(accounts, "verify_password", overtaken)
    client_from(api.app, password_body("ann", "secret", PROJECT)).get("/servers", expect=401)


def test_a_look_that_races_a_change_is_not_reused(api, monkeypatch):
    stop_clock(api)
    standing = identity.account_status

    def overtaken(*asked):
        found = standing(*asked)
        monkeypatch.undo()
        api.admin.delete(f"{V3}/users/member-id", expect=204)
        return found

    monkeypatch.setattr(identity, "account_status", overtaken)
    api.member.get("/servers", expect=200)
    api.member.get("/servers", expect=401)


@pytest.mark.parametrize("outage", [False, True])
def test_the_ledger_is_asked_once_a_second_and_an_outage_is_not_remembered(
    api, monkeypatch, outage
):
    clock, looks, standing = stop_clock(api), [], identity.account_status

    def counted(*asked):
        looks.append(clock.now)
        if outage and len(looks) == 1:
            raise Unavailable("down")
        return standing(*asked)

    monkeypatch.setattr(identity, "account_status", counted)
    api.member.get("/flavors", expect=503 if outage else 200)
    for _ in range(8):
        api.member.get("/flavors", expect=200)
        clock.now += TRUST_SECONDS / 4
    assert len(looks) == 2 + outage
