"""Deleting a server at any stage of its build leaves no claim and no guest."""

import pytest

from tests.functional.steps.delete import SIZE, assert_nothing_is_left
from tests.support.waiting import until

pytestmark = pytest.mark.hosts(a=SIZE)


def test_before_it_is_placed(cloud):
    user = cloud.new_user()
    with cloud.plane.paused("scheduler"):
        server_id = user.create(SIZE)
        assert cloud.server(server_id).task == "scheduling"
        user.remove(server_id)
    assert_nothing_is_left(cloud, user)


def test_before_its_host_has_heard_of_it(cloud):
    user = cloud.new_user()
    with cloud.plane.paused("compute-agent"):
        server_id = user.create(SIZE)
        until(cloud.claims, "a claim")
        user.delete(server_id)
        assert cloud.claims() == {cloud.host("a"): 1}  # a guest may yet appear
    assert_nothing_is_left(cloud, user)


@pytest.mark.parametrize("failures", [0, 1], ids=["succeeds", "fails"])
def test_while_its_guest_is_being_made(cloud, failures):
    user, hypervisor = cloud.new_user(), cloud.hypervisor(cloud.host("a"))
    hypervisor.hold_builds()
    server_id = user.create(SIZE)
    until(hypervisor.held, "the build to begin")
    user.delete(server_id)
    assert cloud.claims() == {cloud.host("a"): 1}
    hypervisor.fail_builds(failures)
    hypervisor.release_builds()
    assert_nothing_is_left(cloud, user)


@pytest.mark.hosts(b=SIZE)
def test_during_its_second_attempt(cloud):
    user, hypervisors = cloud.new_user(), [cloud.hypervisor(host) for host in cloud.fleet()]
    for hypervisor in hypervisors:
        hypervisor.hold_builds()
    server_id = user.create(SIZE)
    (first,) = until(lambda: [each for each in hypervisors if each.held()], "the build to begin")
    (second,) = set(hypervisors) - {first}
    first.fail_builds(1)
    first.release_builds()
    until(second.held, "the second attempt")
    user.delete(server_id)
    second.release_builds()
    assert_nothing_is_left(cloud, user)


@pytest.mark.parametrize(("size", "status"), [(SIZE, "ACTIVE"), ("4c/8G", "ERROR")])
def test_after_its_build_has_ended(cloud, size, status):
    user = cloud.new_user()
    server = user.boot(size)
    assert server.status == status
    user.delete(server.id)
    assert_nothing_is_left(cloud, user)
