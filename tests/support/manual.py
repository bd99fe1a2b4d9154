"""The parts of users, agents and schedulers, played by hand on a manual cloud."""

from itertools import starmap, zip_longest

from msgspec.structs import replace

from conductor.servers.commands import ConfigDrives, ports_of
from conductor.servers.networks import NicRequest
from conductor.servers.validate import CreateRequest
from conductor.tasks.reconcile import Reconciler
from hostler.ledger import claims, flavors, hosts, images, quotas, server_groups, servers
from hostler.ledger.backup.rewinds import RewindDetector
from hostler.ledger.servers.states import save_states
from hostler.model.allocations import Claim
from hostler.model.guests import Power, ServerResult
from hostler.model.identity import Caller
from hostler.model.servers import Task
from hostler.model.tasks import ResultStatus
from tests.support import values

MEMBER = Caller("user", "project", frozenset({"member", "reader"}), "req-test")


def cloud_with_hosts(make_cloud, ledger=None, **options):
    """It has the hosts a, b and c, one flavor and one image."""
    cloud = make_cloud(ledger, now=1000.0, **options)
    with cloud.ledger.transaction() as tx:
        flavors.add(tx, values.flavor())
        images.add(tx, values.IMAGE)
    for host in "abc":
        register_host(cloud, host)
    return cloud


def driven_tasks(cloud):
    return [(server.id, server.task) for server in cloud.driven]


def reconciler(cloud):
    return Reconciler(cloud.conf, cloud.ledger, cloud.dispatcher)


def register_host(cloud, host, *guests):
    registration = values.registration(host, f"agent-{host}", values.inventory(), guests)
    return cloud.endpoint.register(registration)


def add_group(cloud, policy, **fields):
    group = values.group(policy, **fields)
    cloud.ledger.write(lambda tx: server_groups.add(tx, group))
    return group.id


def create_request(networks=(), fixed_ips=(), **fields):
    """`networks` are ids, and `fixed_ips` has an address or None for each."""
    plain = {
        "caller": MEMBER,
        "name": "vm",
        "flavor_id": values.flavor().id,
        "image_id": values.IMAGE.id,
    }
    nics = tuple(starmap(NicRequest, zip_longest(networks, fixed_ips)))
    return CreateRequest(networks=nics, **(plain | fields))


def create_servers(cloud, **fields):
    return cloud.operations.servers.create(create_request(**fields))


def place_server(cloud, host, **fields):
    """A new server, claimed on that host whatever its group says."""
    [server] = create_servers(cloud, **fields)
    server = replace(server, host=host, task=Task.SPAWNING, generation=1)
    with cloud.ledger.transaction() as tx:
        claims.add(tx, [Claim(server.id, host, server.spec.flavor.amounts)])
        save_states(tx, [server])
    return server


def finish_task(cloud, command, status=ResultStatus.DONE, power=Power.RUNNING):
    """Takes a command, or a server in the state that called for one."""
    cloud.endpoint.report_result(
        ServerResult(
            host=command.host,
            server_id=getattr(command, "server_id", None) or command.id,
            generation=command.generation,
            status=status,
            power=power,
        )
    )


def get_server(cloud, server):
    """Takes an earlier copy of it, or its id."""
    server_id = getattr(server, "id", server)
    return cloud.read(servers.get_many, [server_id])[server_id]


def get_host(cloud, name):
    return cloud.read(hosts.get_many, [name])[name]


def quota_usage(cloud):
    return cloud.read(quotas.usage, ["project"])["project"]


def forget_commits(ledger):
    """As if its process had started anew. Or it would notice that the ledger has gone back."""
    ledger._rewinds = RewindDetector()


def guest_nics(cloud, server_id):
    """As a command would give them to its host."""
    with cloud.ledger.read() as db:
        stored = list(servers.get_many(db, [server_id]).values())
        _, nics = ConfigDrives(cloud.conf).of(db, stored, ports_of(db, stored))[server_id]
    return nics
