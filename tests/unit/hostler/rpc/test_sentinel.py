"""Finding Redis through Sentinel, over TLS. tests/chaos/test_broker_failover.py fails it over."""

from contextlib import closing

import pytest

from hostler.conf import defaults
from hostler.rpc import oslo_bus
from hostler.rpc.bus import Address, BrokerUnavailable
from tests.support.private_servers import PrivateRedis, PrivateSentinel
from tests.support.private_servers.base import HOST
from tests.support.private_servers.brokers import PASSWORD
from tests.support.samples.certificates import Authority
from tests.support.waiting import PATIENCE

WORK = Address("work", "1.0")

pytestmark = pytest.mark.xdist_group("sentinel")


@pytest.fixture(scope="module")
def sentinel(tmp_path_factory):
    authority = Authority(tmp_path_factory.mktemp("tls"))
    users = {"kvm1": "+ping +sentinel|masters"}  # as the manual has it
    with PrivateRedis(authority) as master, PrivateSentinel(master, users) as server:
        server.master = master
        yield server


def connect(sentinel, change=("", ""), ca=None):
    url = f"rediss+sentinel://:{PASSWORD}@{HOST}:{sentinel.port}/cloud"
    url += f"?db=2&sentinel_username=kvm1&sentinel_password={PASSWORD}"
    files = {"ssl_ca_file": str(ca or sentinel.ca)}
    files |= {"ssl_cert_file": sentinel.cert, "ssl_key_file": sentinel.key}
    return closing(oslo_bus.connect(defaults(oslo_messaging_redis=files), url.replace(*change)))


def test_messages_go_to_the_masters_database(sentinel, patient_sends):
    with connect(sentinel) as bus:
        bus.cast(WORK, "echo", {})
        assert sentinel.master.command("INFO")["db2"]["keys"] == 1
        bus.listen(WORK, {"echo": lambda arguments: arguments})
        assert bus.call(WORK, "echo", {"n": 1}, PATIENCE) == {"n": 1}


@pytest.mark.parametrize(
    ("change", "problem", "waited_for"),
    [
        (("/cloud", "/other"), "no working master of that name", True),
        (("password=", "password=wrong"), "password", False),
        (("://:", "://:wrong"), "password", False),
        ((HOST, "localhost"), "for another name", False),
    ],
)
def test_a_mistake_is_named_without_a_password(sentinel, change, problem, waited_for):
    with pytest.raises(BrokerUnavailable, match=problem) as raised:
        connect(sentinel, change)
    assert raised.value.transient is waited_for
    assert PASSWORD not in str(raised.value)


def test_the_systems_authorities_count_for_nothing_beside_the_given_one(
    sentinel, tmp_path, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", sentinel.ca)
    with pytest.raises(BrokerUnavailable, match="trusted authority"):
        connect(sentinel, ca=Authority(tmp_path).file)
