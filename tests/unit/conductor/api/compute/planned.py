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

NOW = 1_893_456_000.0  # 2030-01-01T00:00:00Z
GPU = values.flavor(id="gpu", name="gpu", extra_specs={"resources:CUSTOM_GPU": "1"})
WHOLE = values.flavor(8, id="whole", name="whole")


def with_scheduler(make_api, names="ab", ledger=None, timer=lambda: 0.0, **inventory):
    """Each host has an agent of its name, 8 vCPUs that are not overcommitted, and one GPU."""
    api = make_api(ledger, now=NOW, schedulers=1, timer=timer, moves={"drain_patience": 100})
    with api.ledger.transaction() as tx:
        flavors.add(tx, GPU)
        flavors.add(tx, WHOLE)
    add_hosts(api, *names, **inventory)
    return api


def add_hosts(api, *names, **inventory):
    plain = {"cpu_allocation_ratio": 1.0, "resources": (("CUSTOM_GPU", 1),)}
    with api.ledger.transaction() as tx:
        hosts.report(tx, {n: (n, values.inventory(**plain | inventory)) for n in names})
        processes.beat(tx, Role.AGENT, names)


def silence(api, host):
    api.ledger.write(lambda tx: hosts.mark_unheard(tx, [host]))


def get_server(api, server_id):
    with api.ledger.read() as db:
        return servers.get_many(db, [server_id])[server_id]


def decided_server(api, flavor="1", client=None, name="vm"):
    server_id = (client or api.member).boot(name, flavorRef=flavor)
    api.cloud.placer.place([[server_id]])
    return get_server(api, server_id)


def running_server(api, flavor="1", **more):
    built = {"state": State.ACTIVE, "power": Power.RUNNING, "launched_at": api.cloud.now}
    idle = {"task": None, "task_started_at": None, "task_sent_at": None}
    server = replace(decided_server(api, flavor, **more), **built, **idle)
    assert server.host, server.fault
    api.ledger.write(lambda tx: save_states(tx, [server]))
    return server


def decided_lease(api, flavor, count=1, client=None, name="class", **hints):
    """The id of a lease that a scheduler has decided on."""
    counts = {"min_count": count, "max_count": count}
    server_id = (client or api.member).boot(name, flavorRef=flavor, hints=hints, **counts)
    serve_leases(api)
    return get_server(api, server_id).lease_id


def reserve(api, flavor, count=1, start="+02:00:00", **more):
    lease_id = decided_lease(api, flavor, count, start=start, duration="01:00:00", **more)
    assert show_lease(api, lease_id)["state"] == "reserved"
    return lease_id


def show_lease(api, lease_id):
    return api.admin.get(f"/leases/{lease_id}", expect=200).json["lease"]


def serve_leases(api):
    while api.cloud.placer.leases.serve().more:
        pass


def request_drain(api, host, **body):
    response = api.admin.post("/hostler/drain", {"host": host} | body)
    assert response.status in (200, 202), response
    return response.json["plan"]


def advance_plan(api, plan):
    runner = PlanRunner(api.conf, api.ledger, api.operations.moves, api.dispatcher, Random(1))
    runner.advance(api.operations.plans.get(plan["id"]))
    return api.admin.get(f"/hostler/plans/{plan['id']}", expect=200).json["plan"]


def show_fleet(api):
    found = api.admin.get("/hostler/fleet", expect=200).json["hosts"]
    return {host["name"]: host for host in found}
