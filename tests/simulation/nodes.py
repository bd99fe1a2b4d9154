"""The three services, each of which can die and start again."""

from concurrent.futures import Future
from contextlib import ExitStack

from msgspec.structs import replace

from compute_agent.hosts.agent import Agent
from compute_agent.hosts.context import Context
from compute_agent.service import settings_of
from conductor.service import assemble
from hostler.model.errors import HostlerError
from hostler.rpc import agent as agent_rpc
from hostler.rpc import scheduler as scheduler_rpc
from hostler.rpc.conductor import ConductorClient
from hostler.runtime.batcher import Batcher
from scheduler.placement.placer import MOST_SERVERS, Placer
from tests.simulation import coverage
from tests.simulation.hypervisor import Journal
from tests.support.virtual.kernel import Process, Violation
from tests.support.virtual.network import Link
from tests.support.virtual.threads import TaskLock, TaskRunner, repeat


class Node:
    def __init__(self, world, name):
        self.world, self.name = world, name
        self.process, self._kills = None, 0

    def start(self):
        self.process = Process(self.world.kernel, self.name)
        self.world.kernel.note(self.name, "starts")
        self.process.spawn(self.serve, self.process, Link(self.world.network, self.process))

    def serve(self, process, bus):
        raise NotImplementedError

    def kill(self):
        """It stays dead until each kill has had its `revive`."""
        self._kills += 1
        if self.process.alive:
            coverage.count(self.world, self)
        self.process.crash()
        self.world.kernel.note(self.name, "dies")

    def revive(self):
        self._kills -= 1
        if not self._kills:
            coverage.count(self.world, self, returns=True)
            self.start()


class ConductorNode(Node):
    def start(self):
        self.operations = None
        super().start()

    def serve(self, process, bus):
        world = self.world
        ledger = world.database.ledger_of(process)
        parts = assemble(world.conf, ledger, bus, world.kernel.random, ExitStack())
        self.operations = parts.operations
        for chore in parts.periodic_tasks:
            repeat(process, chore.interval, chore.work)


class SchedulerNode(Node):
    def serve(self, process, bus):
        world = self.world
        ledger = world.database.ledger_of(process)
        placer = Placer(world.conf, ledger, world.rules, world.kernel.random, self._timer())
        for part in (placer.fleet_cache, placer.leases, placer.leases.fleet_cache):
            part._lock = TaskLock()

        def answer(calls):
            try:
                answers = placer.place([server_ids for server_ids, _ in calls])
            except HostlerError as error:
                for _, future in calls:
                    future.set_exception(error)
            else:
                for (_, future), settled in zip(calls, answers, strict=True):
                    future.set_result(settled)

        def place(server_ids):
            calls.put((server_ids, future := Future()))
            return future.result()

        calls = Batcher("placer", answer, MOST_SERVERS)
        plan_service = placer.plan_service()
        plan_service._proposing, plan_service._measuring = TaskLock(), TaskLock()
        scheduler_rpc.listen(
            bus,
            *(
                place,
                placer.dry_run,
                placer.check_rebuild,
                placer.leases.serve,
                placer.leases.inquire,
            ),
            *(plan_service.propose, plan_service.headroom),
        )

    def _timer(self):
        """It moves when it is read, so that batches and advice do run out of time."""
        kernel, spent = self.world.kernel, 0.0

        def read():
            nonlocal spent
            spent += kernel.random.choice((0.001, 0.001, 0.3))
            return kernel.now + spent

        return read


def _not_simulated(*_):
    raise NotImplementedError("no action reads a guest")


class AgentNode(Node):
    def __init__(self, world, name, hypervisors):
        super().__init__(world, name)
        self.hypervisors, self._journal = hypervisors, Journal()

    def serve(self, process, bus):
        conf, runner = self.world.conf, TaskRunner(process)
        settings = replace(settings_of(conf, f"{self.name}-identity"), name=self.name)
        conductor = ConductorClient(bus, conf.rpc_response_timeout)
        context = Context(settings, runner, conductor, self._journal)
        agent = Agent(context, self.hypervisors)
        runner.run(agent.ask_for_names())
        agent_rpc.listen(bus, self.name, agent.perform, _not_simulated, _not_simulated)
        agent.start()
        runner.run(agent.until_refused())
        raise Violation("agents keep their names", f"{self.name}: {context.refusal}")
