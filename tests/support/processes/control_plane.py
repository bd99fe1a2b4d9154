"""A cloud of real processes, which many tests share."""

import secrets
import signal
import threading
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from typing import NamedTuple

from hostler.auth.bootstrap import ensure_account
from hostler.cli.client import Client
from hostler.cli.local.cloud import LocalCloud
from hostler.cli.local.settings import Account, UpOptions
from hostler.ledger.ledger import Ledger
from tests.support import services, sizes
from tests.support.processes import freezing
from tests.support.waiting import at_once

# Each gives the URLs of a private database and a private broker. None: the cloud's own SQLite.
BACKENDS = {
    "sqlite-redis": (nullcontext, services.redis_url),
    "postgresql-rabbitmq": (services.postgresql_database, services.rabbitmq_url),
    "mariadb-redis": (services.mariadb_database, services.redis_url),
}


class Setup(NamedTuple):
    """Tests with equal setups share a control plane."""

    backend: str
    options: tuple[tuple[str, str, object], ...] = ()  # section, option, value
    schedulers: int = 3
    conductors: int = 2
    agents: int = 2


class ControlPlane:
    def __init__(self, folder, setup, fleet, urls=None):
        """`fleet` has the options of each section of a fleet file.

        `urls` names a database and a broker to use in place of the backend's.
        """
        self.setup = setup
        self._flavors, self._flavors_lock = {}, threading.Lock()
        self._halted = []
        with ExitStack() as held:
            database, broker = urls or (
                held.enter_context(open_()) for open_ in BACKENDS[setup.backend]
            )
            # Agents look at their hypervisors this often, and tests wait for them to.
            options = {"DEFAULT": {"transport_url": broker, "report_interval": 1}}
            if database:
                options["database"] = {"connection": database}
            for section, option, value in setup.options:
                options.setdefault(section, {})[option] = value
            request = UpOptions(
                port=0,
                fleet=sizes.write_fleet(folder, fleet),
                config_files=(sizes.write_ini(folder / "overlay.conf", options),),
                schedulers=setup.schedulers,
                conductors=setup.conductors,
                agents=setup.agents,
            )
            self.local = LocalCloud(folder / "cloud", request)
            self.hypervisor_path = self.local.state.hypervisors
            self.local.start()
            held.callback(lambda: self.local.stop())
            self._held = held
            self.ledger = held.enter_context(closing(Ledger(self.local.conf.database.connection)))
            self.admin = self._log_in(self.local.admin)
            self.member = self._log_in(self.local.demo)
            self._held = held.pop_all()

    def close(self):
        """Nothing of it is kept, and stopping each kind of service in order takes a second."""
        with self._held:
            for name in reversed(self.pids("")):
                self.local.supervisor.halt(name)

    def flavor(self, size):
        """The ID of a flavor of this size, with 1 GiB of disk."""
        with self._flavors_lock:
            if size not in self._flavors:
                vcpus, ram = sizes.parse(size)
                flavor = {"name": size.replace("/", "-"), "vcpus": vcpus, "ram": ram, "disk": 1}
                created = self.admin.compute("POST", "/flavors", {"flavor": flavor})
                self._flavors[size] = created["flavor"]["id"]
            return self._flavors[size]

    def new_account(self, role):
        """A client for a new user of a new project."""
        name = f"user-{secrets.token_hex(4)}"
        account = Account(name, secrets.token_hex(16), name, role)
        ensure_account(self.ledger, *account)
        return self._log_in(account)

    def pids(self, prefix):
        """By name, such as `scheduler-2`."""
        pids = self.local.supervisor.pids()
        return {name: pid for name, pid in pids.items() if name.startswith(prefix)}

    def log(self, prefix):
        paths = sorted(self.local.state.log.glob(f"{prefix}*.log"))
        return "".join(path.read_text() for path in paths)

    def halt(self, name, number=signal.SIGKILL):
        """It stays dead until `revive`, or until the test ends."""
        self.local.supervisor.halt(name, number)
        self._halted.append(name)

    def revive(self):
        halted, self._halted = self._halted, []
        at_once(self.local.supervisor.revive, halted)

    @contextmanager
    def paused(self, prefix):
        pids = self.pids(prefix)
        with self._unwatched(pids):
            freezing.freeze(self.ledger, pids.values())
            try:
                yield
            finally:
                freezing.thaw(pids.values())

    @contextmanager
    def _unwatched(self, names):
        """On a slow machine a pause can outlast the watchdog, which would end it with a kill."""
        children = self.local.supervisor._children
        programs = {name: children[name].program for name in names}
        for name, program in programs.items():
            children[name].program = replace(program, watchdog=None)
        try:
            yield
        finally:
            for name, program in programs.items():
                children[name].program = program

    @contextmanager
    def stopped(self):
        """Stop every process, and resume the cloud after the block."""
        self.local.stop()
        yield
        self.local = LocalCloud(self.local.state.root, UpOptions())
        self.local.start()

    def _log_in(self, account):
        return self._held.enter_context(Client(**account.auth(self.local.url)))
