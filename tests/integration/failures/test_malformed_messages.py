"""Whatever is put on a service's queue, the service carries on, and logs no traceback."""

import json
from contextlib import closing

import pytest

from hostler.rpc import agent, conductor, oslo_bus, scheduler
from hostler.rpc.drivers import url as urls
from hostler.rpc.drivers.broker import Message, Queue
from tests.support.processes.sealing import controller_bus
from tests.support.waiting import until

QUEUES = {
    "hostler-conductor": (conductor.ConductorClient, "conductor"),
    "hostler-scheduler": (scheduler.SchedulerClient, "scheduler"),
    "hostler-compute@agent-1": (agent.Agent, "compute-agent"),
}
ADDRESSES = {
    conductor.ADDRESS: conductor.ConductorClient,
    scheduler.ADDRESS: scheduler.SchedulerClient,
    agent._address("agent-1"): agent.Agent,
}
NOT_REQUESTS = [b"", b"\xff\0", b"{", b"null", b"[]", b"{}", b'{"message": 1}', b"[" * 100_000]
ODD_VALUES = [1.5, "", "a\0", "\ud800", [[None]], {"host": 1}, 10**30]


def malformed(interface):
    yield from NOT_REQUESTS
    for method in interface.methods().values():
        whole = {"method": method.name, "version": "2.0", "args": {"arguments": {"body": 1}}}
        for odd in ODD_VALUES:
            messages = [whole | {key: odd} for key in whole]
            messages += [whole | {"args": {"arguments": each}} for each in (odd, {"body": odd})]
            yield from (json.dumps({"message": message}).encode() for message in messages)
        yield json.dumps({"message": whole, "reply_to": "hostler-conductor"}).encode()
    yield json.dumps({"message": {"method": "the-last-one"}}).encode()


@pytest.mark.hosts(a="8c/16G")
@pytest.mark.backends("sqlite-redis", "postgresql-rabbitmq")
def test_no_malformed_message_stops_a_service(cloud):
    plane = cloud.plane
    conf, pids = plane.local.conf, plane.pids("")
    broker = oslo_bus._broker(conf, urls.parse(conf.transport_url))
    with controller_bus(conf) as bus:
        for address, interface in ADDRESSES.items():
            for method in interface.methods().values():
                sealable = (odd for odd in ODD_VALUES if odd != "\ud800")
                bus.cast_all(method.name, ((address, {"body": odd}) for odd in sealable))
    with closing(broker.producer()) as producer:
        for queue, (interface, _) in QUEUES.items():
            target = Queue(queue, per_agent="@" in queue)
            producer.push([Message(target, body) for body in malformed(interface)])
    for _, service in QUEUES.values():
        until(lambda service=service: "the-last-one" in plane.log(service), service)

    assert cloud.member.boot().status == "ACTIVE"
    assert plane.pids("") == pids
