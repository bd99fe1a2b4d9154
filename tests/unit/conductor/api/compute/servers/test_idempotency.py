import json

import pytest

from hostler.ledger import identity, quotas
from tests.support import api as support
from tests.support.api import FLAVOR, IMAGE, PROJECT
from tests.support.waiting import at_once

SERVER = {"name": "vm", "flavorRef": FLAVOR.id, "imageRef": IMAGE.id}


def create(client, key="k", expect=202, **fields):
    body = {"server": SERVER | fields}
    reply = client.post("/servers", body, headers={"Idempotency-Key": key}, expect=expect)
    reply.json.get("server", {}).pop("adminPass", None)  # which only the first reply has
    return reply


def charged(api):
    with api.ledger.read() as db:
        return quotas.usage(db, [PROJECT])[PROJECT].instances


@pytest.mark.parametrize("fields", [{}, {"max_count": 3, "return_reservation_id": True}])
def test_a_repeat_gets_the_first_answer_and_makes_nothing(api, fields):
    first, second = create(api.member, **fields), create(api.member, **fields)
    assert (second.json, second.headers.get("location")) == (
        first.json,
        first.headers.get("location"),
    )
    assert charged(api) == len(api.cloud.driven) == fields.get("max_count", 1)


def test_racing_repeats_make_one_server(any_api):
    answers = at_once(lambda _: create(any_api.member).json["server"]["id"], range(16))
    assert (len(set(answers)), charged(any_api)) == (1, 1)


def test_spacing_order_and_quotes_do_not_matter(api):
    first = create(api.member)
    body = json.dumps({"server": dict(reversed(SERVER.items()))}, indent=4).encode()
    assert api.member.post("/servers", body, headers={"Idempotency-Key": '"k"'}).json == first.json


def test_a_key_is_refused_for_another_body(api):
    create(api.member)
    assert "Idempotency-Key" in create(api.member, name="other", expect=409).message
    assert charged(api) == 1


def test_a_key_means_nothing_to_another_user(api, monkeypatch):
    api.ledger.write(lambda tx: identity.grant(tx, "reader-id", PROJECT, "member"))
    monkeypatch.setitem(support.ACCOUNTS, "reader", (PROJECT, "member"))
    clients = api.member, api.stranger, api._client("reader")
    assert len({create(client).json["server"]["id"] for client in clients}) == 3


def test_a_repeat_outlasts_the_server_its_flavor_and_its_quota(api):
    first = create(api.member)
    api.member.delete(f"/servers/{first.json['server']['id']}", expect=204)
    api.admin.delete(f"/flavors/{FLAVOR.id}", expect=202)
    api.ledger.write(lambda tx: quotas.set_limits(tx, PROJECT, {"instances": 0}))
    assert create(api.member).json == first.json
    assert charged(api) == 0


def test_a_refusal_does_not_use_the_key_up(api):
    create(api.member, flavorRef="none", expect=400)
    create(api.member)
    assert charged(api) == 1


@pytest.mark.parametrize("key", [" ", '""', "k" * 256, "é", "a\tb"])
def test_a_bad_key_is_refused(api, key):
    assert "Idempotency-Key must be" in create(api.member, key, expect=400).message
    assert charged(api) == 0


def test_a_post_that_would_ignore_the_key_refuses_it(api):
    body = {"server_group": {"name": "g", "policies": ["affinity"]}}
    response = api.member.post("/os-server-groups", body, headers={"Idempotency-Key": "k"})
    assert (response.status, "Idempotency-Key" in response.message) == (400, True)
