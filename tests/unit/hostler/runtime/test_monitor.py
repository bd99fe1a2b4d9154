import json
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

from hostler.conf import defaults
from hostler.conf.options.common import USUAL_PORTS
from hostler.model.errors import ConfigError, Unavailable
from hostler.rpc.drivers.broker import Queue
from hostler.rpc.drivers.inbox import Reader
from hostler.runtime import health, monitor, sockets
from tests.support.waiting import until


@pytest.fixture(autouse=True)
def no_complaints(monkeypatch):
    monkeypatch.setattr(health, "_failures", {})


def ask():
    started = []
    (body,) = monitor.healthcheck({"REQUEST_METHOD": "GET"}, lambda *args: started.extend(args))
    return int(started[0][:3]), json.loads(body)["failing"]


def test_a_part_fails_from_an_error_or_a_hang_until_it_works(monkeypatch):
    with health.watching("database"):
        assert ask() == (200, [])
    with pytest.raises(Unavailable), health.watching("database"):
        raise Unavailable("at 10.0.0.1")
    with health.watching("database"):
        assert ask() == (503, ["database"])
    assert ask() == (200, [])
    monkeypatch.setattr(health, "HUNG_SECONDS", 0)
    with health.watching("database"):
        assert ask() == (503, ["database"])


def test_a_lost_broker_fails_it():
    back = threading.Event()

    def consumer(_queue):
        if not back.is_set():
            raise ConnectionError("refused")
        return SimpleNamespace(take=lambda _: threading.Event().wait(0.01), close=lambda: None)

    reader = Reader(SimpleNamespace(consumer=consumer), Queue("q"), print)
    try:
        until(lambda: ask() == (503, ["broker"]), ask)
        back.set()
        until(lambda: ask() == (200, []), ask)
    finally:
        reader.stop()


def test_only_a_port_that_was_asked_for_must_be_free(monkeypatch, caplog):
    def server(_app, listener):
        with listener:
            return SimpleNamespace(port=listener.getsockname()[1])

    monkeypatch.setattr(monitor, "HttpServer", server)
    with closing(sockets.bind("127.0.0.1", 0, "the test")) as taken:
        port = taken.getsockname()[1]
        monkeypatch.setitem(USUAL_PORTS, "scheduler", port)
        monitor.Monitor("scheduler", defaults()).announce()
        assert f"{port}, is taken" in caplog.text
        monitor.Monitor("scheduler", defaults(metrics={"scheduler_port": port, "enabled": False}))
        with pytest.raises(ConfigError, match="scheduler_port"):
            monitor.Monitor("scheduler", defaults(metrics={"scheduler_port": port}))
