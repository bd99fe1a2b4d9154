"""A whole cloud in one thread: the real API, conductor, scheduler and agents, on a virtual clock.

    def test_something(make_cloud):
        cloud = make_cloud(hosts={"a": "8c/16G"}, scheduler={"max_attempts": 2})
        with cloud.network.dropping("perform"):
            server_id = cloud.member.create("1c/1G")
            cloud.settle()
        cloud.advance(60)
        assert cloud.server(server_id).host == cloud.host("a")

The services work only while the test waits: in `settle`, `advance` and `waiting.until`, and during
a request that awaits one of them. Work takes no time, so the clock moves only when all are idle.
"""

import copy
import logging
import time
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from random import Random
from unittest import mock

from compute_agent.drivers import simulated
from hostler import conf
from hostler.auth.keys import ensure_keys
from hostler.cli import plans
from hostler.cli.local import seed
from hostler.ledger.networking import declared
from hostler.model.hosts import DEFAULT_CELL
from hostler.runtime import health
from scheduler.placement.scoring import load_rules
from tests.support import api, sizes, waiting
from tests.support.cloud_view import CloudView
from tests.support.virtual import services, threads
from tests.support.virtual.kernel import Kernel, Process, current_process
from tests.support.virtual.network import Link, Network

ZONE = "zone"
_LOGGERS = ("conductor", "scheduler", "compute_agent", "hostler")


