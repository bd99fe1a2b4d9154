import pytest

from hostler.auth.bootstrap import ensure_account
from tests.support.api import OTHER_PROJECT, PROJECT, Client

TOKENS = "/identity/v3/auth/tokens"
DEFAULT = {"name": "Default"}
ANN = {"name": "ann", "domain": DEFAULT, "password": "secret"}
DEMO = {"project": {"name": "demo", "domain": {"id": "default"}}}


@pytest.fixture
def log_in(api):
    ensure_account(api.ledger, "ann", "secret", "demo", "member")

    def post(user=ANN, scope=DEMO, token=None):
        identity = {"methods": ["password"], "password": {"user": user}}
        if token:
            identity = {"methods": ["token"], "token": {"id": token}}
        auth = {"identity": identity} | ({"scope": scope} if scope else {})
        return api.nobody.post(TOKENS, {"auth": auth})

    return post


def test_a_password_gets_a_token_and_a_catalog(api, log_in):
    response = log_in()
    token = response.json["token"]
    assert response.status == 201
    assert token["project"]["id"] == PROJECT
    assert [role["name"] for role in token["roles"]] == ["member", "reader"]
    assert {
        (service["type"], endpoint["interface"], endpoint["url"])
        for service in token["catalog"]
        for endpoint in service["endpoints"]
    } == {
        (kind, interface, f"http://cloud.test/{kind}{suffix}")
        for kind, suffix in {
            "identity": "/v3",
            "compute": "/v2.1",
            "image": "",
            "network": "",
        }.items()
        for interface in ("public", "internal", "admin")
    }
    Client(api.app, response.headers["x-subject-token"]).boot()
    by_id = {"id": token["user"]["id"], "password": "secret"}
    assert log_in(by_id, {"project": {"id": PROJECT}}).status == 201


def test_wrong_users_and_wrong_passwords_are_told_the_same(log_in):
    wrong = [{"password": "guess"}, {"name": "bob"}, {"name": "admin"}, {"domain": {"id": "x"}}]
    answers = [log_in(ANN | change) for change in wrong]
    assert {(a.status, a.message) for a in answers} == {(401, "The user or the password is wrong.")}


def test_a_scope_needs_a_role_in_a_project(log_in):
    assert log_in(scope={"project": {"id": OTHER_PROJECT}}).status == 401
    assert "scoped to the system" in log_in(scope={"system": {"all": True}}).message
    assert "auth.scope.project" in log_in(scope={"project": {"name": "demo"}}).message


def test_an_unscoped_token_can_only_find_projects_and_be_traded(api, log_in):
    unscoped = log_in(scope=None)
    client = Client(api.app, unscoped.headers["x-subject-token"])
    client.get("/servers", expect=403)
    assert [p["name"] for p in client.get("/identity/v3/auth/projects").json["projects"]] == [
        "demo"
    ]
    scoped = log_in(token=client.token).json["token"]
    assert scoped["project"]["id"] == PROJECT
    assert scoped["expires_at"] == unscoped.json["token"]["expires_at"]


def test_an_expired_token_is_refused_everywhere(api, log_in):
    later = api.ledger.clock() + 3601
    api.ledger.clock = lambda: later
    assert "/identity" in api.member.get("/servers", expect=401).headers["www-authenticate"]
    assert log_in(token=api.member.token).status == 401


def test_a_token_is_shown_to_its_holder_and_to_admins(api):
    subject = {"X-Subject-Token": api.member.token}
    assert api.member.get(TOKENS, headers=subject).json["token"]["user"]["name"] == "member"
    assert api.admin.request("HEAD", TOKENS, headers=subject, expect=200).json is None
    api.stranger.get(TOKENS, headers=subject, expect=403)
    api.admin.get(TOKENS, headers={"X-Subject-Token": "rubbish"}, expect=404)


def test_members_read_only_themselves_and_their_project(api):
    for path, status in {
        f"projects/{PROJECT}": 200,
        "users/member-id": 200,
        "users/member-id/projects": 200,
        "domains/default": 200,
        f"projects/{OTHER_PROJECT}": 403,
        "users/reader-id": 403,
        "users/reader-id/projects": 403,
        "projects": 403,
        "users": 403,
    }.items():
        api.member.get(f"/identity/v3/{path}", expect=status)


def test_admins_look_things_up_by_name(api):
    for kind, name in [("project", "demo"), ("user", "reader"), ("role", "admin")]:
        api.admin.get(f"/identity/v3/{kind}s/{name}", expect=404)
        (found,) = api.admin.get(f"/identity/v3/{kind}s?name={name}").json[f"{kind}s"]
        assert api.admin.get(f"/identity/v3/{kind}s/{found['id']}").json == {kind: found}
