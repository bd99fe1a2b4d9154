"""A conductor that stops does not keep calling a scheduler that is away."""

import queue
import threading
from contextlib import ExitStack
from functools import partial
from random import Random
from types import SimpleNamespace

import pytest

from conductor.service import assemble
from hostler.model.errors import Unavailable
from hostler.model.plans import Goal, PlanRequest
from hostler.rpc.bus import NoReply
from hostler.rpc.scheduler import SchedulerClient
from tests.support.manual import cloud_with_hosts, create_servers
from tests.unit.conductor.leases.steps import submit_lease


class Deserted:
    """A bus with no scheduler. Its calls time out once the conductor has begun to stop."""

    def __init__(self):
        self.calls, self.stopping = queue.SimpleQueue(), threading.Event()

    def listen(self, address, handlers):
        return SimpleNamespace(stop=self.stopping.set)

    def call(self, address, method, arguments, timeout):
        self.calls.put(method)
        assert self.stopping.wait(30)
        raise NoReply("away")


@pytest.mark.parametrize("method", ["serve_leases", "place"])
def test_it_waits_only_for_the_call_that_is_out(make_cloud, ledger, method):
    cloud, bus = cloud_with_hosts(make_cloud), Deserted()
    with ExitStack() as running:
        cloud.operations, _ = assemble(cloud.conf, ledger, bus, Random(1), running)
        ask = (
            partial(submit_lease, cloud)
            if method == "serve_leases"
            else partial(create_servers, cloud)
        )
        ask()
        assert bus.calls.get(timeout=30) == method
        ask()  # it waits behind that call
    assert bus.calls.empty()


def test_a_scheduler_is_asked_for_as_long_as_it_answers():
    answers = [["a"], ["b"], None]

    def call(address, method, arguments, timeout):
        if (answer := answers.pop(0)) is None:
            raise NoReply("away")
        return answer

    client = SchedulerClient(SimpleNamespace(call=call), 10)
    client.stop_retrying()
    assert [client.place([id_]) for id_ in "ab"] == [["a"], ["b"]]
    with pytest.raises(Unavailable, match="stopping"):
        client.place(["c"])
    with pytest.raises(Unavailable, match="stopping"):
        client.propose(PlanRequest(goal=Goal.SPREAD))
