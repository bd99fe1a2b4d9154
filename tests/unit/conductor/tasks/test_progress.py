"""A task's time limit counts from when its host last said that it had advanced."""

import pytest

from conductor.audit.report import audit
from hostler.model.servers import State, Task
from hostler.model.tasks import Progress
from tests.support.manual import get_server, place_server, reconciler


def wait(cloud, share):
    cloud.now += share * cloud.conf.instance_build_timeout
    reconciler(cloud).drive_stalled()


def test_a_build_that_advances_is_given_up_only_once_it_stops(cloud):
    server = place_server(cloud, "a")
    for _ in range(5):
        wait(cloud, 0.9)
        cloud.endpoint.report_progress([Progress("a", server.id, server.generation)])
    assert get_server(cloud, server).task is Task.SPAWNING
    assert audit(cloud.ledger, cloud.conf, cloud.conf.instance_build_timeout).violations == []
    wait(cloud, 1.1)
    assert get_server(cloud, server).state is State.ERROR


@pytest.mark.parametrize(("host", "generation"), [("b", 1), ("a", 0)])
def test_progress_counts_only_for_the_command_that_is_awaited(cloud, host, generation):
    server = place_server(cloud, "a")
    wait(cloud, 0.9)
    cloud.endpoint.report_progress(
        [Progress(host, server.id, generation), Progress("a", "none", 1)]
    )
    wait(cloud, 0.2)
    assert get_server(cloud, server).state is State.ERROR
