"""Brokers that are absent, restart or freeze."""

import logging
import os
import queue
import socket
import time
from contextlib import closing

import pytest
import redis

from hostler.conf import defaults
from hostler.model.errors import ConfigError, Unavailable
from hostler.rpc import oslo_bus
from hostler.rpc.bus import Address, BrokerUnavailable, NoReply
from hostler.rpc.drivers import redis_broker
from hostler.rpc.drivers.broker import REPLY_QUEUE_SECONDS
from tests.support import services
from tests.support.private_servers import PrivateRedis, relays
from tests.support.waiting import until

WORK = Address("work", "1.0")
PATIENCE = 30
ECHO = {"echo": lambda arguments: arguments}


def connect(url, **rabbit_options):
    conf = defaults(oslo_messaging_rabbit=rabbit_options)
    return closing(oslo_bus.connect(conf, url))


@pytest.fixture(params=["redis", "rabbit"])
def broker(request):
    if request.param == "redis":
        with PrivateRedis() as server:
            yield server
    else:
        with services.rabbitmq_url() as url, relays.Relay(url) as relay:
            yield relay


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


def answers_again(bus):
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        try:
            return bus.call(WORK, "echo", {"back": True}, 2) == {"back": True}
        except Unavailable:
            continue
    return False


def test_a_call_in_hand_fails_with_the_broker_and_not_at_its_timeout(broker):
    with connect(broker.url) as bus:
        bus.listen(WORK, ECHO | {"crash": lambda _: broker.stop()})
        assert answers_again(bus)
        with pytest.raises(Unavailable) as raised:
            bus.call(WORK, "crash", {}, PATIENCE)
        assert not isinstance(raised.value, NoReply)


@pytest.mark.parametrize(("fault", "repair"), [("stop", "start"), ("freeze", "thaw")])
def test_sends_fail_during_an_outage_and_all_recovers_quietly(broker, fault, repair, caplog):
    with connect(broker.url) as bus:
        bus.listen(WORK, ECHO)
        assert answers_again(bus)

        getattr(broker, fault)()
        with pytest.raises(BrokerUnavailable) as raised:
            bus.cast(WORK, "echo", {})
        with pytest.raises(BrokerUnavailable):
            bus.call(WORK, "echo", {}, 0.3)
        getattr(broker, repair)()

        assert answers_again(bus)
    complaints = [record for record in caplog.records if record.levelno >= logging.WARNING]
    assert len(complaints) <= 3  # one each for sending, the listener and the replies
    assert not any(record.exc_info for record in caplog.records)
    assert "s3cret" not in caplog.text + str(raised.value)


def test_the_first_cast_after_a_restart_is_delivered(broker):
    inbox = queue.SimpleQueue()
    with connect(broker.url) as bus:
        broker.stop()
        broker.start()
        bus.cast(WORK, "note", {"n": 1})
        bus.listen(WORK, {"note": inbox.put})
        assert inbox.get(timeout=PATIENCE) == {"n": 1}


def test_a_frozen_broker_holds_up_neither_close_nor_connect(broker, monkeypatch):
    with connect(broker.url) as bus:
        bus.listen(WORK, ECHO)
        assert answers_again(bus)
        broker.freeze()
    monkeypatch.setattr("hostler.rpc.drivers.broker.CONNECT_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setitem(redis_broker._TIMEOUTS, "socket_timeout", 0.5)
    with pytest.raises(BrokerUnavailable, match=r"(?i)timeout|timed out"):
        connect(broker.url)


@pytest.mark.parametrize("scheme", ["redis", "rabbit"])
def test_an_unreachable_broker_is_named_without_its_password(scheme, closed_port):
    with pytest.raises(BrokerUnavailable, match=r"transport_url.*refused") as raised:
        connect(f"{scheme}://me:s3cret@127.0.0.1:{closed_port}/0")
    assert f"{scheme}://me:***@127.0.0.1:{closed_port}/0" in str(raised.value)
    assert "s3cret" not in str(raised.value)
    assert raised.value.transient


def test_a_refused_login_is_reported(broker):
    wrong_url = broker.url.replace("@", "wrong@")
    with pytest.raises(BrokerUnavailable, match=r"password|ACCESS_REFUSED") as raised:
        connect(wrong_url)
    assert "wrong@" not in str(raised.value)
    assert raised.value.transient is False


def test_a_folder_that_cannot_be_made_is_reported(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(BrokerUnavailable, match="Not a directory"):
        connect(f"file://{tmp_path}/file/bus")


def test_a_rabbitmq_cluster_is_reached_through_a_node_that_is_up(closed_port):
    with services.rabbitmq_url() as url:
        cluster = url.replace("://", f"://me:pw@127.0.0.1:{closed_port},")
        with connect(cluster, rabbit_quorum_queue=True) as bus:
            bus.listen(WORK, ECHO)
            assert answers_again(bus)


def test_after_a_failover_a_listener_outranks_those_left_behind_for_a_while(
    closed_port, monkeypatch, patient_sends
):
    monkeypatch.setattr("hostler.rpc.drivers.broker.PROBE_SECONDS", 0.1)
    with services.rabbitmq_url() as url, connect(url, rabbit_quorum_queue=True) as left_behind:
        left_behind.listen(WORK, {"who": lambda _: "left behind"})
        with connect(url.replace("://", f"://me:pw@127.0.0.1:{closed_port},")) as moved:

            def answerers():
                return {moved.call(WORK, "who", {}, PATIENCE) for _ in range(6)}

            assert answerers() == {"left behind"}
            moved.listen(WORK, {"who": lambda _: "moved"})
            until(lambda: answerers() == {"moved"}, "priority")
            monkeypatch.setattr("hostler.rpc.drivers.rabbit_broker._SETTLE_SECONDS", 0)
            until(lambda: answerers() == {"moved", "left behind"}, "equal shares")


@pytest.mark.parametrize("ssl", [True, False])
def test_a_tls_file_that_would_not_be_used_is_refused(ssl, tmp_path, closed_port):
    with pytest.raises(ConfigError, match=r"\[oslo_messaging_rabbit\] ssl_ca_file"):
        connect(f"rabbit://a:b@127.0.0.1:{closed_port}/", ssl=ssl, ssl_ca_file=f"{tmp_path}/no")


def test_redis_expires_the_replies_to_a_caller_that_has_gone(patient_sends):
    with PrivateRedis() as server:
        with connect(f"{server.socket_url}?db=3") as caller, pytest.raises(NoReply):
            caller.call(WORK, "echo", {}, 0.5)
        with closing(
            redis.Redis(unix_socket_path=str(server.socket_path), db=3, password="s3cret")
        ) as client:
            client.lpush("hostler:work", b"not JSON")
            with connect(f"{server.socket_url}?db=3") as bus:
                bus.listen(WORK, ECHO)
                assert answers_again(bus)
            (key,) = client.keys()
            assert 0 < client.ttl(key) <= REPLY_QUEUE_SECONDS


def test_reply_folders_of_dead_processes_are_swept(tmp_path):
    replies = tmp_path / "hostler" / "replies"
    for name in "dead", "alive":
        (replies / name).mkdir(parents=True)
    os.utime(replies / "dead", (0, 0))
    with connect(f"file://{tmp_path}") as bus:
        bus.listen(WORK, ECHO)
        assert answers_again(bus)
    assert [folder.name for folder in replies.iterdir()] == ["alive"]
