"""The agent as a process: its lock, journal, drivers, threads and queue."""

import fcntl
import logging
import time
from collections.abc import Container, Mapping
from contextlib import ExitStack
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path

from oslo_config.cfg import ConfigOpts

from compute_agent import consoles
from compute_agent.agent import Agent
from compute_agent.context import Context, Settings
from compute_agent.drivers import Driver
from compute_agent.group_commit import GroupCommit
from compute_agent.journal import Journal
from compute_agent.threads import ThreadRunner
from hostler.model.errors import ConfigError
from hostler.rpc import agent as agent_rpc
from hostler.rpc import oslo_bus
from hostler.rpc.conductor import ConductorClient
from hostler.runtime.service import Service

LOG = logging.getLogger(__name__)

DRIVERS = "hostler.compute_drivers"
STOP_SECONDS = 5.0


class AgentService(Service):
    def __init__(self, conf: ConfigOpts) -> None:
        self._conf = conf
        self._running = ExitStack()

    def start(self) -> None:
        """Returns once every host is registered, however long conductors take to come up."""
        conf, on_stop = self._conf, self._running.callback
        drivers = load_drivers(conf)
        for driver in drivers.values():
            on_stop(driver.close)
        records = GroupCommit(self._open_journal(drivers))
        on_stop(records.stop)
        bus = oslo_bus.connect(conf, conf.transport_url)
        on_stop(bus.close)
        runner = ThreadRunner()
        on_stop(runner.stop)
        conductor = ConductorClient(bus, conf.rpc_response_timeout)
        agent = Agent(Context(_settings(conf), runner, conductor, records), drivers)
        on_stop(_finish, runner, agent)
        # The queue must exist before a conductor hears of the hosts.
        perform, read = partial(runner.call, agent.perform), partial(consoles.read, drivers)
        on_stop(agent_rpc.listen(bus, conf.host, perform, read).stop)
        runner.call(agent.start)
        runner.wait_for(agent.until_registered())
        LOG.info("Hosts registered: %d", len(drivers))

    def stop(self) -> None:
        self._running.close()

    def _open_journal(self, hosts: Container[str]) -> Journal:
        folder = Path(self._conf.state_path)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = self._running.enter_context((folder / "compute-agent.lock").open("a"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            journal = Journal(folder / "compute-agent.journal", hosts, time.time)
        except BlockingIOError:
            raise ConfigError(
                f"another compute agent is using {folder}; each needs its own [DEFAULT] state_path"
            ) from None
        except OSError as error:
            raise ConfigError(
                f"cannot use {error.filename or folder}: {error.strerror}; "
                "check [DEFAULT] state_path"
            ) from None
        self._running.callback(journal.close)
        return journal


def _finish(runner: ThreadRunner, agent: Agent) -> None:
    if not runner.wait_for(agent.finish(), STOP_SECONDS):
        LOG.warning("Stopping with commands unfinished. Conductors will send them again.")


def load_drivers(conf: ConfigOpts) -> Mapping[str, Driver]:
    installed = entry_points(group=DRIVERS)
    if conf.compute_driver not in installed.names:
        raise ConfigError(
            f"[DEFAULT] compute_driver: there is no driver {conf.compute_driver}; "
            f"installed: {', '.join(sorted(installed.names)) or 'none'}"
        )
    driver: type[Driver] = installed[conf.compute_driver].load()
    return driver.hosts(conf)


def _settings(conf: ConfigOpts) -> Settings:
    return Settings(
        name=conf.host,
        report_interval=conf.report_interval,
        max_concurrent_builds=conf.compute.max_concurrent_builds,
        check_groups=not conf.workarounds.disable_group_policy_check_upcall,
        group_check_timeout=conf.compute.group_check_timeout,
    )
