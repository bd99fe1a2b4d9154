"""A run: waves of requests under overlapping faults, and then the reckoning."""

import itertools
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from math import inf
from random import Random

from hostler.cli.local.seed import IMAGE_NAMES
from hostler.ledger import servers as server_rows
from tests.chaos import faults, guests, leases, ports
from tests.chaos.api import Api
from tests.chaos.workload import GONE, SIZES, TOO_LARGE, WORKLOAD, ZONE, Expected, Users
from tests.support import private_servers as private
from tests.support.hypervisor import Hypervisor
from tests.support.processes.control_plane import ControlPlane, Setup
from tests.support.sizes import shape
from tests.support.user import Server
from tests.support.waiting import at_once, until

BACKENDS = {
    "sqlite-redis": (None, private.PrivateRedis),
    "postgresql-rabbitmq": (private.PrivatePostgreSQL, private.PrivateRabbitMQ),
    "mariadb-redis": (private.PrivateMariaDB, private.PrivateRedis),
}
HOST_VCPUS = 48
# Few enough that every host keeps room for an affinity group to grow.
SERVERS_PER_HOST = 8
CLIENTS = 16
_FILL_BATCH = 100


@dataclass(frozen=True)
class Plan:
    backend: str = "sqlite-redis"
    requests: int = 5000
    faults: int = 100
    seed: int = 1
    hosts: int = 40
    processes: int = 2  # of each service
    wave: int = 10  # faults
    gap: float = 0.8  # seconds between the starts of a wave's faults
    # One of these for each pause. The longest outlasts the watchdog and every timeout of a call.
    pauses: tuple[float, ...] = (0.3, 1, 1, 2, 2, 3, 4, 6, 12)
    patience: float = 120.0  # for a recovery
    options: tuple[tuple[str, str, object], ...] = (("DEFAULT", "report_interval", 10),)
    workload: tuple = WORKLOAD


@dataclass
class Result:
    problems: list[str] = field(default_factory=list)
    recoveries: list[float] = field(default_factory=list)  # seconds, for each wave
    requests: Counter = field(default_factory=Counter)
    retries: Counter = field(default_factory=Counter)
    faults: Counter = field(default_factory=Counter)
    leases: Counter = field(default_factory=Counter)  # how they ended
    guests_started: int = 0  # under the faults
    filled_with: int = 0


def run(plan, folder, say=print):
    with ExitStack() as held:
        database, broker = (kind and held.enter_context(kind()) for kind in BACKENDS[plan.backend])
        setup = Setup(plan.backend, plan.options, plan.processes, plan.processes, plan.processes)
        fleet = {
            f"hosts.{zone}": shape(
                f"{n}c/{n}G", count=count, build_seconds=0.3, availability_zone=zone
            )
            for zone, count, n in (
                (ZONE, plan.hosts, HOST_VCPUS),
                (leases.ZONE, leases.HOSTS, leases.HOST_VCPUS),
            )
        }
        urls = database and database.url, broker.url
        plane = held.enter_context(closing(ControlPlane(folder, setup, fleet, urls)))
        return _Run(plan, plane, _victims(plane, database, broker), say).complete()


def tracebacks(local):
    logs = sorted(local.state.log.glob("*.log"))
    return [f"{log} has a traceback" for log in logs if "Traceback" in log.read_text()]


def _victims(plane, database, broker):
    by_kind = {
        kind: [faults.Service(plane.local.supervisor, name) for name in plane.pids(kind)]
        for kind in ("scheduler", "conductor", "compute-agent")
    }
    sqlite = faults.SQLite(plane.ledger, by_kind["scheduler"] + by_kind["conductor"])
    by_kind["database"] = [faults.Server(database) if database else sqlite]
    return faults.Victims(by_kind | {"broker": [faults.Server(broker)]})


