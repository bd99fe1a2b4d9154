"""Boots through the API of a whole cloud, and what one costs while nothing happens."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from benchmarks import services
from benchmarks.clouds import loaded, local_cloud
from benchmarks.figures import Figure, Plan, at_least, at_most
from benchmarks.load import rows
from benchmarks.load.boots import Load
from benchmarks.load.cpu import CLIENT, clouds_share, cpu_used

SERVER_PROGRAMS = {"mariadbd": "mariadb", "beam.smp": "rabbitmq"}


def on_defaults(plan: Plan) -> Iterator[Figure]:
    with local_cloud(plan.size(50, 3)) as cloud, loaded(cloud) as load:
        yield Figure(rows.HOSTS, load.hosts_up(), "")
        load.burst(plan.size(200, 2))
        for _ in range(plan.repeat):
            yield from _burst(load, plan)
            yield rows.of_lone_boots(load.one_at_a_time(plan.size(31, 2)))


def with_ports(plan: Plan) -> Iterator[Figure]:
    """Bursts with and without a port take turns on one cloud, and at going first."""
    with local_cloud(plan.size(50, 3)) as cloud, loaded(cloud) as load:
        networks = [None, load.network_called("default")]
        for network_id in networks:
            load.burst(plan.size(200, 2), network_id=network_id)
        for _ in range(plan.repeat):
            bursts = {id_: load.burst(plan.size(2000, 20), network_id=id_) for id_ in networks}
            networks.reverse()
            plain, joined = bursts.pop(None), *bursts.values()
            yield from rows.of_burst(plain, " with no network", failures=at_most(0))
            yield from rows.of_burst(joined, " with a port", failures=at_most(0))
            ratio = joined.rate / plain.rate
            yield Figure("That rate against no network", ratio, "times", at_least(0.7))


def on_mariadb_and_rabbitmq(plan: Plan) -> Iterator[Figure]:
    with services.private("mariadb") as database, services.private("rabbitmq") as broker:
        settings = f"[DEFAULT]\ntransport_url = {broker}\n[database]\nconnection = {database}\n"
        with local_cloud(plan.size(50, 3), settings) as cloud, loaded(cloud, _servers()) as load:
            load.burst(plan.size(200, 2))
            for _ in range(plan.repeat):
                yield from _burst(load, plan, rows.AS_NOVA_IS)


def idle(plan: Plan) -> Iterator[Figure]:
    hosts, seconds = plan.size(1000, 10), plan.size(20.0, 0.2)  # two report intervals
    with local_cloud(hosts) as cloud:
        time.sleep(plan.size(10, 0))  # past the work of starting
        for _ in range(plan.repeat):
            with cpu_used(cloud.supervisor.pids()) as used:
                time.sleep(seconds)
            # This process only sleeps, and supervises the others as `hostler up` does.
            percent = 100 * (clouds_share(used) + used[CLIENT]) / seconds
            yield Figure(f"Idle cloud of {hosts:,} hosts", percent, "% of a core", at_most(2))


def _burst(load: Load, plan: Plan, setting: str = "") -> Iterator[Figure]:
    return rows.of_burst(load.burst(plan.size(2000, 20)), setting, failures=at_most(0))


def _servers() -> dict[str, int]:
    """Every MariaDB and RabbitMQ on this machine, which is why it must be a quiet one."""
    pids = {}
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has just ended
            if name := SERVER_PROGRAMS.get((path / "comm").read_text().strip()):
                pids[f"{name}-{path.name}"] = int(path.name)
    return pids
