"""A request that is refused holds nothing."""

import signal

import pytest

from tests.support.user import statuses


@pytest.mark.hosts(a="2c/4G")
@pytest.mark.parametrize("schedulers", [3, 1])
def test_a_failed_batch_leaves_room_for_the_next_boot(cloud, schedulers):
    for name in list(cloud.plane.pids("scheduler"))[schedulers:]:
        cloud.plane.halt(name, signal.SIGTERM)
    user = cloud.new_user()

    # More batches than schedulers, so that any could be left with a wrong view.
    for _ in range(6):
        user.create("2c/4G", min_count=3, max_count=3)
    batches = cloud.all_settled()
    assert statuses(batches) == {"ERROR": 18}
    assert all("room for 1 of 3" in server.fault for server in batches)
    assert (cloud.claims(), cloud.guests(), user.usage()) == ({}, {}, (0, 0, 0))

    single = user.boot("2c/4G")
    assert (single.status, single.host) == ("ACTIVE", cloud.host("a"))
