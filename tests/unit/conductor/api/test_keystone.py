"""The real keystonemiddleware, against a fake Keystone."""

import logging
import sys

import pytest
from keystoneauth1 import loading
from keystonemiddleware import auth_token

from conductor import policy
from conductor.api import keystone as keystone_tokens
from conductor.api.routes import APIS
from hostler.conf import load
from hostler.conf.options.api import KEYSTONE_AUTHTOKEN
from hostler.model.errors import ConfigError
from tests.support.api import Client
from tests.support.private_servers.fake_keystone import SERVICE_PASSWORD, FakeKeystone
from tests.support.samples.certificates import Authority
from tests.unit.conductor.api.image.test_data import fetch, source_for
from tests.unit.conductor.api.image.uploads import id_of, upload

CLAIMS = {
    "X-Identity-Status": "Confirmed",
    "X-Roles": "admin",
    "X-User-Id": "root",
    "X-Project-Id": "theirs",
    "X-Is-Admin-Project": "True",
}


@pytest.fixture
def keystone(tmp_path):
    with FakeKeystone(Authority(tmp_path)) as fake:
        yield fake


@pytest.fixture
def start(make_api, keystone):
    def start(strategy="keystone", **changes):
        options = keystone.options() | changes
        settings = {"api": {"auth_strategy": strategy}, "keystone_authtoken": options}
        return make_api(**settings)

    return start


@pytest.fixture
def api(start):
    return start()


@pytest.fixture
def user(api, keystone):
    return lambda *who, **fields: Client(api.app, keystone.issue(*who, **fields))


def test_a_server_belongs_to_the_tokens_user_and_project(user):
    ann = user("ann", "ours", "Member")
    path = f"/servers/{ann.boot()}"
    server = ann.get(path, expect=200).json["server"]
    assert (server["user_id"], server["tenant_id"]) == ("ann", "ours")
    user("bob", "theirs", "member").get(path, expect=404)
    user("cy", "ours", "reader", "auditor").delete(path, expect=403)
    user("di", "theirs", "admin").delete(path, expect=204)


def test_headers_that_claim_an_identity_are_not_believed(api, user):
    api.nobody.get("/servers", headers=CLAIMS, expect=401)
    Client(api.app, "unknown").get("/servers", headers=CLAIMS, expect=401)
    ann = user("ann", "ours", "member")
    ann.get("/os-hypervisors", headers=CLAIMS, expect=403)
    user("bob", "theirs", "member").boot()
    assert ann.get("/servers", headers=CLAIMS).json["servers"] == []


def test_a_bad_token_is_sent_to_keystone(api, user, keystone):
    expired = user("ann", "ours", "member", expires_at="2001-01-01T00:00:00.000000Z")
    odd = [Client(api.app, token) for token in ("a b", "\xe9", "a\nb", "a" * 9000)]
    for client in api.nobody, api.admin, expired, *odd:
        response = client.get("/servers", expect=401)
        assert response.headers["www-authenticate"] == f'Keystone uri="{keystone.url}"'
        assert "unauthorized" in response.json
    user("ann", "ours", "member").get("/servers", headers={"X-Service-Token": "no"}, expect=401)


def test_a_token_needs_a_project(user):
    root = user("root", None, "admin", system={"all": True})
    assert "scoped to a project" in root.get("/servers", expect=403).message


def test_access_rules_of_an_application_credential_hold(user):
    allowed = [
        {"service": "compute", "method": "GET", "path": "/v2.1/servers"},
        {"service": "image", "method": "GET", "path": "/v2/images"},
        {"service": "network", "method": "GET", "path": "/v2.0/networks"},
    ]
    credential = {"id": "1", "name": "one", "restricted": True, "access_rules": allowed}
    script = user("ann", "ours", "member", application_credential=credential)
    script.get("/servers", expect=200)
    script.get("/image/v2/images", expect=200)
    script.get("/network/v2.0/networks", expect=200)
    script.get("/flavors", expect=401)
    script.get("/network/v2.0/ports", expect=401)


def test_an_admin_makes_networks_and_quotas_for_keystones_projects(user):
    root, ann = user("root", "admins", "admin"), user("ann", "ours", "member")
    root.network("PUT", "/quotas/ours", {"quota": {"network": 1}})
    made = root.network("POST", "/networks", {"network": {"project_id": "ours"}})["network"]
    assert [each["id"] for each in ann.network("GET", "/networks")["networks"]] == [made["id"]]
    ann.post("/network/v2.0/networks", {"network": {}}, expect=409)


def test_the_identity_api_is_off(api):
    for method, path in ("POST", "/identity/v3/auth/tokens"), ("GET", "/identity"):
        assert "auth_strategy" in api.nobody.request(method, path, expect=501).message


def test_public_routes_need_neither_a_token_nor_keystone(api, keystone):
    keystone.failing = True
    paths = [
        service.prefix + route.path
        for service in APIS
        for route in service.routes
        if route.rule == policy.PUBLIC and service.prefix.startswith(("/compute", "/image"))
        if "{" not in route.path
    ]
    assert len(paths) >= 5
    for path in paths:
        assert Client(api.app, "stale").get(path).status in (200, 300), path


