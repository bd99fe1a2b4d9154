import pytest

from conductor.api.compute.servers.create import MOST_HINT_VALUES
from hostler.ledger import hosts
from hostler.model.needs import Hints
from hostler.model.servers import State
from tests.support import values
from tests.support.api import FLAVOR, IMAGE

SERVER = {"name": "vm", "flavorRef": FLAVOR.id, "imageRef": IMAGE.id}
UNKNOWN = "99999999-9999-4999-8999-999999999999"


@pytest.fixture
def zoned(api):
    east = values.inventory(availability_zone="east")
    api.ledger.write(lambda tx: hosts.report(tx, {"a": ("agent", east)}))
    return api


def post(client, expect, hints=None, version="2.74", **fields):
    body = {"server": SERVER | fields, "os:scheduler_hints": hints or {}}
    return client.post("/servers", body, version=version, expect=expect)


def last_spec(api):
    return api.cloud.driven[-1].spec


def test_hints_take_one_server_or_a_list(api):
    one, other = api.member.boot(), api.member.boot()
    api.member.boot(hints={"same_host": one.upper(), "different_host": [other, other]})
    assert last_spec(api).hints == Hints(same_host=(one,), different_host=(other,))
    assert (
        "same servers" in post(api.member, 400, {"same_host": one, "different_host": one}).message
    )


@pytest.mark.parametrize("hint", ["same_host", "different_host"])
def test_a_hint_names_only_the_projects_living_servers(api, land, hint):
    deleted = land(api, api.member.boot(), state=State.DELETED, deleted_at=1.0)
    for server_id in (UNKNOWN, api.stranger.boot(), deleted):
        message = post(api.member, 400, {hint: server_id}).message
        assert message == f"Hint {hint}: server {server_id} could not be found."


@pytest.mark.parametrize(
    "hints",
    [
        {"same_host": "web-1"},
        {"same_host": [1]},
        {"different_host": [UNKNOWN] * (MOST_HINT_VALUES + 1)},
        {"group": [UNKNOWN]},
        {"near": {"a": "b"}},
        {"query": "[]"},
    ],
)
def test_a_bad_or_unknown_hint_is_named(api, hints):
    assert next(iter(hints)) in post(api.member, 400, hints).message
    assert api.cloud.driven == []


def test_the_operator_lets_hints_and_namespaces_through(make_api):
    options = {"custom_hints": "near, far", "custom_spec_namespaces": "billing,quota"}
    api = make_api(scheduler=options)
    specs = f"/flavors/{FLAVOR.id}/os-extra_specs"
    api.admin.post(specs, {"extra_specs": {"billing:tier": "gold"}}, expect=200)
    api.member.boot(hints={"near": "x", "far": ["y", "z"]})
    assert last_spec(api).hints.custom == {"near": ("x",), "far": ("y", "z")}
    assert last_spec(api).flavor.extra_specs == {"billing:tier": "gold"}
    api.admin.put(f"{specs}/notes:owner", {"notes:owner": "1"}, version="2.86", expect=200)
    api.member.boot()
    api.admin.put(f"{specs}/quota:typo", {"quota:typo": "1"}, expect=200)
    assert "quota:typo" in post(api.member, 400).message


@pytest.mark.parametrize(
    ("fields", "zone"),
    [
        ({"host": "a"}, None),
        ({"hypervisor_hostname": "a"}, None),
        ({"host": "a", "hypervisor_hostname": "a", "availability_zone": "east"}, "east"),
        *(({"availability_zone": f"east:{rest}"}, "east") for rest in ("a", "a:a", ":a")),
        ({"availability_zone": ":a"}, None),
    ],
)
def test_only_an_admin_names_a_host(zoned, fields, zone):
    post(zoned.admin, 202, **fields)
    assert (last_spec(zoned).hints.host, last_spec(zoned).availability_zone) == ("a", zone)
    post(zoned.member, 403, **fields)


def test_a_member_cannot_tell_which_hosts_exist(zoned):
    assert post(zoned.member, 403, host="a").message == post(zoned.member, 403, host="b").message


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"host": "b"}, "host b could not be found"),
        ({"availability_zone": "east:b"}, "host b could not be found"),
        ({"availability_zone": "west"}, "zone named west"),
        ({"availability_zone": "nova"}, "zone named nova"),
        ({"host": "a", "version": "2.73"}, "2.74"),
        ({"host": "a", "hypervisor_hostname": "b"}, "server.hypervisor_hostname"),
        ({"host": "a", "availability_zone": "east:a"}, "server.availability_zone"),
        *(
            ({"availability_zone": text}, "server.availability_zone")
            for text in ("", ":", "::", "east:a:b", "east:a:a:a")
        ),
    ],
)
def test_a_place_that_cannot_be_is_a_400(zoned, fields, named):
    assert named in post(zoned.admin, 400, **fields).message
    assert zoned.cloud.driven == []
