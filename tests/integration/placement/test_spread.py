"""Weights see every claim, whichever scheduler made it."""

import pytest

from tests.support.sizes import shape
from tests.support.user import per_host, statuses
from tests.support.waiting import at_once, until


def _assert_on_40_hosts(cloud):
    servers = cloud.all_settled()
    assert statuses(servers) == {"ACTIVE": 40}
    assert len(per_host(servers)) == 40
    assert cloud.guests() == {server.host: [server.id] for server in servers}


def _together(user):
    user.race(40)


def _as_one_batch(user):
    user.create(min_count=40, max_count=40)


def _in_turn(user):
    for _ in range(40):
        user.create()


def _each_after_the_last_is_built(user):
    for _ in range(40):
        user.boot()


@pytest.mark.hosts(rack=shape("32c/64G", count=50))
@pytest.mark.parametrize(
    "send", [_together, _as_one_batch, _in_turn, _each_after_the_last_is_built]
)
def test_40_servers_use_40_of_50_hosts(cloud, send):
    send(cloud.member)
    _assert_on_40_hosts(cloud)


@pytest.mark.hosts(rack=shape("32c/64G", count=50))
@pytest.mark.parametrize("send", [_together, _in_turn])
@pytest.mark.usually_on("postgresql-rabbitmq")
def test_servers_that_are_still_building_count(cloud, send):
    for host in cloud.fleet():
        cloud.hypervisor(host).hold_builds()
    send(cloud.member)
    until(lambda: sum(cloud.claims().values()) == 40, cloud.claims)
    cloud.release_builds()
    _assert_on_40_hosts(cloud)


@pytest.mark.parametrize(
    "room",
    [
        pytest.param(room, marks=pytest.mark.hosts(rack=shape(f"{room}c/{room}G", count=4)))
        for room in (10, 20)
    ],
)
def test_two_users_servers_land_ten_to_a_host(cloud, room):
    users = [cloud.member, cloud.new_user()]
    at_once(lambda user: user.create(), users * 20)
    servers = cloud.all_settled()
    assert statuses(servers) == {"ACTIVE": 40}
    assert per_host(servers) == dict.fromkeys(cloud.fleet(), 10)
    for user in users:
        seen = user.compute("GET", "/servers", name=cloud.name_prefix)["servers"]
        assert len(seen) == 20
