"""The real agent, journal and simulated driver, on one thread and a virtual clock."""

import random
from functools import partial

from compute_agent.drivers.simulated import SimulatedDriver
from compute_agent.hosts.agent import Agent
from compute_agent.hosts.context import Context, Settings
from compute_agent.tasks.journal import Journal
from compute_agent.tasks.steps import Signal, Sleep
from hostler.conf.fleet import SimulatedHost
from hostler.model.errors import Unavailable
from hostler.model.guest_specs import GuestSpec
from hostler.model.guests import (
    HeartbeatReply,
    Operation,
    OwnershipReply,
    RegistrationReply,
    ServerCommand,
)
from tests.support import values
from tests.support.hypervisor import Hypervisor

HOST = "host-1"
INTERVAL = 10.0
SPEC = GuestSpec(name="web", project_id="p", image_id="i", vcpus=1, memory_mb=64, root_gb=1)


def command(operation, generation=1, server_id="a", host=HOST, **fields):
    return ServerCommand(
        host=host,
        server_id=server_id,
        generation=generation,
        operation=Operation(operation),
        request_id=f"req-{generation}",
        **({"guest": SPEC} if operation == "build" else {}) | fields,
    )


class FakeConductor:
    def __init__(self):
        self.calls, self.results, self.registrations, self.reports = [], [], [], []
        self.silent, self.summaries, self.differing = set(), [], {}
        self.progress = []
        self.registration_reply, self.heartbeat_reply, self.check = (
            RegistrationReply(),
            HeartbeatReply(),
            None,
        )

    def _hear(self, method):
        self.calls.append(method)
        if method in self.silent:
            raise Unavailable(f"no answer to {method} from /secret/broker")

    def register(self, registration):
        self._hear("register")
        self.registrations.append(registration)
        return self.registration_reply

    def acquire_hosts(self, request):
        self._hear("acquire_hosts")
        return OwnershipReply()

    def heartbeat(self, agent, identity, latest):
        self.latest = latest
        self._hear("heartbeat")
        heartbeat_reply, self.heartbeat_reply = self.heartbeat_reply, HeartbeatReply()
        return heartbeat_reply

    def report_result(self, result):
        self._hear("report_result")
        self.results.append(result)

    def report_progress(self, reports):
        self.progress += reports

    def report_power(self, host, report):
        self.reports.append(report)
        self._hear("report_power")

    def resync(self, summaries):
        self.summaries += summaries
        differing, self.differing = self.differing, {}
        return differing

    def check_group(self, host, server_id, generation):
        self._hear("check_group")
        return self.check

    def ping(self):
        pass


class Stepper:
    """Takes one step of one task at a time. Functions named in `stalled` do not return."""

    def __init__(self, seed):
        self.stalled, self.done = set(), []
        self._clock, self._random = 0.0, random.Random(seed)
        self._tasks = []  # each with when it is due, and what it does first

    def now(self):
        return self._clock

    def start(self, task):
        self._tasks.append((self._clock, task, None))

    def pending(self):
        return [do.function.__name__ for _, _, do in self._tasks if do]

    def step(self):
        ready = [each for each in self._movable() if each[0] <= self._clock]
        if not ready:
            return False
        self._tasks.remove(chosen := self._random.choice(ready))
        _, task, do = chosen
        try:
            resume = partial(task.send, do and do.function(*do.arguments))
        except Exception as error:
            resume = partial(task.throw, error)
        if do:
            self.done.append(do.function.__name__)
        try:
            step = resume()
        except StopIteration:
            return True
        if isinstance(step, Signal):
            step.wakers.append(partial(self.start, task))
        elif isinstance(step, Sleep):
            self._tasks.append((self._clock + step.seconds, task, None))
        else:
            self._tasks.append((self._clock, task, step))
        return True

    def run(self, seconds=0):
        end = self._clock + seconds
        while True:
            while self.step():
                pass
            if self._clock == end:
                return
            self._clock = min([end, *(due for due, _, _ in self._movable())])

    def _movable(self):
        return [t for t in self._tasks if not (t[2] and t[2].function.__name__ in self.stalled)]


class ComputeNode:
    def __init__(self, folder, seed=0, host=HOST):
        folder.mkdir(exist_ok=True)
        self.folder, self.seed, self.host, self.journal = folder, seed, host, None
        self.conductor = FakeConductor()
        self.hypervisor = Hypervisor(folder, host)

    def boot(self, lose_journal=False, **settings):
        """Start an agent. One that was running has crashed where it stood."""
        self.close()
        host = self.host
        path = self.folder / ("journal" if host == HOST else f"{host}.journal")
        if lose_journal:
            path.unlink()
        self.journal = Journal(path, [host], lambda: 0)
        self.runner = Stepper(self.seed)
        self.driver = SimulatedDriver(str(self.folder), SimulatedHost(host, values.inventory(), 0))
        defaults = {
            "name": "agent",
            "identity": "first",
            "report_interval": INTERVAL,
            "max_concurrent_builds": 2,
            "check_groups": True,
            "group_check_timeout": 30,
        }
        context = Context(
            Settings(**defaults | settings), self.runner, self.conductor, self.journal, None
        )
        self.agent = Agent(context, {host: self.driver})
        self.agent.start()
        self.runner.run()
        return self

    def send(self, *commands):
        """Returns the results that follow with no time passing."""
        for each in commands:
            self.agent.perform(each)
        return self.wait(0)

    def wait(self, seconds):
        before = len(self.conductor.results)
        self.runner.run(seconds)
        return self.conductor.results[before:]

    def close(self):
        if self.journal:
            self.journal.close()
            self.journal = None


def brief(results):
    return [(each.server_id, each.generation, each.status, each.power) for each in results]


def raising(error):
    def fail(*_):
        raise error

    return fail
