"""With default options, boots go on whichever node of a broker fails."""

import time
from contextlib import ExitStack, closing

import kombu
import pytest

from hostler.rpc.drivers.broker import AGENT_QUEUE_SECONDS
from tests.support.private_servers import PrivateRabbitMQ4, PrivateRedis, PrivateSentinel
from tests.support.private_servers.base import HOST
from tests.support.private_servers.brokers import PASSWORD
from tests.support.processes.control_plane import ControlPlane, Setup
from tests.support.processes.process_cloud import ProcessCloud
from tests.support.sizes import fleet_sections
from tests.support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def start_cloud(held, folder, url):
    setup = Setup("sqlite-redis", schedulers=1, conductors=1, agents=1)
    plane = ControlPlane(folder, setup, fleet_sections("zone", {"a": "32c/64G"}), (None, url))
    return ProcessCloud(held.enter_context(closing(plane)), "zone")


def boots(cloud, after):
    """Two, so that the second shows a settled broker."""
    for _ in range(2):
        began = time.monotonic()
        server = cloud.member.boot()
        print(f"A boot after {after} took {time.monotonic() - began:.1f} s")
        assert server.status == "ACTIVE", server.fault
        cloud.member.remove(server.id)


def declare_classic_queues(node):
    """As release 0.1.0 did. Each lives on this node alone."""
    expiring = {"x-expires": AGENT_QUEUE_SECONDS * 1000}
    queues = {"conductor": {}, "scheduler": {}, "compute@agent-1": expiring}
    with kombu.Connection(node.url.replace("rabbit", "amqp")) as connection:
        for name, arguments in queues.items():
            queue = kombu.Queue(
                f"hostler.hostler-{name}", queue_arguments=arguments | {"x-queue-type": "classic"}
            )
            queue.queue_declare(channel=connection.default_channel)


@pytest.fixture
def cluster(tmp_path):
    """Three nodes, and a cloud that uses the first."""
    with ExitStack() as held:
        first = held.enter_context(PrivateRabbitMQ4())
        nodes = [first, *(held.enter_context(PrivateRabbitMQ4(first)) for _ in range(2))]
        declare_classic_queues(first)
        addresses = ",".join(f"hostler:{PASSWORD}@{HOST}:{node.port}" for node in nodes)
        cloud = start_cloud(held, tmp_path, f"rabbit://{addresses}/hostler")
        pids = cloud.plane.pids("")
        boots(cloud, "the start")
        yield nodes, cloud
        assert (cloud.violations(), cloud.plane.pids("")) == ([], pids)
        assert "Traceback" not in cloud.plane.log("")


def test_a_rabbitmq_cluster_may_lose_any_node(cluster):
    nodes, cloud = cluster
    # The services move on to the next node, so each in turn is the one in use.
    for node in nodes:
        node.stop()
        boots(cloud, "a node's crash")
        node.start()
        node.control("await_startup")
    nodes[0].control("stop_app")
    boots(cloud, "a node's orderly stop")


def test_a_rabbitmq_node_may_vanish_with_its_connections_open(cluster):
    nodes, cloud = cluster
    nodes[0].freeze()
    boots(cloud, "a node's freeze")


@pytest.mark.parametrize("fault", ["stop", "freeze"])
def test_sentinel_may_lose_the_master_and_a_sentinel(tmp_path, fault):
    with ExitStack() as held:
        master = held.enter_context(PrivateRedis())
        following = [f"replicaof {HOST} {master.port}", f"masterauth {PASSWORD}"]
        replica = held.enter_context(PrivateRedis(settings=following))
        until(lambda: replica.command("INFO")["master_link_status"] == "up", "the replica")
        sentinels = [held.enter_context(PrivateSentinel(master)) for _ in range(3)]

        def knows_all(sentinel):
            state = sentinel.command("INFO")["master0"]
            return (state["slaves"], state["sentinels"]) == (1, 3)

        until(lambda: all(map(knows_all, sentinels)), "the sentinels to meet")
        addresses = ",".join(f"{HOST}:{sentinel.port}" for sentinel in sentinels)
        url = f"redis+sentinel://:{PASSWORD}@{addresses}/cloud?sentinel_password={PASSWORD}"
        cloud = start_cloud(held, tmp_path, url)
        boots(cloud, "the start")
        for server in master, sentinels[0]:
            getattr(server, fault)()
        boots(cloud, f"the master's {fault}")
        assert replica.command("INFO")["role"] == "master"
        assert cloud.violations() == []
        assert "Traceback" not in cloud.plane.log("")
        assert PASSWORD not in cloud.plane.log("")
