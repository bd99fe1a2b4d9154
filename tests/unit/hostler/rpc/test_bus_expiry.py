"""A call that nobody waits for is not run, on any broker, and whatever the clocks say."""

import queue
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import kombu
import pytest

from hostler.conf import defaults
from hostler.rpc import oslo_bus
from hostler.rpc.bus import Address, NoReply
from hostler.rpc.drivers import driver
from hostler.rpc.drivers import url as urls
from tests.support import services
from tests.support.private_servers import relays
from tests.support.waiting import PATIENCE, until

WORK = Address("work", "1.0")


def connect(url):
    """It handles one message at a time, and so in order."""
    return closing(oslo_bus.connect(defaults(DEFAULT={"executor_thread_pool_size": 1}), url))


@pytest.fixture(params=relays.TRANSPORTS)
def bus(request, patient_sends):
    with relays.transport_url(request.param) as url, connect(url) as connected:
        yield connected


def time_out(bus):
    with pytest.raises(NoReply):
        bus.call(WORK, "note", {"n": "late"}, 0.2)


def have_a_reply_queue(bus):
    other = WORK._replace(server="other")
    bus.listen(other, {"ping": lambda _: None})
    bus.call(other, "ping", {}, PATIENCE)


def test_a_call_that_timed_out_is_not_run_by_a_listener_that_starts_later(bus):
    heard = []
    have_a_reply_queue(bus)
    bus.cast(WORK, "note", {"n": "cast"})
    time_out(bus)
    bus.listen(WORK, {"note": heard.append})
    bus.call(WORK, "note", {"n": "fresh"}, PATIENCE)
    assert heard == [{"n": "cast"}, {"n": "fresh"}]


def test_nor_by_a_listener_that_was_busy(bus):
    """RabbitMQ has handed the message over by then, so its own expiry does not reach it."""
    heard, release = [], threading.Event()
    bus.listen(WORK, {"note": heard.append, "wait": lambda _: release.wait(PATIENCE)})
    bus.call(WORK, "note", {"n": "first"}, PATIENCE)
    bus.cast(WORK, "wait", {})
    time_out(bus)
    release.set()
    bus.call(WORK, "note", {"n": "fresh"}, PATIENCE)
    assert heard == [{"n": "first"}, {"n": "fresh"}]


@pytest.mark.parametrize("skew", [-3600, 3600])
def test_a_listeners_wrong_clock_neither_drops_calls_nor_keeps_them(
    tmp_path, monkeypatch, patient_sends, skew
):
    def clock():
        return time.time() + (skew if threading.current_thread().name == "rpc-handler" else 0)

    monkeypatch.setattr(driver, "time", SimpleNamespace(time=clock, monotonic=time.monotonic))
    heard = queue.SimpleQueue()
    with connect(f"file://{tmp_path}") as bus:
        listener = bus.listen(WORK, {"note": heard.put})
        bus.call(WORK, "note", {"n": "first"}, PATIENCE)
        listener.stop()
        time_out(bus)
        bus.listen(WORK, {"note": heard.put})
        bus.call(WORK, "note", {"n": "fresh"}, PATIENCE)
    assert [heard.get()["n"] for _ in range(heard.qsize())] == ["first", "fresh"]


def test_rabbitmq_keeps_no_backlog_of_calls_that_timed_out(patient_sends):
    with services.rabbitmq_url() as url, connect(url) as bus:
        have_a_reply_queue(bus)
        time_out(bus)
        bus.cast(WORK, "note", {})
        work = kombu.Queue(f"{urls.parse(url).prefix}.work")
        with kombu.Connection(url.replace("rabbit", "amqp").partition("?")[0]) as connection:
            work = work.bind(connection.default_channel)
            until(lambda: work.queue_declare(passive=True).message_count == 1, "the call to go")
