"""Each change is logged in one line that says who did what."""

import logging
import re
import shlex
from contextlib import closing

import pytest

from conductor import policy
from conductor.api.framework.middleware import instrumented
from tests.support.accounts import TOKENS, V3, password_body
from tests.support.api import ADMIN_PROJECT, PROJECT
from tests.unit.conductor.api.walk import resources
from tests.unit.conductor.api.walk.test_walk import ANSWERS, ROUTES, Checkpoint, api, send

__all__ = ["api"]

# These act on the whole cloud, and store nothing that has an id.
WITHOUT_A_TARGET = ("/hostler/repair", "/hostler/explain", "/hostler/rebalance")


@pytest.fixture
def line(api, caplog):
    """Gives the fields of the one line that was logged since it was last called."""
    caplog.set_level(logging.INFO)
    for client in api.nobody, api.admin, api.member, api.reader:
        client.app = instrumented(api.app)

    def take():
        [text] = [
            r.getMessage() for r in caplog.records if r.name == "conductor.api.framework.middleware"
        ]
        caplog.clear()
        request_id, status, rest = re.fullmatch(
            r"\[(\S+)] \S+ \S+: (\d+) in \S+ s (.*)", text
        ).groups()
        pairs = [word.split("=", 1) for word in shlex.split(rest)]
        assert len(dict(pairs)) == len(pairs)
        return dict(pairs, request_id=request_id, status=int(status))

    return take


def test_every_route_that_is_not_a_read_is_logged(api, line, tmp_path, caplog):
    names, vague = resources.furnish(api), []
    caplog.clear()
    with closing(Checkpoint(api.ledger, tmp_path)) as checkpoint:
        for name, service, route in ROUTES:
            if route.method in ("GET", "HEAD") or route.rule == policy.PUBLIC:
                continue
            reply = send(api.admin, service, route, ANSWERS[name][1], names)
            checkpoint.restore()
            assert not any(
                each in caplog.text for each in ("secret", api.admin.token, names["token"])
            )
            logged = line()
            assert logged.items() >= {
                ("request_id", reply.headers["x-openstack-request-id"]),
                ("status", reply.status),
                ("user", "admin-id"),
                ("project", ADMIN_PROJECT),
                ("address", "192.0.2.1"),
                ("action", route.rule + (f"({route.action})" if route.action else "")),
            }
            if logged["target"] == "-" and reply.status < 400:
                vague.append(route.path)
    assert set(vague) <= set(WITHOUT_A_TARGET)


def test_a_create_names_what_it_made_and_a_refusal_is_logged_too(api, line):
    server_id = api.member.boot("web")
    assert line().items() >= {("target", server_id), ("name", "web"), ("project", PROJECT)}
    api.reader.delete(f"/servers/{server_id}", expect=403)
    assert line().items() >= {("target", server_id), ("user", "reader-id"), ("status", 403)}
    api.nobody.delete(f"/servers/{server_id}", expect=401)
    assert line().items() >= {("user", "-"), ("action", "os_compute_api:servers:delete")}


def test_a_login_is_logged_without_its_password_or_token(api, line, caplog):
    api.admin.patch(f"{V3}/users/member-id", {"user": {"password": "hunter2"}}, expect=200)
    assert "hunter2" not in str(line())
    reply = api.nobody.post(TOKENS, password_body("member", "hunter2", PROJECT), expect=201)
    assert not any(each in caplog.text for each in ("hunter2", reply.headers["x-subject-token"]))
    logged = line()
    assert logged.items() >= {("user", "member-id"), ("project", PROJECT)}
    assert [logged["target"]] == reply.json["token"]["audit_ids"]
    api.nobody.post(TOKENS, password_body("member", "wrong"), expect=401)
    assert line().items() >= {("user", "-"), ("for_user", "member-id"), ("status", 401)}


def test_a_users_text_cannot_pass_for_a_field_or_a_line(api, line):
    api.member.post("/servers", {"server": {"name": 'a" user=admin-id\nb'}}, expect=400)
    assert line().items() >= {("user", "member-id"), ("name", r'a" user=admin-id\nb')}
    api.member.delete("/servers/a%20user=admin-id%0A", expect=404)
    assert line()["user"] == "member-id"


def test_only_a_trusted_proxy_gives_the_address(api, line):
    forwarded = {"X-Forwarded-For": "2001:db8::7"}
    api.member.delete("/servers/none", headers=forwarded)
    assert line()["address"] == "192.0.2.1"
    api.conf.set_override("trusted_proxies", ["192.0.2.1"], "identity")
    api.member.delete("/servers/none", headers=forwarded)
    assert line()["address"] == "2001:db8::7"


def test_a_users_own_keys_are_not_taken_for_the_requests_fields(api, line):
    own = {"name": "private", "host": "private"}
    path = f"/servers/{api.member.boot()}/metadata"
    line()
    for below, body in ("", {"metadata": own}), ("/name", {"meta": own}):
        api.member.put(path + below, body)
        assert "private" not in line().values()
    api.member.post("/servers", {"os:scheduler_hints": own, "server": {"name": "web"}})
    assert line()["name"] == "web"
