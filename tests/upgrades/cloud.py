"""A real conductor, scheduler and agent in this process, over the file transport."""

from contextlib import ExitStack, closing
from random import Random

from compute_agent.service import AgentService
from conductor.api.app import build_app
from conductor.service import assemble
from hostler.conf import defaults
from hostler.ledger.ledger import Ledger
from hostler.ledger.networking import declared
from hostler.runtime.periodic import Periodic
from scheduler.service import SchedulerService
from tests.support.api import Client
from tests.support.processes.sealing import controller_bus, issue_key
from tests.support.samples.capabilities import PAGE_2M, capabilities_xml
from tests.support.waiting import until

AGENT, LATEST, PASSWORD = "agent", "2.96", "only for this fixture"
NETWORK = "22222222-2222-4222-8222-222222222222"
_FLEET = """
[hosts.plain]
count = 2
vcpus = 8
memory_mb = 16384
disk_gb = 100

[hosts.numa]
capabilities = numa.xml
disk_gb = 100
cpu_shared_set = 0-1
cpu_dedicated_set = 2-7
rack = r1
"""


class ThreadedCloud(ExitStack):
    """It starts with only its conductor."""

    def __init__(self, folder, connection):
        super().__init__()
        (folder / "fleet.ini").write_text(_FLEET)
        hardware = capabilities_xml(cores=4, threads=1, memory_mb=8192, pages={PAGE_2M: 512})
        (folder / "numa.xml").write_text(hardware)
        self.conf = defaults(
            DEFAULT={
                "host": AGENT,
                "state_path": str(folder),
                "transport_url": f"file://{folder}/broker",
                "report_interval": 0.25,
                "service_down_time": 600,
            },
            database={"connection": connection},
            conductor={"resend_interval": 1},
            leases={"suspend_rate": 100_000, "preemption_margin": 1},
            simulated={"fleet": str(folder / "fleet.ini")},
            **{"network.lan": {"id": NETWORK, "cidr": "192.0.2.0/24", "gateway": "192.0.2.1"}},
        )
        issue_key(folder / "keys", AGENT, folder / "host.key", ["plain-1", "plain-2", "numa-1"])
        self.ledger = self.enter_context(closing(Ledger(connection)))
        self.ledger.write(lambda tx: declared.store(tx, self.conf))
        self.bus = self.enter_context(controller_bus(self.conf))
        self.operations, self._periodic_tasks = assemble(
            self.conf, self.ledger, self.bus, Random(0), self
        )
        self._app = build_app(self.conf, self.ledger, self.operations)

    def start_periodic_tasks(self):
        """Returns what stops them sooner."""
        running = self.enter_context(ExitStack())
        for task in self._periodic_tasks:
            running.callback(Periodic(*task).stop)
        return running

    def start_scheduler(self):
        return self._start(SchedulerService(self.conf))

    def start_agent(self):
        return self._start(AgentService(self.conf))

    def log_in(self, name):
        """Each user has a project of the same name."""
        named = {"name": name, "domain": {"id": "default"}}
        identity = {"methods": ["password"], "password": {"user": named | {"password": PASSWORD}}}
        body = {"auth": {"identity": identity, "scope": {"project": named}}}
        answer = Client(self._app).post("/identity/v3/auth/tokens", body, expect=201)
        token = answer.json["token"]
        return User(
            self._app,
            answer.headers["x-subject-token"],
            token["user"]["id"],
            token["project"]["id"],
        )

    def _start(self, service):
        self.callback(service.stop)
        service.start()
        return service


class User(Client):
    """Speaks one microversion, and expects success unless it is told otherwise."""

    def request(self, method, path, body=None, *, version=LATEST, expect=None, **options):
        answer = super().request(method, path, body, version=version, expect=expect, **options)
        assert expect or answer.status < 300, (path, answer)
        return answer

    def act(self, server_id, action, arguments=None, **options):
        return self.post(f"/servers/{server_id}/action", {action: arguments}, **options)

    def servers(self, query=""):
        return {s["name"]: s for s in self.get(f"/servers/detail?{query}").json["servers"]}

    def moves(self):
        return self.get("/os-migrations").json["migrations"]

    def leases(self):
        return {each["name"]: each for each in self.get("/leases?all=true").json["leases"]}

    def await_leases(self, **states):
        """And then for its servers' tasks to end."""

        def reached():
            found, servers = self.leases(), self.servers().values()
            return all(found[name]["state"] == state for name, state in states.items()) and not any(
                (server["status"] != "BUILD" and server["OS-EXT-STS:task_state"])
                or server["OS-EXT-STS:task_state"] == "spawning"
                for server in servers
            )

        until(reached, self.leases)

    def settled(self):
        """Its servers by name, once none has a task."""
        until(
            lambda: (
                not any(
                    server["OS-EXT-STS:task_state"] or server["status"] == "BUILD"
                    for server in self.servers().values()
                )
            ),
            self.servers,
        )
        return self.servers()
