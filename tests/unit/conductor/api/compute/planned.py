"""The API with a real scheduler behind it, which a test runs by hand."""

from random import Random

from msgspec.structs import replace

from conductor.plans.runner import PlanRunner
from hostler.ledger import flavors, hosts, servers
from hostler.ledger.hosts import processes
from hostler.ledger.servers.states import save_states
from hostler.model.guests import Power
from hostler.model.hosts import Role
from hostler.model.servers import State
from tests.support import values
from tests.support.api import Api
from tests.unit.scheduler import build

NOW = 1_893_456_000.0  # 2030-01-01T00:00:00Z
GPU = values.flavor(id="gpu", name="gpu", extra_specs={"resources:CUSTOM_GPU": "1"})
WHOLE = values.flavor(8, id="whole", name="whole")


class Planned(Api):
    """Each host has an agent of its name, 8 vCPUs that are not overcommitted, and one GPU."""

    def __init__(self, ledger, folder, names="ab", timer=lambda: 0.0, **inventory):
        self.now = NOW
        ledger.clock = lambda: self.now
        super().__init__(ledger, folder, {"moves": {"drain_patience": 100}})
        self.placer = build.placer(ledger, timer=timer)
        plan_service = self.placer.plan_service()
        self.outbox.propose, self.outbox.headroom = plan_service.propose, plan_service.headroom
        self.outbox.dry_run = self.placer.dry_run
        self.runner = PlanRunner(self.conf, ledger, self.operations.moves, self.outbox, Random(1))
        with ledger.transaction() as tx:
            flavors.add(tx, GPU)
            flavors.add(tx, WHOLE)
        self.add_hosts(*names, **inventory)

    def add_hosts(self, *names, **inventory):
        plain = {"cpu_allocation_ratio": 1.0, "resources": (("CUSTOM_GPU", 1),)}
        with self.ledger.transaction() as tx:
            hosts.report(tx, {n: (n, values.inventory(**plain | inventory)) for n in names})
            processes.beat(tx, Role.AGENT, names)

    def silence(self, host):
        self.ledger.write(lambda tx: hosts.mark_unheard(tx, [host]))

    def server(self, server_id):
        with self.ledger.read() as db:
            return servers.get_many(db, [server_id])[server_id]

    def decided(self, flavor="1", client=None, name="vm"):
        server_id = (client or self.member).boot(name, flavorRef=flavor)
        self.placer.place([[server_id]])
        return self.server(server_id)

    def running(self, flavor="1", **more):
        built = {"state": State.ACTIVE, "power": Power.RUNNING, "launched_at": self.now}
        idle = {"task": None, "task_started_at": None, "task_sent_at": None}
        server = replace(self.decided(flavor, **more), **built, **idle)
        assert server.host, server.fault
        self.ledger.write(lambda tx: save_states(tx, [server]))
        return server

    def lease(self, flavor, count=1, client=None, name="class", **hints):
        """The id of a lease that a scheduler has decided on."""
        counts = {"min_count": count, "max_count": count}
        server_id = (client or self.member).boot(name, flavorRef=flavor, hints=hints, **counts)
        self.serve()
        return self.server(server_id).lease_id

    def reserve(self, flavor, count=1, start="+02:00:00", **more):
        lease_id = self.lease(flavor, count, start=start, duration="01:00:00", **more)
        assert self.shown(lease_id)["state"] == "reserved"
        return lease_id

    def shown(self, lease_id):
        return self.admin.get(f"/leases/{lease_id}", expect=200).json["lease"]

    def serve(self):
        while self.placer.leases.serve().more:
            pass

    def drain(self, host, **body):
        response = self.admin.post("/hostler/drain", {"host": host} | body)
        assert response.status in (200, 202), response
        return response.json["plan"]

    def advance(self, plan):
        self.runner.advance(self.operations.plans.get(plan["id"]))
        return self.admin.get(f"/hostler/plans/{plan['id']}", expect=200).json["plan"]

    def fleet(self):
        found = self.admin.get("/hostler/fleet", expect=200).json["hosts"]
        return {host["name"]: host for host in found}