def test_an_agents_ticket_needs_no_token(api, user, keystone):
    ann = user("ann", "ours", "member")
    source = source_for(api, ann.boot(imageRef=id_of(upload(ann, b"disk"))))
    keystone.failing = True
    assert fetch(api, source, 200) == b"disk"


def test_a_flavor_can_be_shared_with_a_project_of_keystones(user):
    admin = user("root", "admins", "admin")
    flavor = {"id": "p", "name": "p", "vcpus": 1, "ram": 1, "disk": 1}
    admin.post("/flavors", {"flavor": flavor | {"os-flavor-access:is_public": False}}, expect=200)
    admin.post("/flavors/p/action", {"addTenantAccess": {"tenant": "x" * 65}}, expect=400)
    admin.post("/flavors/p/action", {"addTenantAccess": {"tenant": "ours"}}, expect=200)
    user("ann", "ours", "member").get("/flavors/p", expect=200)


def test_a_quota_can_be_set_for_a_project_of_keystones(user):
    admin = user("root", "admins", "admin")
    for path in "ours", "ours?user_id=ann":
        admin.put(f"/os-quota-sets/{path}", {"quota_set": {"instances": 3}}, expect=200)
    admin.get(f"/os-quota-sets/{'x' * 65}", expect=400)
    limits = user("bob", "ours", "member").get("/limits").json["limits"]["absolute"]
    assert limits["maxTotalInstances"] == 3


@pytest.mark.parametrize(("seconds", "status"), [(60, 200), (0, 401), (-1, 401)])
def test_a_revoked_token_lasts_as_long_as_the_cache(start, keystone, seconds, status):
    ann = Client(start(token_cache_time=seconds).app, keystone.issue("ann", "ours", "member"))
    ann.get("/servers", expect=200)
    del keystone.tokens[ann.token]
    ann.get("/servers", expect=status)


def test_the_cache_forgets_by_age_and_by_number(monkeypatch):
    monkeypatch.setattr(keystone_tokens, "MOST_TOKENS", 2)
    now = 100
    tokens = keystone_tokens.TokenCache(lambda: now)
    for key in "abc":
        tokens.set(key, key.encode(), time=60)
    assert [tokens.get(key) for key in "abc"] == [None, b"b", b"c"]
    now += 60
    assert tokens.get("c") is None


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("password", "rejected|authentication|Refused"), ("cafile", "authority"), ("500", "Failed")],
)
def test_trouble_with_keystone_is_not_the_users_fault(
    start, keystone, tmp_path, caplog, fault, cause
):
    caplog.set_level(logging.DEBUG)
    keystone.failing = fault == "500"
    changes = {"password": "wrong-s3cret", "cafile": str(Authority(tmp_path).file)}
    api = start(**{name: text for name, text in changes.items() if name == fault})
    token = keystone.issue("ann", "ours", "member")
    Client(api.app, token).get("/servers", expect=503)
    (line,) = [each for each in caplog.messages if "could not be served" in each]
    assert "[keystone_authtoken]" in line
    assert any(word in line for word in cause.split("|")), line
    assert not any(secret in caplog.text for secret in (token, SERVICE_PASSWORD, "wrong-s3cret"))


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"strategy": "builtin"}, "needs .api. auth_strategy = keystone"),
        ({"auth_url": None}, "needs auth_url"),
        ({"user_domain_name": None}, "needs user_domain_name or user_domain_id"),
        ({"application_credential_id": "1"}, "does not go with auth_type = password"),
        ({"cafile": "/no/ca.pem"}, "cafile: cannot read /no/ca.pem"),
        ({"cache_security_strategy": "MAC"}, "go together"),
    ],
)
def test_a_wrong_section_stops_the_start(start, changes, problem):
    with pytest.raises(ConfigError, match=problem):
        start(**changes)


def test_a_missing_extra_is_named(start, monkeypatch):
    monkeypatch.delitem(sys.modules, "conductor.api.keystone", raising=False)
    monkeypatch.setitem(sys.modules, "keystonemiddleware", None)
    with pytest.raises(ConfigError, match=r"\[keystone\] extra"):
        start()


def test_the_section_is_checked_like_any_other(keystone, tmp_path):
    path = tmp_path / "hostler.conf"
    lines = [f"{name} = {text}" for name, text in keystone.options().items()]
    path.write_text("\n".join(["[keystone_authtoken]", *lines]))
    assert load("any", ["--config-file", str(path)]).keystone_authtoken.username == "hostler"
    path.write_text("[keystone_authtoken]\nauth_uri = x")
    with pytest.raises(ConfigError, match="did you mean auth_url"):
        load("any", ["--config-file", str(path)])


def test_the_middleware_knows_every_option_that_is_passed_to_it():
    ((_, known),) = auth_token.list_opts()
    for kind in "password", "v3applicationcredential":
        known += loading.get_auth_plugin_conf_options(kind)
    assert {each.dest for each in KEYSTONE_AUTHTOKEN} <= {each.dest for each in known}
