"""A conductor's plans on a real ledger, with a real scheduler and agents that a test steers."""

from random import Random

from conductor.plans.runner import PlanRunner
from conductor.servers.commands import CommandBuilder
from hostler.ledger import flavors, hosts, servers
from hostler.model.guests import Operation, Power, ResultStatus
from hostler.model.identity import Caller
from hostler.model.moves import MoveKind
from hostler.model.plans import PlanState
from hostler.model.servers import Task
from tests.support import values
from tests.support.conductors import Bench
from tests.unit.scheduler import build

ADMIN = Caller("admin", "admins", frozenset({"admin"}), "req-plan")


class Yard(Bench):
    """Hosts a, b and c each have room for 15 servers of 1 GiB."""

    def __init__(self, ledger, **options):
        super().__init__(ledger, **options)
        self.placer, self.plans = build.placer(ledger), self.operations.plans
        self.runner = self.new_runner()
        self.aims, self.proposals = [], []  # a proposal put here stands in for the scheduler's
        self.failing = set()  # the servers whose sends fail
        self._plan_service, self._composer = self.placer.plan_service(), CommandBuilder(self.conf)

    def new_runner(self):
        return PlanRunner(self.conf, self.ledger, self.operations.moves, self, Random())

    def propose(self, aim):
        self.aims.append(aim)
        return self.proposals.pop(0) if self.proposals else self._plan_service.propose(aim)

    def run_on(self, host, name="vm", gib=1, **fields):
        size = values.flavor(memory_mb=1024 * gib)
        if not self.read(flavors.get_many, [size.id]):
            self.ledger.write(lambda tx: flavors.add(tx, size))
        server = self.place(host, name=name, flavor_id=size.id, **fields)
        self.finish(server)
        return server

    def share_storage(self, *names):
        for name in names:
            inventory = values.inventory(storage="filer")
            self.endpoint.register(values.registration(name, f"agent-{name}", inventory, ()))

    def set_disabled(self, host, disabled=True, reason=None):
        self.ledger.write(lambda tx: hosts.set_disabled(tx, host, disabled, reason))

    def drain(self, host="a", dry_run=False, **more):
        return self.plans.drain(ADMIN, host, dry_run, **more)

    def advance(self, plan):
        self.runner.advance(self.plans.get(plan.id))
        return self.plans.get(plan.id)

    def busy(self):
        return [s for s in self.read(servers.stalled, self.now, 1000) if s.task is not None]

    def moving(self):
        return sorted(server.name for server in self.busy() if server.move)

    def work(self):
        """The scheduler and the agents do all that they owe, but for builds."""
        while waiting := [s for s in self.busy() if s.task is not Task.SPAWNING]:
            if unplaced := [s.id for s in waiting if s.task is Task.MOVE_SCHEDULING]:
                self.placer.place([unplaced])
            commands = self.read(self._composer.compose, waiting)
            assert unplaced or commands, waiting
            by_id = {server.id: server for server in waiting}
            for command in commands:
                self._obey(command, by_id[command.server_id])

    def conclude(self, plan):
        for _ in range(30):
            if (plan := self.advance(plan)).state is not PlanState.RUNNING:
                return plan
            self.work()
        raise AssertionError(f"it does not end: {plan}")

    def hosts_of(self, *some):
        return [self.server(server).host for server in some]

    def _obey(self, command, server):
        verb, move = command.operation, server.move
        power = Power.RUNNING if move and move.was_running else Power.OFF
        if verb is Operation.SEND and server.id in self.failing:
            return self.finish(command, ResultStatus.FAILED, power)
        if verb is Operation.SEND:
            power = None if move.wish.kind is MoveKind.LIVE else Power.OFF
        elif verb in (Operation.PREPARE, Operation.DISCARD, Operation.DESTROY):
            power = None
        return self.finish(command, power=power)


def states(plan):
    return [(step.leg.name, str(step.state)) for step in plan.steps]
