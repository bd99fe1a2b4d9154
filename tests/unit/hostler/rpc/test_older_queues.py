"""What release 0.1.0 left on a broker does not keep a service from working."""

from contextlib import closing, contextmanager

import amqp
import kombu
import pytest

from hostler.conf import defaults
from hostler.rpc import oslo_bus
from hostler.rpc.bus import Address
from hostler.rpc.drivers import url as urls
from tests.support import services
from tests.support.private_servers import PrivateRedis
from tests.support.waiting import PATIENCE

WORK = Address("work", "1.0")
OLD_CALL = (
    b'{"message":{"method":"note","version":"1.0","args":{"arguments":{"old":1}}},'
    b'"reply_to":"reply-0123456789abcdef0123456789abcdef","call_id":7}'
)
NONSENSE = [b"", b"\xff", b"null", b"[" * 100_000, b'{"properties":{"delivery_tag":1},"body":7}']


def hears_only_a_new_call(url, **rabbit):
    heard = []
    conf = defaults(DEFAULT={"executor_thread_pool_size": 1}, oslo_messaging_rabbit=rabbit)
    with closing(oslo_bus.connect(conf, url)) as bus:
        bus.listen(WORK, {"note": heard.append})
        bus.call(WORK, "note", {"new": 1}, PATIENCE)
    return heard == [{"new": 1}]


def test_on_redis(patient_sends, caplog):
    with PrivateRedis() as server:
        server.command("RPUSH", "hostler:work", *[OLD_CALL] * 100, *NONSENSE)
        assert hears_only_a_new_call(server.url)
    assert caplog.text.count("another release") == 100 + len(NONSENSE)
    assert "Cannot read" not in caplog.text


@contextmanager
def declaring(url):
    """Gives a function that declares the queue, and puts an old call in it."""
    name = f"{urls.parse(url).prefix}.work"
    with kombu.Connection(url.replace("rabbit", "amqp").partition("?")[0]) as connection:

        def declare(arguments):
            channel = connection.channel()
            kombu.Queue(name, queue_arguments=arguments).queue_declare(channel=channel)
            channel.basic_publish_confirm(amqp.Message(OLD_CALL), routing_key=name)

        yield declare


@pytest.mark.parametrize(
    "arguments", [{"x-queue-type": "classic"}, {"x-queue-type": "quorum"}, {"x-expires": 600_000}]
)
def test_one_node_keeps_its_queue_of_any_kind(arguments, patient_sends):
    with services.rabbitmq_url() as url, declaring(url) as declare:
        declare(arguments)
        assert hears_only_a_new_call(url)
        declare(arguments)


def test_a_cluster_replaces_a_queue_that_one_node_holds(patient_sends):
    with services.rabbitmq_url() as url, declaring(url) as declare:
        declare({"x-queue-type": "classic"})
        node = url.split("/")[2]
        assert hears_only_a_new_call(url.replace(node, f"{node},{node}"))
        declare({"x-queue-type": "quorum"})
        with pytest.raises(amqp.PreconditionFailed):
            declare({"x-queue-type": "classic"})
