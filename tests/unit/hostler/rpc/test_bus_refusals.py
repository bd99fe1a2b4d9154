"""A broker that answers but takes no messages fails the health check and `hostler check`."""

import errno
import os
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from hostler.conf import defaults
from hostler.model.errors import Unavailable
from hostler.rpc import oslo_bus
from hostler.rpc.bus import Address, BrokerUnavailable
from hostler.rpc.drivers import broker
from hostler.runtime import checks, health
from tests.support.private_servers import PrivateRabbitMQ, PrivateRedis
from tests.support.private_servers.base import HOST
from tests.support.waiting import until

WORK = Address("work", "1.0")

pytestmark = pytest.mark.xdist_group("bus-refusals")


@pytest.fixture(autouse=True)
def frequent_probes(monkeypatch):
    monkeypatch.setattr(broker, "PROBE_SECONDS", 0.2)


def answers(bus):
    try:
        return bus.call(WORK, "echo", {"n": 1}, 2) == {"n": 1}
    except Unavailable:
        return False


def check_fails_and_recovers(url, fault, cause, caplog):
    conf = defaults(DEFAULT={"transport_url": url})
    with closing(oslo_bus.connect(conf, url)) as bus:
        bus.listen(WORK, {"echo": lambda arguments: arguments})
        until(lambda: answers(bus), "a reply")
        checks.BROKER.run(conf)
        with fault:
            # Though this service has nothing to send.
            until(lambda: cause in health.causes().get("broker", ""), health.causes)
            with pytest.raises(BrokerUnavailable, match=cause):
                checks.BROKER.run(conf)
            with pytest.raises(BrokerUnavailable, match=cause):
                bus.cast(WORK, "echo", {"user_data": "private"})
            # A service still starts, since it may be the one to drain the broker.
            oslo_bus.connect(conf, url).close()
        until(lambda: "broker" not in health.failing(), "health")
        until(lambda: answers(bus), "a reply")
        checks.BROKER.run(conf)
    assert "LPUSH" not in caplog.text


@contextmanager
def between(run, begin, end):
    run(*begin.split())
    try:
        yield
    finally:
        run(*end.split())


@pytest.mark.parametrize(
    ("begin", "end", "cause"),
    [
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0", "out of memory"),
        ("REPLICAOF {host} {port}", "REPLICAOF NO ONE", "read-only replica"),
        ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0", "too few"),
    ],
)
def test_redis(begin, end, cause, caplog):
    with PrivateRedis() as server:
        # Told to follow itself, it stays a replica with no master.
        fault = between(server.command, begin.format(host=HOST, port=server.port), end)
        check_fails_and_recovers(server.url, fault, cause, caplog)
        until(lambda: b"hostler:reply-probe" not in server.command("KEYS", "*"), "no trace")


def test_redis_that_is_out_of_memory_is_still_drained():
    heard = []
    with PrivateRedis() as server, closing(oslo_bus.connect(defaults(), server.url)) as bus:
        own = WORK._replace(server="own")
        for n in range(20):
            bus.cast(own, "note", {"n": n})
        server.command("CONFIG", "SET", "maxmemory", 1)
        bus.listen(own, {"note": heard.append})
        until(lambda: len(heard) == 20, "the backlog")


@pytest.fixture(scope="module")
def rabbitmq():
    with PrivateRabbitMQ() as server:
        yield server


@pytest.mark.slow
@pytest.mark.parametrize(
    ("begin", "end", "cause"),
    [
        ("set_disk_free_limit 900000GB", "set_disk_free_limit 1MB", "low on disk"),
        ("set_vm_memory_high_watermark 0", "set_vm_memory_high_watermark 0.4", "low on memory"),
    ],
)
def test_rabbitmq(rabbitmq, begin, end, cause, caplog):
    check_fails_and_recovers(rabbitmq.url, between(rabbitmq.control, begin, end), cause, caplog)


def test_a_folder_on_a_full_disk(tmp_path, monkeypatch, caplog):
    def no_space(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    @contextmanager
    def full():
        with monkeypatch.context() as patch:
            patch.setattr(Path, "write_bytes", no_space)
            yield

    check_fails_and_recovers(f"file://{tmp_path}", full(), "No space left", caplog)
