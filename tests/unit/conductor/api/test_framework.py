import ast
import re
import uuid
from pathlib import Path

import pytest

import conductor.api
from conductor import policy
from conductor.api.framework import bodies
from conductor.api.routes import APIS
from hostler.model.errors import Unavailable

ROUTES = [(service, route) for service in APIS for route in service.routes]


def send(client, service, route, body=None):
    path = service.prefix + re.sub(r"\{\w+\}", "x", route.path)
    body = body or (route.action and {route.action: None})
    return client.request(route.method, path, body, version=f"2.{route.until}")


def test_every_route_names_a_rule_and_only_discovery_and_login_are_public(api):
    assert {route.rule for _, route in ROUTES} <= policy.DEFAULTS.keys()
    assert {s.prefix + r.path for s, r in ROUTES if send(api.nobody, s, r).status != 401} == {
        *("/compute", "/compute/v2", "/compute/v2.1", "/image", "/image/versions"),
        *("/identity", "/identity/v3", "/identity/v3/auth/tokens", "/network", "/network/v2.0"),
    }


def test_a_reader_can_write_nothing(api):
    own = ("public", "identity:revoke_token", "identity:change_password")
    own += tuple(f"identity:{verb}_application_credential" for verb in ("create", "delete"))
    own += ("identity:delete_access_rule",)
    own += ("os_compute_api:hostler:reach",)  # a question, whose body makes it a POST
    writes = [(s, r) for s, r in ROUTES if r.method not in ("GET", "HEAD") and r.rule not in own]
    assert {send(api.reader, service, route).status for service, route in writes} == {403}


@pytest.mark.parametrize("body", [b"[]", b"7", b'"text"', b'{"x": {}}', b"{"])
def test_no_route_takes_a_body_of_the_wrong_shape(api, body):
    for service, route in ROUTES:
        if route.streamed or (route.rule, body) == ("modify_image", b"[]"):
            continue  # any bytes may be a disk, and an empty patch has the right shape
        response = send(api.admin, service, route, body)
        assert response.status == 400 or "notImplemented" in response.json, route


@pytest.mark.parametrize(
    ("headers", "served"),
    [
        ({}, "2.1"),
        ({"OpenStack-API-Version": "compute latest"}, "2.96"),
        ({"OpenStack-API-Version": "volume 3.0, Compute 2.10"}, "2.10"),
        ({"X-OpenStack-Nova-API-Version": "2.64"}, "2.64"),
        ({"OpenStack-API-Version": "compute 2.5", "X-OpenStack-Nova-API-Version": "2.6"}, "2.5"),
    ],
)
def test_the_microversion_is_echoed(api, headers, served):
    echoed = api.member.get("/servers", headers=headers).headers
    assert echoed["openstack-api-version"] == f"compute {served}"
    assert echoed["x-openstack-nova-api-version"] == served
    assert "OpenStack-API-Version" in echoed["vary"]
    assert re.fullmatch(r"req-[0-9a-f-]{36}", echoed["x-openstack-request-id"])
    assert echoed["x-compute-request-id"] == echoed["x-openstack-request-id"]


def test_bad_microversions(api):
    for version, status in {"2.97": 406, "2.0": 406, "3.1": 406, "2": 400, "2.01": 400}.items():
        api.member.get("/servers", version=version, expect=status)
    assert "2.26 to 2.96" in api.member.get("/servers/x/tags", expect=404).message


def test_discovery(api):
    versions = api.nobody.get("/compute/").json["versions"]
    assert [(v["id"], v["version"]) for v in versions] == [("v2.0", ""), ("v2.1", "2.96")]
    for version in versions:
        path = version["links"][0]["href"].removeprefix("http://cloud.test")
        assert api.nobody.get(path).json["version"].items() >= version.items()


def test_links_follow_a_sane_host_header(api):
    api.nobody.get("/compute", headers={"Host": 'a"b/c'}, expect=400)
    link = api.nobody.get("/identity/v3", headers={"Host": "[::1]:5"}).json["version"]["links"][0]
    assert link["href"] == "http://[::1]:5/identity/v3/"


def test_the_public_url_overrides_the_host_header(make_api):
    api = make_api(api={"public_url": "https://vm.example/"})
    link = api.nobody.get("/identity/v3").json["version"]["links"][0]
    assert link["href"] == "https://vm.example/identity/v3/"


