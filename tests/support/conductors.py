"""A conductor on a real ledger, whose messages are kept and not sent."""

from random import Random

from msgspec.structs import replace

from conductor.operations import Operations
from conductor.rpc_api import AgentEndpoint
from conductor.servers.validate import CreateRequest
from conductor.tasks.reconcile import Reconciler
from hostler import conf
from hostler.ledger import claims, flavors, hosts, images, quotas, server_groups, servers
from hostler.ledger.servers.states import save_states
from hostler.model.allocations import Claim
from hostler.model.guests import Power, ResultStatus, ServerResult
from hostler.model.identity import Caller
from hostler.model.servers import Task
from tests.support import values

MEMBER = Caller("user", "project", frozenset({"member", "reader"}), "req-test")


class Bench:
    def __init__(self, ledger, **options):
        self.now = 1000.0
        ledger.clock = lambda: self.now
        self.ledger, self.conf = ledger, conf.defaults(**options)
        self.driven, self.sent = [], []
        self.scheduler = self.agents = self
        self.operations = Operations(self.conf, ledger, self, Random(1))
        self.endpoint = AgentEndpoint(self.operations)
        self.reconciler = Reconciler(self.conf, ledger, self.operations.transitions, self)
        with ledger.transaction() as tx:
            flavors.add(tx, values.flavor())
            images.add(tx, values.IMAGE)
        for host in "abc":
            self.register(host)

    def endpoint_in(self, cell):
        return AgentEndpoint(self.operations, cell)

    def drive(self, waiting):
        self.driven += [(server.id, server.task) for server in waiting]

    def send(self, commands):
        self.sent += commands

    def register(self, host, *guests):
        registration = values.registration(host, f"agent-{host}", values.inventory(), guests)
        return self.endpoint.register(registration)

    def group(self, policy, **fields):
        group = values.group(policy, **fields)
        self.ledger.write(lambda tx: server_groups.add(tx, group))
        return group.id

    def create(self, **fields):
        plain = {
            "caller": MEMBER,
            "name": "vm",
            "flavor_id": values.flavor().id,
            "image_id": values.IMAGE.id,
        }
        return self.operations.servers.create(CreateRequest(**(plain | fields)))

    def place(self, host, **fields):
        """A new server, claimed on that host whatever its group says."""
        [server] = self.create(**fields)
        server = replace(server, host=host, task=Task.SPAWNING, generation=1)
        with self.ledger.transaction() as tx:
            claims.add(tx, [Claim(server.id, host, server.spec.flavor.amounts)])
            save_states(tx, [server])
        return server

    def finish(self, command, status=ResultStatus.DONE, power=Power.RUNNING):
        """Takes a command, or a server in the state that called for one."""
        self.endpoint.report_result(
            ServerResult(
                host=command.host,
                server_id=getattr(command, "server_id", None) or command.id,
                generation=command.generation,
                status=status,
                power=power,
            )
        )

    def read(self, function, *arguments):
        with self.ledger.read() as db:
            return function(db, *arguments)

    def server(self, server):
        return self.read(servers.get_many, [server.id])[server.id]

    def host(self, name):
        return self.read(hosts.get_many, [name])[name]

    def usage(self):
        return self.read(quotas.usage, ["project"])["project"]
