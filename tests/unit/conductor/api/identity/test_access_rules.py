"""Access rules narrow an application credential to some requests."""

import pytest

from conductor.identity import application_credentials
from hostler.auth.access_rules import MOST_PATH_CHARACTERS, allow
from hostler.model.application_credentials import AccessRule
from tests.support.accounts import (
    TOKENS,
    V3,
    client_from,
    credential_body,
    credential_path,
    new_credential,
    trade_body,
)

RULES = f"{V3}/users/member-id/access_rules"


def rule(path, method="GET", service="compute"):
    return {"service": service, "method": method, "path": path}


@pytest.mark.parametrize(
    ("pattern", "matched", "unmatched"),
    [
        ("/v2.1/servers", "/v2.1/servers", "/v2.1/servers/a"),
        ("/v2.1/servers/", "/v2.1/servers", "/v2x1/servers"),
        ("/v2.1/servers/*/ips", "/v2.1/servers/é/ips", "/v2.1/servers/a/b/ips"),
        ("/v2.1/servers/{id}", "/v2.1/servers/a", "/v2.1/servers/"),
        ("/v2.1/servers**", "/v2.1/servers/a/b", "/v2.1/flavors"),
        ("/*/(a|b)-[c]", "/x/(a|b)-[c]", "/x/a-c"),
        ("/" + "**a" * 74 + "b", "/" + "a" * 500 + "b", "/" + "a" * 500),
        ("/**", "/" + "a" * (MOST_PATH_CHARACTERS - 1), "/" + "a" * MOST_PATH_CHARACTERS),
        ("/" + "*a" * 112, "/" + "a" * 224, "/" + "a" * 223),
    ],
    ids=range(9),
)
def test_patterns(pattern, matched, unmatched):
    rules = [AccessRule(id="1", user_id="1", **rule(pattern))]
    assert allow(rules, "compute", "GET", matched)
    assert not allow(rules, "compute", "GET", unmatched)


def test_only_the_requests_of_its_rules_are_served(api):
    server_id = api.member.boot()
    rules = [
        rule("/v2.1/servers/*"),
        rule("/v2/images", service="image"),
        rule("/v2.0/networks", service="network"),
        rule("/v2.1/flavors", "POST"),
    ]
    made = new_credential(api.member, access_rules=rules)
    first = client_from(api.app, credential_body(made))
    for program in first, client_from(api.app, trade_body(first.token)):
        program.get(f"/servers/{server_id}", expect=200)
        program.get("/image/v2/images?limit=1", expect=200)
        program.get("/network/v2.0/networks", expect=200)
        program.get("/network/v2.0/ports", expect=401)
        program.post("/flavors", {}, expect=403)  # a rule gives nothing that the roles do not
        for path in "/servers", "/servers/", "/flavors", f"{V3}/auth/projects":
            program.get(path, expect=401)
        refusal = program.delete(f"/servers/{server_id}", expect=401).message
        assert f"DELETE /v2.1/servers/{server_id} for the service compute" in refusal
        shown = program.get(TOKENS, headers={"X-Subject-Token": program.token}, expect=200).json
        assert shown["token"]["application_credential"]["access_rules"] == made["access_rules"]


def test_a_rule_is_shared_by_its_users_credentials_and_outlives_them(any_api):
    member, stranger = any_api.member, any_api.stranger
    first = new_credential(member, "a", access_rules=[rule("/a"), rule("/a")])
    (shared,) = first["access_rules"]
    second = new_credential(member, "b", access_rules=[{"id": shared["id"]}, rule("/b")])
    assert second["access_rules"][0] == shared
    new_credential(stranger, "a", 404, access_rules=[{"id": shared["id"]}])
    assert len(member.get(RULES).json["access_rules"]) == 2
    assert [each["id"] for each in member.get(f"{RULES}?path=/a").json["access_rules"]] == [
        shared["id"]
    ]
    for credential in first, second:
        assert (
            credential["name"]
            in member.delete(f"{RULES}/{shared['id']}", expect=403).message.split()
        )
        member.delete(credential_path(credential), expect=204)
    member.delete(f"{RULES}/{shared['id']}", expect=204)
    member.get(f"{RULES}/{shared['id']}", expect=404)


def test_bad_rules_and_too_many_are_refused(api, monkeypatch):
    for bad in {}, {"path": "/a"}, rule("a"), rule("/a", "get"), rule("/a") | {"query": "a"}:
        assert "access_rules[0]" in new_credential(api.member, "a", 400, access_rules=[bad])
    monkeypatch.setattr(application_credentials, "MOST_RULES_OF_A_USER", 1)
    assert "at most" in new_credential(api.member, "a", 403, access_rules=[rule("/a"), rule("/b")])
    assert api.member.get(RULES).json["access_rules"] == []
