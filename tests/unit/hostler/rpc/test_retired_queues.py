"""An agent's queue ends once it is out of use. The queues that services share never do."""

import os
from contextlib import closing
from urllib.parse import parse_qs, urlsplit

import amqp
import pytest
import redis

from hostler.conf import defaults
from hostler.rpc import oslo_bus
from hostler.rpc.bus import Address
from hostler.rpc.drivers import redis_broker
from hostler.rpc.drivers import url as urls
from hostler.rpc.drivers.broker import AGENT_QUEUE_SECONDS, Message, Queue
from tests.support import services
from tests.support.waiting import until

SHARED, RETIRED = Address("work", "1.0"), Address("work", "1.0", "retired")


def send_to_both(url):
    with closing(oslo_bus.connect(defaults(), url)) as bus:
        for address in SHARED, RETIRED:
            bus.cast(address, "note", {})


def test_on_redis():
    with services.redis_url() as url:
        send_to_both(url)
        [prefix] = parse_qs(urlsplit(url).query)["prefix"]
        with closing(redis.Redis.from_url(url.partition("?")[0], protocol=2)) as client:
            assert 0 < client.ttl(f"{prefix}:work@retired") <= AGENT_QUEUE_SECONDS
            assert client.ttl(f"{prefix}:work") == -1


def test_a_sender_on_redis_forgets_old_reply_queues_and_they_still_end(monkeypatch):
    monkeypatch.setattr(redis_broker, "_MOST_DECLARED", 3)
    with services.redis_url() as url:
        parsed = urls.parse(url)
        with closing(redis_broker.RedisBroker(parsed, None).producer()) as producer:
            for number in [*range(20), 0]:
                producer.push([Message(Queue(f"reply-{number}", transient=True), b"{}")])
            assert max(len(producer._declared), len(producer._channel._expires)) <= 4
        with closing(redis.Redis.from_url(url.partition("?")[0], protocol=2)) as client:
            assert all(client.ttl(f"{parsed.prefix}:reply-{number}") > 0 for number in range(20))


def test_on_rabbitmq(monkeypatch):
    declared, declare = {}, amqp.Channel.queue_declare

    def noting(channel, queue, **options):
        declared[queue.rpartition(".")[2]] = options["arguments"].get("x-expires")
        return declare(channel, queue, **options)

    monkeypatch.setattr(amqp.Channel, "queue_declare", noting)
    with services.rabbitmq_url() as url:
        send_to_both(url)
    assert declared == {"work": None, "work@retired": 1000 * AGENT_QUEUE_SECONDS}


@pytest.mark.parametrize(("idle", "left"), [(-60, 2), (60, 1)])
def test_in_files(tmp_path, idle, left):
    url = f"file://{tmp_path}"
    send_to_both(url)
    for folder in tmp_path.rglob("work*.queue"):
        then = folder.stat().st_mtime - AGENT_QUEUE_SECONDS - idle
        os.utime(folder, (then, then))
    heard = []
    with closing(oslo_bus.connect(defaults(), url)) as bus:
        bus.listen(SHARED, {"note": heard.append})
        until(lambda: heard, "the shared queue's message")
    assert len(list(tmp_path.rglob("work*.queue"))) == left
