"""TLS and narrow permissions, on brokers of the tests' own."""

import re
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from hostler.conf import defaults
from hostler.model.errors import ConfigError, Unavailable
from hostler.rpc import oslo_bus
from hostler.rpc.bus import Address, BrokerUnavailable, NoReply
from hostler.rpc.drivers import url as urls
from hostler.rpc.drivers.broker import Message, Queue
from tests.support.private_servers import PrivateRabbitMQ, PrivateRedis
from tests.support.samples.certificates import Authority
from tests.support.waiting import until

MANUAL = (Path(__file__).parents[4] / "docs/admin/messaging.md").read_text()
CONDUCTOR = Address("hostler-conductor", "1.0")
OWN = Address("hostler-compute", "1.0", "kvm1")
ECHO = {"echo": lambda arguments: arguments}

pytestmark = pytest.mark.xdist_group("bus-security")


@pytest.fixture(scope="module", params=["redis", pytest.param("rabbit", marks=pytest.mark.slow)])
def broker(request, tmp_path_factory):
    """Its user kvm1 has the permissions that the manual gives."""
    authority = Authority(tmp_path_factory.mktemp("tls"))
    if request.param == "redis":
        rules = re.search(r"^user kvm1 on >PASSWORD (.*)", MANUAL, re.MULTILINE)[1]
        server = PrivateRedis(authority, {"kvm1": rules})
    else:
        command = re.search(r"set_permissions -p hostler kvm1(.*?)```", MANUAL, re.DOTALL)[1]
        server = PrivateRabbitMQ(authority, {"kvm1": re.findall(r"'(.*)'", command)})
    with server:
        yield server


def conf_for(broker, **changes):
    client = broker.authority.issue("client")
    files = {"ssl_ca_file": broker.authority.file}
    files |= {"ssl_cert_file": client.cert, "ssl_key_file": client.key} | changes
    files = {name: str(path) for name, path in files.items() if path}
    if isinstance(broker, PrivateRedis):
        return defaults(oslo_messaging_redis=files)
    return defaults(oslo_messaging_rabbit=files | {"ssl": True})


def connect(broker, url=None, **changes):
    return closing(oslo_bus.connect(conf_for(broker, **changes), url or broker.url))


def answers(bus):
    try:
        return bus.call(CONDUCTOR, "echo", {"back": True}, 2) == {"back": True}
    except Unavailable:
        return False


def test_calls_cross_tls_before_and_after_a_freeze_and_a_crash(broker):
    large = {"text": "x" * 300_000}
    with connect(broker) as bus:
        bus.listen(CONDUCTOR, ECHO)
        assert bus.call(CONDUCTOR, "echo", large, 30) == large
        broker.freeze()
        with pytest.raises(Unavailable):
            bus.call(CONDUCTOR, "echo", {}, 0.2)
        broker.thaw()
        until(lambda: answers(bus), "the thawed broker")
        broker.stop()
        assert not answers(bus)
        broker.start()
        until(lambda: answers(bus), "the new broker")


def test_a_broker_of_another_authority_is_refused(broker, tmp_path, monkeypatch):
    with pytest.raises(BrokerUnavailable, match=r"trusted authority.*\] ssl_ca_file"):
        connect(broker, ssl_ca_file=Authority(tmp_path).file)
    with pytest.raises(BrokerUnavailable, match="trusted authority"):
        connect(broker, ssl_ca_file=None)
    # The system's authorities are trusted only if no other is given.
    monkeypatch.setenv("SSL_CERT_FILE", str(broker.authority.file))
    with connect(broker, ssl_ca_file=None), pytest.raises(BrokerUnavailable, match="trusted"):
        connect(broker, ssl_ca_file=Authority(tmp_path).file)


def test_a_broker_of_another_name_is_refused(broker):
    with pytest.raises(BrokerUnavailable, match=r"for another name.*localhost") as raised:
        connect(broker, broker.url.replace("127.0.0.1", "localhost"))
    assert "s3cret" not in str(raised.value)


