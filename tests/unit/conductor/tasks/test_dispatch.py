"""No mass of commands holds up another project's, or grows a queue without bound."""

import threading
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from conductor.servers.tasks import ServerTasks
from conductor.tasks import dispatch, send_windows
from conductor.tasks.dispatch import Dispatcher
from hostler.conf import defaults
from hostler.ledger import servers
from hostler.model.errors import Unavailable
from hostler.model.servers import Task
from hostler.model.tasks import SERVER
from hostler.rpc.bus import BrokerUnavailable
from tests.support import values
from tests.support.manual import cloud_with_hosts, create_servers, finish_task, place_server
from tests.support.waiting import PATIENCE, until


class DispatcherSpy:
    """A real dispatcher, before agents that answer only when told to."""

    def __init__(self, make_cloud, place=None):
        self.cloud, self.commands = cloud_with_hosts(make_cloud), []
        agents = SimpleNamespace(send=self._take, stop=tuple)
        scheduler = SimpleNamespace(place=place)
        self.dispatcher = Dispatcher(self.cloud.ledger, scheduler, agents)
        self.dispatcher.handlers.update(self.cloud.dispatcher.handlers)

    def _take(self, _cell, load):
        self.commands += [command for _, command in load]

    def build(self, count, host="a", **fields):
        new = [replace(place_server(self.cloud, host), **fields) for _ in range(count)]
        self.dispatcher.drive(new)
        return new

    def sent_once(self, server):
        """The servers that have been commanded, when this one has."""
        until(lambda: server.id in self.sent(), "its command")
        return self.sent()

    def sent(self):
        return [command.server_id for command in self.commands]


def ids(servers):
    return [server.id for server in servers]


@pytest.fixture
def spy(make_cloud, monkeypatch):
    monkeypatch.setattr(send_windows, "MOST_UNANSWERED", 2)
    monkeypatch.setattr(send_windows, "MOST_UNANSWERED_ALONE", 2)
    spy = DispatcherSpy(make_cloud)
    yield spy
    spy.dispatcher.stop()


def test_another_project_and_another_agent_pass_a_project_whose_window_is_full(spy):
    many = spy.build(4)
    elsewhere = spy.build(1, host="b")
    assert spy.sent_once(*elsewhere) == ids(many[:2] + elsewhere)
    neighbour = spy.build(1, project_id="neighbour")
    assert spy.sent_once(*neighbour) == ids(many[:2] + elsewhere + neighbour)


def test_a_project_has_a_wider_window_until_another_is_active(spy, monkeypatch):
    monkeypatch.setattr(send_windows, "MOST_UNANSWERED_ALONE", 4)
    alone = spy.build(3)
    assert spy.sent_once(alone[2]) == ids(alone)
    first = spy.build(1, project_id="neighbour")
    spy.sent_once(*first)
    spy.build(1)
    second = spy.build(1, project_id="neighbour")
    assert spy.sent_once(*second) == ids(alone + first + second)


def test_each_answer_lets_one_more_go_whichever_conductor_takes_it(spy):
    many = spy.build(4)
    spy.sent_once(many[1])
    for answered in (0, 1):
        spy.dispatcher.drive(many[2 + answered :])  # as the reconciler may
        finish_task(spy.cloud, many[answered])
        assert spy.sent_once(many[2 + answered]) == ids(many[: 3 + answered])


def test_commands_that_a_host_is_long_at_work_on_hold_up_no_others(spy):
    many = spy.build(4)
    spy.sent_once(many[1])
    spy.cloud.now += 1
    assert spy.sent_once(many[3]) == ids(many)


def test_what_is_held_back_goes_after_an_outage_of_the_ledger(spy, monkeypatch):
    failed = threading.Event()

    def fail(*_):
        failed.set()
        raise Unavailable("away")

    with monkeypatch.context() as outage:
        outage.setattr(servers, "awaited", fail)
        many = spy.build(3)
        assert failed.wait(PATIENCE)
    finish_task(spy.cloud, many[0])
    assert spy.sent_once(many[2]) == ids(many)


def test_what_is_held_back_goes_when_the_conductor_stops(spy):
    many = spy.build(4)
    spy.sent_once(*spy.build(1, host="b"))
    spy.dispatcher.stop()
    assert set(spy.sent()) >= set(ids(many))


def test_a_create_that_is_larger_than_a_batch_is_placed_by_one_call(make_cloud, monkeypatch):
    monkeypatch.setattr(dispatch, "_MOST_PER_BATCH", 2)
    calls, queued = [], threading.Event()

    def place(server_ids):
        calls.append(server_ids)
        assert queued.wait(PATIENCE)
        return ids(many)  # a scheduler decides siblings together

    spy = DispatcherSpy(make_cloud, place)
    many = create_servers(spy.cloud, max_count=6)
    spy.dispatcher.drive(many)
    queued.set()
    spy.dispatcher.stop()
    assert len(calls) == 1


def test_re_sending_behind_a_frozen_broker_queues_each_server_once(ledger, monkeypatch):
    monkeypatch.setattr(dispatch, "_MOST_QUEUED", 3)
    stuck, thawed, batches = threading.Event(), threading.Event(), []

    def place(ids):
        batches.append(list(ids))
        stuck.set()
        thawed.wait()
        raise BrokerUnavailable("frozen")

    dispatcher = Dispatcher(ledger, SimpleNamespace(place=place), SimpleNamespace(stop=tuple))
    dispatcher.handlers[SERVER] = ServerTasks(defaults(), ledger, None, None)
    waiting = [values.server(id=name, task=Task.SCHEDULING) for name in "abcd"]
    dispatcher.drive(waiting[:1])
    stuck.wait()
    for _ in range(5):
        dispatcher.drive(waiting[:2])
    dispatcher.drive(waiting)
    thawed.set()
    dispatcher.stop()
    assert batches == [["a"], ["a", "b", "c"]]
