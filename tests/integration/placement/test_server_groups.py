"""Group policies hold when members are created together."""

from functools import partial

import pytest

from hostler.cli.client import Refused
from hostler.model.server_groups import GroupPolicy
from tests.support.sizes import shape
from tests.support.user import per_host, statuses
from tests.support.waiting import at_once

usually_on = pytest.mark.usually_on
EQUAL = pytest.mark.hosts(rack=shape("32c/64G", count=50))
LOPSIDED = pytest.mark.hosts(
    rack=shape("32c/64G", count=49), giant=shape("320c/640G", disk_gb=10_000)
)


@pytest.mark.hosts(a="8c/16G")
def test_of_two_anti_affine_members_on_one_host_one_is_refused(cloud):
    """https://bugs.launchpad.net/bugs/1863190"""
    cloud.member.race(2, group=cloud.member.group("anti-affinity"))
    built, refused = sorted(cloud.all_settled(), key=lambda server: server.status)
    assert (built.status, refused.status, refused.host) == ("ACTIVE", "ERROR", None)
    assert "anti-affinity group, which allows 1 per host" in refused.fault
    assert cloud.guests() == {cloud.host("a"): [built.id]}


@pytest.mark.parametrize(
    "policy",
    [pytest.param(str(p), marks=() if p.hard else usually_on("sqlite-redis")) for p in GroupPolicy],
)
@pytest.mark.parametrize(
    "fleet",
    [
        pytest.param("equal", marks=(EQUAL, usually_on("sqlite-redis", "postgresql-rabbitmq"))),
        pytest.param("lopsided", marks=(LOPSIDED, usually_on("sqlite-redis", "mariadb-redis"))),
    ],
)
def test_rounds_of_parallel_creates_keep_the_policy(cloud, policy, fleet):
    rounds = [cloud.member.race(10, group=cloud.member.group(policy)) for _ in range(20)]
    assert cloud.violations() == []  # while builds are under way

    servers = {server.id: server for server in cloud.all_settled()}
    assert statuses(servers.values()) == {"ACTIVE": 200}
    hosts_used = [len({servers[member].host for member in members}) for members in rounds]
    assert hosts_used == [10 if "anti" in policy else 1] * 20
    assert cloud.rescheduled(servers) == []


@pytest.mark.hosts(rack=shape("16c/32G", count=4))
def test_parallel_creates_do_not_split_an_empty_affinity_group(cloud):
    """https://github.com/apache/cloudstack/issues/9110"""
    members = cloud.member.race(6, group=cloud.member.group("affinity"))
    servers = cloud.all_settled()
    assert statuses(servers) == {"ACTIVE": 6}
    assert len(per_host(servers)) == 1
    assert cloud.rescheduled(members) == []


@pytest.mark.hosts(a="32c/64G")
def test_of_joins_and_boots_that_race_for_one_place_one_wins(cloud):
    servers = cloud.member.race(4)
    cloud.all_settled()

    def contend(group, server_id):
        if server_id is None:
            return cloud.member.boot(group=group).status == "ACTIVE"
        try:
            cloud.member.join(group, server_id)
        except Refused as refusal:
            assert "allows 1 per host" in refusal.reason
            return False
        return True

    for boots in (0, 2) * 3:
        group = cloud.member.group("anti-affinity")
        won = at_once(partial(contend, group), [*[None] * boots, *servers])
        assert (sum(won), cloud.violations()) == (1, [])
        cloud.member.compute("DELETE", f"/os-server-groups/{group}")