def test_each_api_refuses_in_its_own_shape(api):
    assert list(api.admin.get("/nowhere", expect=404).json) == ["itemNotFound"]
    assert list(api.admin.get("/identity/v3/nowhere", expect=404).json) == ["error"]
    assert api.admin.get("/image/v2/nowhere", expect=404).json["code"] == "404 Not Found"
    for method in ("PATCH", "OPTIONS", "BREW"):
        refusal = api.admin.request(method, "/servers", expect=405)
        assert (list(refusal.json), refusal.headers["allow"]) == (["badMethod"], "GET, POST")


def test_unsupported_features_are_named(api):
    assert "volumes" in api.member.get("/servers/x/os-volume_attachments", expect=501).message
    refusal = api.member.post("/servers/x/action", {"os-getVNCConsole": None}, expect=501)
    assert "console" in refusal.message
    assert "dance" in api.member.post("/servers/x/action", {"dance": None}, expect=400).message


@pytest.mark.parametrize(("error", "status"), [(Unavailable, 503), (KeyError, 500)])
def test_inner_causes_go_only_to_the_log(api, monkeypatch, caplog, error, status):
    def fail():
        raise error("db.internal")

    monkeypatch.setattr(api.ledger, "read", fail)
    response = api.member.get("/servers", expect=status)
    assert "db.internal" not in response.message
    assert "db.internal" in caplog.text
    assert response.headers["x-openstack-request-id"] in caplog.text


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (b'{"server": {"name": "a\\u0000"}}', "server.name: it must be free of NUL"),
        (b'{"server": {"metadata": {"\\u0000": ""}}}', "server.metadata: it must be free of NUL"),
        (b'{"server": {"name": "\\ud800"}}', "not valid JSON"),
        (b'{"server": {"name": "\\udc00x"}}', "not valid JSON"),
        (b'{"server": {"name": "\xed\xa0\x80"}}', "not valid JSON"),
        (b'{"server": NaN}', "not valid JSON"),
        (b'{"server": 1e999}', "not valid JSON"),
        (b'{"server": ' + b"9" * 10_000 + b"}", "not valid JSON"),
        (b"[" * 17 + b"]" * 17, "nested"),
        (b"[" * 500_000, "nested"),
        (b"", "body"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_bodies_that_cannot_be_stored(api, body, named):
    assert named in api.member.post("/servers", body, expect=400).message


@pytest.mark.parametrize("headers", [{}, {"Transfer-Encoding": "chunked"}])
def test_the_size_of_a_body_is_limited(api, headers):
    path, body = f"/servers/{api.member.boot()}", b'\xef\xbb\xbf{"server": {}}'
    api.member.put(path, body.ljust(bodies.MOST_BYTES), headers=headers, expect=200)
    api.member.put(path, body.ljust(bodies.MOST_BYTES + 1), headers=headers, expect=413)


@pytest.mark.parametrize(
    "path",
    [
        "/servers/%00",
        "/servers/%ED%A0%80",
        "/servers?name=%00",
        "/servers?name=%ED%A0%80",
        f"/servers?{'name=a&' * 101}",
        f"/servers?marker={'a' * 9000}",
    ],
    ids=lambda path: path[:30],
)
def test_paths_and_queries_that_cannot_be_stored(api, path):
    api.member.get(path, expect=400)


def test_unknown_parameters_are_refused_unless_old_clients_expect_otherwise(api):
    assert "'colour'" in api.admin.get("/servers?colour=red", expect=400).message
    api.admin.get("/os-services?colour=red", version="2.74", expect=200)
    api.admin.get("/os-services?colour=red", version="2.75", expect=400)


def test_no_handler_reaches_the_ledger_through_an_attribute():
    """import-linter holds the imports, and cannot see `request.manager.ledger`."""
    reaching = [
        f"{path.name}:{node.lineno}"
        for path in Path(conductor.api.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and node.attr.endswith("ledger")
    ]
    assert reaching == []


def test_a_request_id_is_a_random_uuid(api):
    ids = {api.nobody.get("/compute").headers["x-openstack-request-id"] for _ in range(3)}
    assert len(ids) == 3
    for text in ids:
        parsed = uuid.UUID(text.removeprefix("req-"))
        assert (f"req-{parsed}", parsed.version) == (text, 4)
