"""The three services, each of which can die and start again."""

from functools import partial

from conductor.images.store import SWEEP_SECONDS
from tests.simulation.moves import coverage
from tests.simulation.snapshots import store
from tests.support.virtual import services
from tests.support.virtual.kernel import Process
from tests.support.virtual.network import Link
from tests.support.virtual.threads import repeat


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
        self.operations = self.ledger = None
        super().start()

    def serve(self, process, bus):
        world = self.world
        self.ledger = ledger = world.database.ledger_of(process)
        random = world.kernel.random
        self.operations, periodic_tasks = services.start_conductor(world.conf, ledger, bus, random)
        services.keep_running(periodic_tasks)
        repeat(process, SWEEP_SECONDS, self.operations.image_store.sweep)


class SchedulerNode(Node):
    def serve(self, process, bus):
        world = self.world
        ledger = world.database.ledger_of(process)
        random = world.kernel.random
        services.start_scheduler(world.conf, ledger, bus, random, world.rules, self._timer())

    def _timer(self):
        """It moves when it is read, so that batches and advice do run out of time."""
        kernel, spent = self.world.kernel, 0.0

        def read():
            nonlocal spent
            spent += kernel.random.choice((0.001, 0.001, 0.3))
            return kernel.now + spent

        return read


class AgentNode(Node):
    def __init__(self, world, name, hypervisors):
        super().__init__(world, name)
        self.hypervisors, self._journal = hypervisors, services.Journal()

    def serve(self, process, bus):
        services.run_agent(
            self.world.conf,
            self.name,
            bus,
            self.hypervisors,
            self._journal,
            partial(store.reach, self.world),
        )
