"""A build that fails on its host gives back its claim, and is tried elsewhere."""

import pytest

from tests.functional.steps.failed_builds import failed_on
from tests.support.sizes import shape
from tests.support.waiting import until

SPAWN_FAILURE = "The hypervisor could not build"


@pytest.mark.hosts(a="8c/16G", b="4c/8G")
def test_a_build_that_fails_everywhere_holds_nothing(cloud):
    user = cloud.new_user()
    for host in cloud.fleet():
        cloud.hypervisor(host).fail_builds()
    server = user.boot("2c/4G")
    assert (server.status, server.host) == ("ERROR", None)
    assert (cloud.claims(), cloud.guests(), user.usage()) == ({}, {}, (0, 0, 0))
    assert failed_on(cloud, server.id) == sorted(cloud.fleet())


@pytest.mark.hosts(rack=shape("4c/8G", count=5))
def test_a_build_is_tried_on_max_attempts_hosts(cloud):
    for host in cloud.fleet():
        cloud.hypervisor(host).fail_builds()
    server = cloud.member.boot()
    assert (server.status, cloud.claims()) == ("ERROR", {})
    assert "Exceeded maximum number of retries" in server.fault
    assert len(set(failed_on(cloud, server.id))) == 3


@pytest.mark.hosts(a="2c/4G", b="2c/4G")
def test_a_failed_build_with_no_host_left_ends_in_error(cloud):
    """https://bugs.launchpad.net/bugs/1837955"""
    a, b = cloud.hypervisor(cloud.host("a")), cloud.host("b")
    a.hold_builds()
    with cloud.only(a.host):
        x = cloud.member.create("2c/4G")
        until(a.held, "the build to begin")
    y = cloud.member.boot("2c/4G")
    assert (y.status, y.host) == ("ACTIVE", b)

    a.fail_builds(1)
    a.release_builds()
    failed = cloud.settled(x)
    assert (failed.status, failed.host) == ("ERROR", None)
    assert SPAWN_FAILURE in failed.fault
    assert "was told to fail this build" in str(cloud.events(x))  # the driver's words, for admins
    assert (cloud.claims(), cloud.guests()) == ({b: 1}, {b: [y.id]})
    assert cloud.server(y.id) == y


@pytest.mark.hosts(a="4c/4G", b="4c/4G")
def test_failed_builds_count_against_a_host_until_one_succeeds(cloud):
    """https://bugs.launchpad.net/bugs/1742102"""
    a, b = cloud.host("a"), cloud.host("b")
    cloud.hypervisor(a).fail_builds(10)
    with cloud.only(a):
        assert [cloud.member.boot().status for _ in range(10)] == ["ERROR"] * 10
    service = cloud.service(a)
    assert (service["status"], service["state"]) == ("enabled", "up")

    # From the second on, A is the emptier, so only its failures keep servers from it.
    on_b = [cloud.member.boot() for _ in range(4)]
    assert [server.host for server in on_b] == [b] * 4
    on_a = cloud.member.boot()
    assert (on_a.status, on_a.host) == ("ACTIVE", a)

    cloud.member.remove(on_b[0].id)
    assert cloud.member.boot().host == a
