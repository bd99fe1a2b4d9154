"""What real agents, one to a host, cost a conductor while nothing happens.

This process stands in for all of them. It registers each host, then makes the agents' calls at
the pace that they would, since a burst would share commits and look cheaper than it is.
"""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from benchmarks.clouds import local_cloud
from benchmarks.figures import CannotMeasure, Figure, Plan
from benchmarks.load.cpu import cpu_used
from compute_agent.hosts.agent import SWEEPS_PER_RESYNC
from hostler.auth.message_keys import AgentKeys, key_file_for
from hostler.cli.local.cloud import LocalCloud
from hostler.model.guests import HeartbeatReply, OwnershipRequest, Registration, ResyncReport
from hostler.model.hosts import Inventory
from hostler.rpc import oslo_bus
from hostler.rpc.bus import Bus
from hostler.rpc.conductor import ConductorClient
from hostler.rpc.sealed_bus import SealedBus
from hostler.runtime.files import write_private

THREADS = 32
INVENTORY = Inventory(vcpus=64, memory_mb=262144, disk_gb=2000)
# The first to register are silent until the last has.
SETTINGS = "[DEFAULT]\nservice_down_time = 3600\n"


def run(plan: Plan) -> Iterator[Figure]:
    count = plan.size(10_000, 100)
    agents = [f"stand-in-{number}" for number in range(count)]
    with (
        local_cloud(1, SETTINGS) as cloud,
        closing(oslo_bus.connect(cloud.conf, cloud.conf.transport_url)) as bus,
    ):
        clients = {name: _client(cloud, bus, name) for name in agents}
        pids = cloud.supervisor.pids()
        interval = plan.size(cloud.conf.report_interval, 0.2)
        _spread(lambda name: _join(clients[name], name), agents, seconds=0)
        for _ in range(plan.repeat):
            with cpu_used(pids) as used:
                took = _spread(lambda name: _beat(clients[name], name), agents, interval)
            beats = used["conductor"]
            with cpu_used(pids) as used:
                some = agents[::SWEEPS_PER_RESYNC]
                _spread(lambda name: clients[name].resync([ResyncReport(name)]), some, interval / 2)
            share = 100 * (beats + used["conductor"]) / interval
            yield Figure("Conductor's CPU per heartbeat", 1000 * beats / count, "ms")
            yield Figure("Heartbeats a second while that was measured", count / took, "")
            yield Figure(f"Conductor's CPU for {count:,} idle agents", share, "% of a core")


def _client(cloud: LocalCloud, bus: Bus, name: str) -> ConductorClient:
    path = cloud.state.key_file(name)
    write_private(path, key_file_for(cloud.conf.identity.key_repository, name), durable=False)
    return ConductorClient(SealedBus(bus, AgentKeys(path, name)), timeout=60)


def _join(conductor: ConductorClient, name: str) -> None:
    refusal = conductor.acquire_hosts(OwnershipRequest(name, name, (name,))).refusal
    registration = Registration(name, name, INVENTORY, (), identity=name, boot_id="first", serial=1)
    if refusal := refusal or conductor.register(registration).refusal:
        raise CannotMeasure(f"{name} was refused: {refusal}")


def _beat(conductor: ConductorClient, name: str) -> None:
    if (pulse := conductor.heartbeat(name, name)) != HeartbeatReply():
        raise CannotMeasure(f"{name} is not in good standing: {pulse}")


def _spread(call: Callable[[str], object], names: list[str], seconds: float) -> float:
    """Make the calls evenly over so many seconds. Returns how long they really took."""
    began, ended = time.monotonic(), threading.Event()

    def take_turns(first: int) -> None:
        for turn in range(first, len(names), THREADS):
            if ended.wait(began + seconds * turn / len(names) - time.monotonic()):
                return
            call(names[turn])

    with ThreadPoolExecutor(THREADS) as pool:
        try:
            list(pool.map(take_turns, range(THREADS)))
        finally:
            ended.set()  # or an interrupted run would wait for all of its calls
    return time.monotonic() - began
