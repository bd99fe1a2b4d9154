"""Editing aggregates under servers that are running, or on their way."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from hostler.cli.client import Refused
from tests.support.aggregate import Aggregate
from tests.support.sizes import shape
from tests.support.user import statuses
from tests.support.waiting import until

ZONELESS = shape("8c/16G", availability_zone=None)


@pytest.mark.hosts(a=ZONELESS, too_small="1c/512M")  # the second keeps the zone in being
def test_a_server_never_lands_on_a_host_that_is_leaving_its_zone(cloud):
    a = cloud.host("a")
    aggregate = Aggregate(cloud, availability_zone=cloud.zone)
    aggregate.add(a)
    landed = Event()

    def leave_and_return():
        while True:
            was_busy = landed.is_set()
            try:
                aggregate.remove(a)
            except Refused as refusal:
                return refusal.status
            try:
                assert not was_busy and not cloud.claims()
            finally:
                aggregate.add(a)

    def some_land():
        return statuses(map(cloud.settled, cloud.member.race(4)))["ACTIVE"]

    for _ in range(3):
        landed.clear()
        with ThreadPoolExecutor(1) as pool:
            editor = pool.submit(leave_and_return)
            try:
                until(some_land, "a create to find the host in the zone")
            finally:
                landed.set()
        assert editor.result() == 409
        for server in cloud.all_settled():
            assert server.body["OS-EXT-AZ:availability_zone"] == cloud.zone
            cloud.member.delete(server.id)
        cloud.all_settled()
