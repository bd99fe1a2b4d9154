from concurrent.futures import Future
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from conductor.leases.service import LeaseTrigger
from hostler.model.errors import Unavailable
from hostler.model.guests import Operation
from hostler.model.leases import LeaseState
from tests.support.manual import MEMBER, finish_task, get_server, place_server
from tests.unit.conductor.leases.steps import change_lease, get_lease, running_lease, submit_lease


class TriggerSpy:
    """A trigger whose rounds run when the test says, before a scheduler that counts its calls."""

    def __init__(self, cloud, monkeypatch):
        self.cloud, self.wakes, self.calls, self.scheduler = cloud, [], 0, lambda: False
        monkeypatch.setattr("conductor.trigger.Batcher", self._batcher)
        self.trigger = LeaseTrigger(
            cloud.ledger, cloud.operations.leases, SimpleNamespace(scheduler=self), look_interval=10
        )
        self.serves(tick_after=0)

    def _batcher(self, name, handle, most):
        self._handle, self.put = handle, self.wakes.append
        return self

    def serve_leases(self):
        self.calls += 1
        return SimpleNamespace(server_ids=(), more=self.scheduler())

    def serves(self, tick_after=None):
        self.calls = 0
        if tick_after is not None:
            self.cloud.now += tick_after
            self.trigger.tick()
        while self.wakes:
            self._handle([self.wakes.pop()])
        return self.calls


@pytest.fixture
def spy(cloud, monkeypatch):
    return TriggerSpy(cloud, monkeypatch)


def queue(cloud):
    change_lease(cloud, lease_id := submit_lease(cloud), state=LeaseState.QUEUED, due_at=None)
    return lease_id


def release(cloud):
    server = place_server(cloud, "a")
    cloud.operations.servers.act(MEMBER, server.id, Operation.DESTROY)
    finish_task(cloud, get_server(cloud, server), power=None)


def test_a_release_wakes_a_scheduler_only_if_a_lease_waits_and_nothing_polls(cloud, spy):
    release(cloud)
    assert spy.serves() == 0
    queue(cloud)
    assert spy.serves() == 1
    assert [spy.serves(tick_after=10) for _ in range(3)] == [0, 0, 0]
    release(cloud)
    release(cloud)
    assert spy.serves() == 1


def test_a_wake_that_died_with_another_conductor_is_made_up_for(cloud, spy):
    queue(cloud)
    spy.serves()
    cloud.ledger.watchers.clear()
    release(cloud)
    assert [spy.serves(tick_after=5) for _ in range(4)] == [0, 1, 0, 0]


def test_a_scheduler_that_has_more_to_do_is_asked_again(cloud, spy):
    spy.scheduler = iter([True, True, False]).__next__
    queue(cloud)
    assert spy.serves() == 3


def test_a_due_time_is_kept_between_routine_looks(cloud, spy):
    change_lease(cloud, submit_lease(cloud), state=LeaseState.RESERVED, due_at=cloud.now + 2)
    spy.serves()
    assert [spy.serves(tick_after=1) for _ in range(2)] == [0, 1]


def test_an_idle_tick_reads_nothing(cloud, spy, monkeypatch):
    monkeypatch.setattr(cloud.ledger, "read", None)
    assert spy.serves(tick_after=1) == 0


def test_leases_end_while_no_scheduler_answers_and_the_wake_is_not_lost(cloud, spy, caplog):
    def away():
        raise Unavailable("away")

    spy.scheduler = away
    lease_id, _ = running_lease(cloud), queue(cloud)
    spy.serves(tick_after=100)
    assert get_lease(cloud, lease_id).state is LeaseState.ENDED
    assert spy.serves(tick_after=10) == 1
    assert caplog.text.count("will be tried again") == 1
    spy.scheduler = lambda: False
    assert [spy.serves(tick_after=10) for _ in range(2)] == [1, 0]


def test_a_decision_just_after_a_look_at_the_lease_is_not_missed(cloud, monkeypatch):
    service, lease_id, read = cloud.operations.leases, submit_lease(cloud), cloud.ledger.read
    assert service.await_decision(lease_id, 0.001).state is LeaseState.PENDING

    @contextmanager
    def overtaken():
        monkeypatch.setattr(cloud.ledger, "read", read)
        with read() as db:
            yield db
        change_lease(cloud, lease_id, state=LeaseState.QUEUED)
        service.note_served()

    monkeypatch.setattr(cloud.ledger, "read", overtaken)
    monkeypatch.setattr(Future, "result", lambda self, _: self.done() or pytest.fail("It waited."))
    assert service.await_decision(lease_id, 60).state is LeaseState.QUEUED


def test_with_no_scheduler_there_are_no_estimates(cloud):
    def inquire(inquiry):
        raise Unavailable("away")

    cloud.dispatcher.scheduler.inquire = inquire
    assert cloud.operations.leases.estimates(["lease"], explain=False) == {}