def test_a_missing_or_foreign_client_certificate_is_named(broker, tmp_path):
    for cert, key in (None, None), Authority(tmp_path).issue("client"):
        with pytest.raises(BrokerUnavailable, match=r"client('s)? certificate"):
            connect(broker, ssl_cert_file=cert, ssl_key_file=key)


def test_a_plain_client_is_told_to_try_tls(broker):
    with pytest.raises(BrokerUnavailable, match="TLS"):
        oslo_bus.connect(defaults(), broker.url.replace("rediss", "redis"))


def test_an_agent_works_with_the_permissions_in_the_manual(broker):
    with connect(broker) as conductor, connect(broker, broker.url_of("kvm1")) as agent:
        conductor.listen(CONDUCTOR, ECHO)
        agent.listen(OWN, ECHO)
        assert agent.call(CONDUCTOR, "echo", {"up": 1}, 30) == {"up": 1}
        assert conductor.call(OWN, "echo", {"down": 1}, 30) == {"down": 1}
    oslo_bus.probe(conf_for(broker), broker.url_of("kvm1"))


def as_agent(broker):
    return oslo_bus._broker(conf_for(broker), urls.parse(broker.url_of("kvm1")))


@contextmanager
def denied():
    with pytest.raises(Exception, match=r"(?i)no permissions|ACCESS_REFUSED"):
        yield


@pytest.mark.parametrize("name", ["hostler-compute@kvm2", "hostler-conductor", "hostler-scheduler"])
def test_an_agent_reads_no_queue_of_another_service(broker, name):
    with denied(), closing(as_agent(broker).consumer(Queue(name))) as consumer:
        consumer.take(1)


@pytest.mark.parametrize("name", ["hostler-compute@kvm2", "hostler-scheduler"])
def test_only_redis_keeps_an_agent_from_writing_to_another(broker, name):
    with closing(as_agent(broker).producer()) as producer:
        if isinstance(broker, PrivateRedis):
            with denied():
                producer.push([Message(Queue(name), b"note")])
            return
        with closing(_as_owner(broker).consumer(Queue(name))) as consumer:
            # It may not declare the queue, and RabbitMQ does not need it to.
            producer._declared, producer._redeclare_at = {Queue(name)}, float("inf")
            producer.push([Message(Queue(name), b"note")])
            assert until(lambda: consumer.take(1), "the note") == [b"note"]


def _as_owner(broker):
    return oslo_bus._broker(conf_for(broker), urls.parse(broker.url))


def test_a_reply_goes_to_no_queue_of_a_service(tmp_path, patient_sends):
    heard = []
    with closing(oslo_bus.connect(defaults(), f"file://{tmp_path}")) as bus:
        bus.listen(CONDUCTOR, {"note": heard.append})
        replies = bus._driver._read_replies()
        until(lambda: replies._name, "the reply queue")
        replies._name = "hostler-scheduler"
        with pytest.raises(NoReply):
            bus.call(CONDUCTOR, "note", {"call": 1}, 0.3)
        bus.cast(CONDUCTOR, "note", {"cast": 1})
        assert until(lambda: heard, "the cast") == [{"cast": 1}]


@pytest.mark.parametrize(
    ("scheme", "settings", "problem"),
    [
        ("redis", {"oslo_messaging_redis": {"ssl_ca_file": "/ca"}}, "needs a rediss://"),
        ("redis", {"oslo_messaging_rabbit": {"ssl": True}}, "needs a rabbit://"),
        ("rediss", {"oslo_messaging_rabbit": {"ssl_ca_file": "/ca"}}, "needs ssl = true"),
        ("rediss", {"oslo_messaging_redis": {"ssl_key_file": "/key"}}, "needs .* ssl_cert_file"),
    ],
)
def test_an_option_that_would_not_bring_tls_is_refused(scheme, settings, problem):
    with PrivateRedis() as server, pytest.raises(ConfigError, match=problem):
        oslo_bus.connect(defaults(**settings), server.url.replace("redis", scheme))
