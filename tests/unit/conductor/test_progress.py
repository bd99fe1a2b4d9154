"""A task's time limit counts from when its host last said that it had advanced."""

import pytest

from conductor.audit.report import audit
from hostler.model.guests import Progress
from hostler.model.servers import State, Task


def wait(bench, share):
    bench.now += share * bench.conf.instance_build_timeout
    bench.reconciler.drive_stalled()


def test_a_build_that_advances_is_given_up_only_once_it_stops(bench):
    server = bench.place("a")
    for _ in range(5):
        wait(bench, 0.9)
        bench.endpoint.report_progress([Progress("a", server.id, server.generation)])
    assert bench.server(server).task is Task.SPAWNING
    assert audit(bench.ledger, bench.conf.instance_build_timeout, "nova").violations == []
    wait(bench, 1.1)
    assert bench.server(server).state is State.ERROR


@pytest.mark.parametrize(("host", "generation"), [("b", 1), ("a", 0)])
def test_progress_counts_only_for_the_command_that_is_awaited(bench, host, generation):
    server = bench.place("a")
    wait(bench, 0.9)
    bench.endpoint.report_progress(
        [Progress(host, server.id, generation), Progress("a", "none", 1)]
    )
    wait(bench, 0.2)
    assert bench.server(server).state is State.ERROR