class _Run:
    def __init__(self, plan, plane, victims, say):
        self._plan, self._plane, self._victims, self._say = plan, plane, victims, say
        self._api = Api(plane.local.url, plane.local.admin)
        self._flavors = {size: plane.flavor(f"{size}c/{size}G") for size in {*SIZES, TOO_LARGE}}
        most = SERVERS_PER_HOST * plan.hosts
        self._users = Users(self._api, self._flavors, most, Random(plan.seed))
        users = self._users
        self._result = Result(
            [], [], users.sent, self._api.retries, victims.inflicted, users.lease_users.endings
        )

    def complete(self):
        local, result = self._plane.local, self._result
        with guests.Watcher(local.state.hypervisors, local.host_names) as watcher:
            try:
                self._waves()
                result.guests_started = sum(change.started for change in watcher.changes)
                self._reckon()
                self._fill()
                self._reckon()
            except AssertionError as error:
                result.problems.append(str(error))
        expected = self._users.expected | self._leased(
            {change.server_id for change in watcher.changes}
        )
        vcpus_of = {
            host: leases.HOST_VCPUS if host.startswith(leases.ZONE) else HOST_VCPUS
            for host in local.host_names
        }
        result.problems += guests.judge(watcher.changes, expected, vcpus_of)
        result.problems += tracebacks(local)
        return result

    def _leased(self, server_ids):
        """From the ledger, since a lease may have ended before its submission is answered."""
        with self._plane.ledger.read() as db:
            found = server_rows.get_many(db, server_ids - self._users.expected.keys())
        asked = {due.id: due.terms for due in self._users.lease_users.expected.values() if due.id}
        return {
            # The watcher cannot tell a suspended guest from a running one.
            server.id: Expected(0, None, GONE, inf)
            if asked[server.lease_id]["preemptible"]
            else Expected(server.spec.flavor.vcpus, None, GONE)
            for server in found.values()
            if server.lease_id in asked
        }

    def _waves(self):
        plan = self._plan
        drawn = faults.draw(Random(plan.seed), plan.faults, self._victims.counts, plan.pauses)
        waves = [drawn[at : at + plan.wave] for at in range(0, len(drawn), plan.wave)]
        for number, wave in enumerate(waves):
            share = len(range(number, plan.requests, len(waves)))
            self._users.lease_users.begin_wave()
            with ThreadPoolExecutor(1) as aside:
                sending = aside.submit(self._send, share, len(wave) * plan.gap)
                self._victims.inflict(wave, plan.gap)
                healed = time.monotonic()
                sending.result()
            self._end_leases()
            self._settle()
            self._result.recoveries.append(time.monotonic() - healed)
            self._say(f"Wave {number + 1}: recovered in {self._result.recoveries[-1]:.1f} s")

    def _send(self, count, seconds):
        """At an even pace. Clients that a fault held up catch up as fast as they can."""
        began, numbers = time.monotonic(), itertools.count()

        def client(_):
            while (number := next(numbers)) < count:
                time.sleep(max(0.0, began + seconds * number / count - time.monotonic()))
                self._users.act(self._plan.workload)

        at_once(client, range(CLIENTS))

    def _servers(self):
        found = []
        marker = {}
        while page := self._api.compute("GET", "/servers/detail", **marker)["servers"]:
            found += map(Server.of, page)
            marker = {"marker": found[-1].id}
        return {server.id: server for server in found}

    def _end_leases(self):
        """Each must end as its requests left it. `_settle` then finds any server that one left."""
        lease_users, deadline = self._users.lease_users, time.monotonic() + self._plan.patience
        while unended := lease_users.unended():
            assert time.monotonic() < deadline, f"{len(unended)} leases never ended: {unended[0]}"
            time.sleep(0.25)
        wrong = list(lease_users.wrong())
        assert not wrong, f"{len(wrong)} leases are wrong: {'; '.join(wrong[:3])}"

    def _settle(self):
        """Wait until no server has a task. Each must then be as its requests left it."""
        deadline = time.monotonic() + self._plan.patience
        while True:
            servers = self._servers()
            busy = [
                each
                for each in servers.values()
                if each.task
                or each.status == "BUILD"
                or each.body["name"].startswith(leases.PREFIX)
            ]
            if not busy:
                break
            assert time.monotonic() < deadline, f"{len(busy)} never ended, such as {busy[0][:4]}"
            time.sleep(0.25)  # a listing is too costly to repeat at once
        expected = self._users.expected
        wrong = [
            f"nobody was told of {servers[id_].body['name']}" for id_ in servers.keys() - expected
        ]
        for server_id, due in expected.items():
            found = servers.get(server_id)
            if (found.status if found else GONE) != due.status:
                wrong.append(f"{server_id} should be {due.status}: {found and found[1:5]}")
            elif due.status == "ERROR" and not found.fault:
                wrong.append(f"{server_id} is in ERROR with no reason")
        assert not wrong, f"{len(wrong)} servers are wrong: {'; '.join(wrong[:5])}"
        return servers

    def _reckon(self):
        """The audit is clean, the hypervisors hold just the active servers, and no port leaks."""
        local = self._plane.local
        local.supervisor.wait_until_ready()
        servers = self._settle()
        active = {(s.host, s.id) for s in servers.values() if s.status == "ACTIVE"}
        running = {
            (host, server_id)
            for host in local.host_names
            for server_id in Hypervisor(local.state.hypervisors, host).guests()
        }
        assert running == active, f"guests and servers differ in {sorted(running ^ active)[:5]}"
        wrong = list(ports.wrong(self._api, servers, self._users))
        assert not wrong, f"{len(wrong)} ports are wrong: {'; '.join(wrong[:3])}"
        violations = self._api.compute("GET", "/hostler/audit")["violations"]
        assert not violations, f"the audit found {len(violations)}: {violations[:3]}"

    def _fill(self):
        """All the room that the users' own books show can be had, and no more."""
        expected = self._users.expected
        held = sum(each.vcpus for each in expected.values() if each.status == "ACTIVE")
        room = self._result.filled_with = self._plan.hosts * HOST_VCPUS - held
        self._await_hosts()
        for start in range(0, room, _FILL_BATCH):
            count = min(_FILL_BATCH, room - start)
            server = {"name": "fill", "flavorRef": self._flavors[1], "networks": "none"}
            server |= {"availability_zone": ZONE}
            server |= {"imageRef": next(iter(IMAGE_NAMES)), "min_count": count, "max_count": count}
            self._api.compute("POST", "/servers", {"server": server})
        added = self._servers().keys() - expected
        assert len(added) == room, f"{room} servers were asked for, and {len(added)} made"
        expected |= {server_id: Expected(1, None, "ACTIVE") for server_id in added}
        self._settle()
        self._users.create(1, status="ERROR")

    def _await_hosts(self):
        def all_up():
            services = self._api.compute("GET", "/os-services", binary="nova-compute")["services"]
            return all(service["state"] == "up" for service in services)

        until(all_up, "every host to be up")