class Cloud(CloudView):
    """`hosts` are sizes or shapes by label, and `options` are ini options by section.

    A cloud with hosts starts with what `hostler up` seeds. One with none has no agent, runs no
    periodic task, and has a scheduler only if asked. Unless told otherwise it is also *manual*, so
    that a test can take each step by hand: its conductor stores what it is asked to and sends
    nothing, and no wait takes time. The servers whose tasks it would have begun gather in `driven`,
    and other commands in `sent`.
    """

    def __init__(
        self,
        ledger,
        folder,
        hosts=None,
        *,
        manual=None,
        now=None,
        conductors=1,
        schedulers=None,
        agents=1,
        timer=lambda: 0.0,
        **options,
    ):
        folder.mkdir(exist_ok=True)
        self.ledger, self.folder = ledger, folder
        self.kernel = Kernel(0, now=time.time() // 1 if now is None else now, jitter=False)
        self.kernel.manual = not hosts if manual is None else manual
        self.network = Network(self.kernel)
        # The scheduler's. It stands still, so that no decision depends on this machine's speed.
        self.timer = timer
        # So that what is made later sorts later. A test that names its time gets it exactly.
        self.request_seconds = 0.001 if now is None else 0
        self.driven, self.sent = [], []
        ledger.clock = self.kernel.clock
        with ExitStack() as held:
            held.enter_context(threads.as_tasks())
            held.callback(self.kernel.close)
            self._client = Process(self.kernel, "conductor-1")  # its tasks run the API
            super().__init__(_ControlPlane(self, held), ZONE)
            self._options = _with_paths(options, folder)
            if hosts:
                self._prepare_for(hosts, held)
            self.conf = conf.defaults(**self._options)
            schedulers = bool(hosts) if schedulers is None else schedulers
            self.plane.start(conductors, schedulers, agents if hosts else 0)
            self.settle()
            self._held = held.pop_all()

    def close(self):
        self._held.close()

    def _prepare_for(self, hosts, held):
        fleet = sizes.write_fleet(self.folder, sizes.fleet_sections(ZONE, hosts))
        usual = {
            "DEFAULT": {"report_interval": 1},
            "network.default": {},
            "simulated": {"fleet": str(fleet), "hypervisor_path": str(self.plane.hypervisor_path)},
        }
        self._options = _merged(usual, self._options)
        self.ledger.write(seed._seed_catalog)
        for module in (simulated, simulated.controls):
            held.enter_context(mock.patch.object(module, "time", threads.VirtualTime()))
        held.enter_context(mock.patch.dict(health._failures))
        held.enter_context(self.plane.logging())
        waiting.virtual_clouds.append(self)
        held.callback(waiting.virtual_clouds.remove, self)

    def conf_with(self, **options):
        """The cloud's options, with these laid over them."""
        return conf.defaults(**_merged(self._options, options))

    # Time

    @property
    def now(self):
        """Setting it makes the clock jump, and runs nothing."""
        return self.kernel.now

    @now.setter
    def now(self, moment):
        self.kernel.now = moment

    def settle(self):
        """Deliver every message, and let the services do all that is due."""
        self.kernel.run(0)

    def advance(self, seconds):
        self.kernel.run(seconds)

    def until(self, condition, what, timeout=waiting.PATIENCE):
        """As `waiting.until`, which calls it."""
        deadline, pause = self.now + timeout, 0.0
        while True:
            self._sleep(pause)
            if result := condition():
                return result
            described = what() if self.now > deadline and callable(what) else what
            assert self.now <= deadline, f"waited {timeout:g} s for {described}"
            pause = min(2 * pause + 0.05, 1.0)

    def at_once(self, action, items):
        """As `waiting.at_once`, which calls it. No service works before all have begun."""
        items, results = list(items), {}
        for number, item in enumerate(items):
            self._client.spawn(lambda n=number, item=item: results.update({n: action(item)}))
        self.kernel.run_until(lambda: len(results) == len(items))
        return [results[number] for number in range(len(items))]

    def call(self, function, *arguments):
        """Run a function of the product's that may wait for a service or a timeout."""
        return self._client.call(function, *arguments)

    def command(self, *arguments, account="hostler"):
        with mock.patch.object(plans, "time", mock.Mock(monotonic=self.kernel.clock)) as clock:
            clock.sleep = self._sleep
            return super().command(*arguments, account=account)

    def _sleep(self, seconds):
        if process := current_process():
            process.sleep(seconds)
        else:
            self.advance(seconds)

    # The services

    @cached_property
    def api(self):
        """Plain HTTP clients, for tests of the API itself."""
        return api.Api(self)

    @property
    def endpoint(self):
        """What agents call."""
        return self.endpoint_in(DEFAULT_CELL)

    def endpoint_in(self, cell):
        return services.agent_endpoint(self.operations, cell)

    @property
    def dispatcher(self):
        return self.operations.dispatcher

    @cached_property
    def app(self):
        """The first conductor's WSGI application."""
        ensure_keys(self.conf.identity.key_repository)
        self.plane.app()  # so that wrong options are refused at once
        return self._serve

    def _serve(self, environ, start_response):
        self.now += self.request_seconds
        return self.call(self.plane.app(), environ, start_response)

    def restart(self, prefix):
        """Kill the services whose names begin so, and start them again."""
        for name in self.plane.names(prefix):
            self.plane.halt(name)
        self.plane.revive()

    def run_periodic(self, prefix):
        """Run the conductor's periodic task whose name begins so, once."""
        (task,) = (task for task in self.plane.periodic_tasks if task.name.startswith(prefix))
        self.call(task.work)

    def stand_in_for_agent(self, name, perform):
        """`perform` is given each command that is sent to that agent."""
        services.listen_as_agent(Link(self.network, Process(self.kernel, name)), name, perform)

    def read(self, query, *arguments):
        with self.ledger.read() as db:
            return query(db, *arguments)


class _Counting(Random):
    """Ids settle the order of arrival within an instant, and here many requests share one."""

    _drawn = 0

    def getrandbits(self, count):
        self._drawn += 1
        return self._drawn % (1 << count)


class _ControlPlane:
    """The virtual processes, with the names and the methods that `ControlPlane` has."""

    def __init__(self, cloud, held):
        self._cloud, self.ledger = cloud, cloud.ledger
        self.hypervisor_path = cloud.folder / "hypervisors"
        self._starters, self._processes, self._halted = {}, {}, []
        self._random = _Counting(1)
        self._lines, self._flavors, self._app = [], {}, None
        self.ledger.write_batched = partial(services.write_at_once, self.ledger)
        held.callback(delattr, self.ledger, "write_batched")

    def start(self, conductors, schedulers, agents):
        for number in range(1, conductors + 1):
            self._starters[f"conductor-{number}"] = partial(self._start_conductor, number)
        for number in range(1, schedulers + 1):
            self._starters[f"scheduler-{number}"] = self._start_scheduler
        for number in range(1, agents + 1):
            drivers = self._drivers
            if own := dict(list(drivers.items())[number - 1 :: agents]):
                start = partial(self._start_agent, f"agent-{number}", own, services.Journal())
                self._starters[f"compute-agent-{number}"] = start
        for name in self._starters:
            self._start(name)

    def _start(self, name):
        process = self._processes[name] = Process(self._cloud.kernel, name)
        process.call(self._starters[name], Link(self._cloud.network, process))

    def _start_conductor(self, number, bus):
        cloud, random = self._cloud, self._random
        if number == 1:
            self.ledger.write(lambda tx: declared.store(tx, cloud.conf))
            cloud.operations, tasks = services.start_conductor(cloud.conf, self.ledger, bus, random)
            self.periodic_tasks, self._app = tasks, None
        else:
            options = cloud.conf_with(DEFAULT={"host": f"conductor-{number}"})
            _, tasks = services.start_conductor(options, self._own_ledger(), bus, random)
        if cloud.kernel.manual:
            cloud.dispatcher.drive, cloud.dispatcher.send = cloud.driven.extend, cloud.sent.extend
        elif cloud.conf.simulated.fleet:
            services.keep_running(tasks)

    def _start_scheduler(self, bus):
        cloud = self._cloud
        cloud.placer = services.start_scheduler(
            cloud.conf, self._own_ledger(), bus, Random(1), load_rules(cloud.conf), cloud.timer
        )

    def _start_agent(self, name, drivers, journal, bus):
        current_process().spawn(
            services.run_agent, self._cloud.conf, name, bus, drivers, journal, self._reach
        )

    def _reach(self):
        """Agents' uploads go to the first conductor."""

        def serve(method, url, headers, data):
            path = url[url.index("/image/") :]
            reply = api.Client(self.app()).request(method, path, data, headers=headers)
            return reply.status, reply.json

        process = self._processes["conductor-1"]
        return (process, serve) if process.alive else None

    @cached_property
    def _drivers(self):
        return simulated.SimulatedDriver.hosts(self._cloud.conf)

    def _own_ledger(self):
        """A process hears only of its own commits."""
        ledger = copy.copy(self.ledger)
        ledger.watchers, ledger.write_batched = [], partial(services.write_at_once, ledger)
        return ledger

    def app(self):
        cloud = self._cloud
        self._app = self._app or services.build_api(cloud.conf, self.ledger, cloud.operations)
        return self._app

    # Accounts and flavors

    @cached_property
    def admin(self):
        return api.new_account(self._cloud, "admin", "admin")

    @cached_property
    def member(self):
        return api.new_account(self._cloud, "demo", "member")

    def new_account(self, role):
        name = f"user-{self._cloud.kernel.random.getrandbits(32):08x}"
        return api.new_account(self._cloud, name, role)

    def flavor(self, size):
        """The ID of a flavor of this size, with 1 GiB of disk."""
        if size not in self._flavors:
            vcpus, ram = sizes.parse(size)
            flavor = {"name": size.replace("/", "-"), "vcpus": vcpus, "ram": ram, "disk": 1}
            created = self.admin.compute("POST", "/flavors", {"flavor": flavor})
            self._flavors[size] = created["flavor"]["id"]
        return self._flavors[size]

    # Processes

    def names(self, prefix):
        return [name for name in self._processes if name.startswith(prefix)]

    def halt(self, name):
        """It stays dead until `revive`."""
        self._processes[name].crash()
        self._halted.append(name)

    def revive(self):
        halted, self._halted = self._halted, []
        for name in halted:
            self._start(name)
        self._cloud.settle()

    @contextmanager
    def paused(self, prefix):
        processes = [self._processes[name] for name in self.names(prefix)]
        for process in processes:
            process.pause()
        try:
            yield
        finally:
            for process in processes:
                process.unpause()

    def log(self, prefix):
        return "".join(f"{line}\n" for name, line in self._lines if name.startswith(prefix))

    @contextmanager
    def logging(self):
        handler = logging.Handler()
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s %(message)s"))
        handler.emit = lambda record: self._lines.append(
            (getattr(current_process(), "name", "test"), handler.format(record))
        )
        with ExitStack() as held:
            for logger in map(logging.getLogger, _LOGGERS):
                held.callback(logger.setLevel, logger.level)
                held.callback(logger.removeHandler, handler)
                logger.setLevel(logging.INFO)
                logger.addHandler(handler)
            yield


def _with_paths(options, folder):
    paths = {
        "DEFAULT": {"host": "conductor-1"},
        "images": {"store_path": str(folder / "images")},
        "identity": {"key_repository": str(folder / "keys")},
    }
    return _merged(paths, options)


def _merged(lower, upper):
    return {name: lower.get(name, {}) | upper.get(name, {}) for name in lower | upper}
