"""One seed's cloud, and the means by which actions, faults and checks reach it."""

from collections import Counter

from hostler.model.callers import Caller
from hostler.model.errors import HostlerError, Unavailable
from tests.simulation import checks, setting
from tests.simulation.database import Database, open_ledger
from tests.simulation.hypervisor import Hypervisor
from tests.simulation.kernel import Process, Violation, Wakeup
from tests.simulation.network import Network
from tests.simulation.nodes import AgentNode, ConductorNode, SchedulerNode


class World:
    def __init__(self, kernel, has_leases):
        self.kernel, self.random = kernel, kernel.random
        self._invariants = checks.ALWAYS | (checks.ALWAYS_OF_LEASES if has_leases else {})
        self.seen = Counter()  # what the run has exercised
        weights = [weight for weight, _ in setting.VARIANTS.values()]
        [self.variant] = self.random.choices(list(setting.VARIANTS), weights)
        self.conf, self.rules = setting.setting_of(self.variant)
        self.network = Network(kernel, self.seen)
        self.database = Database(kernel, setting.storage(), self.check)
        self.outside = Process(kernel, "outside")  # users and operators, who never crash
        self.ledger = None  # theirs: it takes no steps, and never fails
        self.created, self.deleted = [], []  # the servers of the requests that were accepted
        self.cancelled = []  # likewise, leases
        self.leases, self.lease_rows = {}, []  # as the last check saw them

        self.hypervisors, self.agents = {}, []
        for name, hosts in setting.FLEET.items():
            served = {h: Hypervisor(kernel, h, has, self.check) for h, has in hosts.items()}
            self.hypervisors |= served
            self.agents.append(AgentNode(self, name, served))
        self.conductors = [ConductorNode(self, f"conductor-{n + 1}") for n in self._one_or_two()]
        self.schedulers = [SchedulerNode(self, f"scheduler-{n + 1}") for n in self._one_or_two()]
        self.nodes = [*self.conductors, *self.schedulers, *self.agents]
        self._requests = 0

    def start(self):
        self.outside.spawn(self._open_ledger)
        for node in self.nodes:
            node.start()

    def check(self):
        for name, invariant in self._invariants.items():
            for message in invariant(self):
                raise Violation(name, message)

    def rows(self, query, *parameters):
        return self.database.storage.raw.execute(query, parameters).fetchall()

    def sleep(self, least, most):
        self.outside.sleep(self.random.uniform(least, most))

    def caller(self, project="project"):
        self._requests += 1
        return Caller("user", project, frozenset({"member"}), f"req-{self._requests}")

    def request(self, label, handle):
        """Have a conductor call `handle` with its workflows, as its API would.

        Returns the result, or the error that a client would see.
        """
        serving = [node for node in self.conductors if node.process.alive and node.workflows]
        if not serving:
            return Unavailable("No conductor is running.")
        node = self.random.choice(serving)
        process, workflows, answers, ended = node.process, node.workflows, [], Wakeup()

        def serve():
            try:
                answers.append(handle(workflows))
            except HostlerError as error:
                answers.append(error)
            ended.fire()

        self.kernel.note(node.name, "is asked to", label)
        process.spawn(serve)
        while process.alive and not answers:
            ended.wait(1.0)
        answer = answers[0] if answers else Unavailable("The conductor has died.")
        failed = isinstance(answer, HostlerError)
        self.kernel.note(node.name, f"ends {label}:", repr(answer) if failed else "accepted")
        self.seen[f"{label.split()[0]} {'failed' if failed else 'accepted'}"] += 1
        return answer

    def insist(self, label, handle):
        while isinstance(self.request(label, handle), Unavailable):
            self.sleep(1, 3)

    def _one_or_two(self):
        return range(self.random.randint(1, 2))

    def _open_ledger(self):
        self.ledger = open_ledger(self.database.storage, self.kernel.clock)
