"""Parallel creates get all that there is, and no more."""

import pytest

from hostler.cli.client import Refused
from tests.support.sizes import shape
from tests.support.user import per_host, statuses
from tests.support.waiting import at_once

_LIMITED_BY = {
    "vCPU": shape("4c/64G", count=5, cpu_allocation_ratio=2.5, reserved_host_cpus=2),
    "memory": shape("64c/6G", count=5, reserved_host_memory_mb=1024),
    "disk": shape("64c/64G", count=5, disk_gb=5),
}


@pytest.mark.parametrize(
    "resource",
    [pytest.param(name, marks=pytest.mark.hosts(rack=each)) for name, each in _LIMITED_BY.items()],
)
def test_exactly_what_fits_is_built_and_one_more_is_refused(cloud, resource):
    cloud.member.race(25)
    servers = cloud.all_settled()
    assert statuses(servers) == {"ACTIVE": 25}
    assert per_host(servers) == dict.fromkeys(cloud.fleet(), 5)

    extra = cloud.member.boot()
    assert (extra.status, extra.host) == ("ERROR", None)
    assert resource in extra.fault

    cloud.member.remove(servers[0].id)
    assert cloud.member.boot().host == servers[0].host


@pytest.mark.hosts(rack=shape("4c/8G", count=30))
@pytest.mark.parametrize(("sent", "outcome"), [(30, {}), (40, {"ERROR": 10})])
def test_losing_a_race_for_one_host_is_no_refusal(cloud, sent, outcome):
    """https://bugs.launchpad.net/bugs/1711184"""
    ids = cloud.member.race(sent, "4c/8G")
    servers = cloud.all_settled()
    assert statuses(servers) == {"ACTIVE": 30} | outcome
    assert per_host(servers) == dict.fromkeys(cloud.fleet(), 1)
    assert cloud.rescheduled(ids) == []


@pytest.mark.hosts(a="128c/256G")
@pytest.mark.parametrize(("quota", "limit"), [("instances", 7), ("cores", 15), ("ram", 7 * 4096)])
def test_parallel_creates_never_pass_a_quota(cloud, quota, limit):
    user = cloud.new_user()
    cloud.admin.compute("PUT", f"/os-quota-sets/{user.project_id}", {"quota_set": {quota: limit}})

    def refusal(_):
        try:
            user.create("2c/4G")
        except Refused as error:
            return error.status, f"Quota exceeded for {quota}" in str(error)
        return None

    assert [each for each in at_once(refusal, range(30)) if each] == [(403, True)] * 23
    servers = cloud.all_settled()
    assert statuses(servers) == {"ACTIVE": 7}
    assert user.usage() == (7, 14, 7 * 4096)

    user.remove(servers[0].id)
    assert at_once(refusal, range(10)).count(None) == 1
