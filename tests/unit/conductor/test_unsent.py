import threading
from types import SimpleNamespace

from conductor.servers.tasks import ServerTasks
from conductor.tasks import dispatch
from conductor.tasks.dispatch import Dispatcher
from hostler.conf import defaults
from hostler.model.servers import Task
from hostler.model.tasks import SERVER
from hostler.rpc.bus import BrokerUnavailable
from tests.support import values


def test_re_sending_behind_a_frozen_broker_queues_each_server_once(ledger, monkeypatch):
    monkeypatch.setattr(dispatch, "_MOST_QUEUED", 3)
    stuck, thawed, batches = threading.Event(), threading.Event(), []

    def place(ids):
        batches.append(list(ids))
        stuck.set()
        thawed.wait()
        raise BrokerUnavailable("frozen")

    dispatcher = Dispatcher(ledger, SimpleNamespace(place=place), SimpleNamespace(stop=tuple))
    dispatcher.handlers[SERVER] = ServerTasks(defaults(), ledger, None)
    waiting = [values.server(id=name, task=Task.SCHEDULING) for name in "abcd"]
    dispatcher.drive(waiting[:1])
    stuck.wait()
    for _ in range(5):
        dispatcher.drive(waiting[:2])
    dispatcher.drive(waiting)
    thawed.set()
    dispatcher.stop()
    assert batches == [["a"], ["a", "b", "c"]]
