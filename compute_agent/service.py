"""The agent as a process: its lock, journal, drivers, threads and queue."""

import fcntl
import hmac
import logging
import os
import secrets
import signal
import threading
import time
from collections.abc import Container, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path

from msgspec.structs import replace
from oslo_config.cfg import ConfigOpts

from compute_agent.drivers import Driver
from compute_agent.hosts.agent import Agent
from compute_agent.hosts.context import Context, Settings
from compute_agent.images.upload import Uploader
from compute_agent.servers import queries
from compute_agent.tasks.journal import GroupCommit, Journal
from compute_agent.tasks.steps import Steps
from compute_agent.tasks.threads import ThreadRunner
from hostler.conf.options.conductor import SECONDS_PER_DAY
from hostler.model.errors import ConfigError, Conflict
from hostler.model.tasks import Command
from hostler.rpc import agent as agent_rpc
from hostler.rpc import oslo_bus, sealed_bus
from hostler.rpc.conductor import ConductorClient
from hostler.runtime.files import write_private
from hostler.runtime.health import wait_for_service
from hostler.runtime.service import Service

LOG = logging.getLogger(__name__)

_MACHINE_ID = Path("/etc/machine-id")
DRIVERS = "hostler.compute_drivers"


class AgentService(Service):
    def __init__(self, conf: ConfigOpts) -> None:
        self._conf = conf
        self._running = ExitStack()
        self._context: Context | None = None
        self._ready = False

    def start(self) -> None:
        """Returns once every host is registered, however long conductors take to come up."""
        conf, on_stop = self._conf, self._running.callback
        # First, because a driver tidies the folder, where another agent may be fetching an image.
        self._lock_state()
        uploader = Uploader(conf.images.ca_file, conf.images.fetch_timeout)
        drivers = load_drivers(conf)
        for driver in drivers.values():
            on_stop(driver.close)
            on_stop(driver.stop_guests_with_host)
        identity, journal = self._open_state(drivers)
        results = GroupCommit(journal)
        on_stop(results.stop)
        sealed = sealed_bus.for_agent(conf)
        bus = sealed(wait_for_service(lambda: oslo_bus.connect(conf, conf.transport_url)))
        on_stop(bus.close)
        runner = ThreadRunner()
        on_stop(runner.stop)
        conductor = ConductorClient(bus, conf.rpc_response_timeout)
        settings = replace(settings_of(conf, identity), first_serial=time.time_ns() // 1000)
        self._context = Context(settings, runner, conductor, results, uploader)
        agent = Agent(self._context, drivers)
        # An agent that listened under another's name would take that one's commands.
        runner.wait_for(agent.acquire_hosts())
        self._raise_if_refused()
        on_stop(_finish, runner, agent, conf.graceful_shutdown_timeout)
        # The queue must exist before a conductor hears of the hosts.
        perform = partial(runner.call, _perform_if_timely, agent, journal)
        read = partial(queries.console_log, drivers)
        examine = partial(queries.examine, drivers, results)
        diagnose = partial(queries.diagnostics, drivers)
        on_stop(agent_rpc.listen(bus, conf.host, perform, read, examine, diagnose).stop)
        runner.call(agent.start)
        settled = threading.Event()
        runner.call(runner.start, _then_set(agent.until_registered(), settled))
        runner.call(runner.start, _then_set(self._stop_if_refused(agent), settled))
        settled.wait()
        self._ready = True
        self._raise_if_refused()
        LOG.info("Hosts registered: %d", len(drivers))

    def stop(self) -> None:
        self._running.close()
        self._raise_if_refused()

    def _stop_if_refused(self, agent: Agent) -> Steps[None]:
        yield from agent.until_refused()
        if self._ready:
            LOG.error("Stopping: %s", self._context and self._context.refusal)
            os.kill(os.getpid(), signal.SIGTERM)

    def _raise_if_refused(self) -> None:
        if self._context and self._context.refusal:
            raise Conflict(self._context.refusal)

    def _lock_state(self) -> None:
        with _state_folder(self._conf) as folder:
            folder.mkdir(parents=True, exist_ok=True)
            path = folder / "compute-agent.lock"
            lock = self._running.enter_context(path.open("a"))
            path.chmod(0o600)  # whoever can open it can lock it
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _open_state(self, hosts: Container[str]) -> tuple[str, Journal]:
        with _state_folder(self._conf) as folder:
            identity = identity_of(folder)
            kept = self._conf.retention.tombstone_days * SECONDS_PER_DAY
            journal = Journal(folder / "compute-agent.journal", hosts, time.time, kept)
        self._running.callback(journal.close)
        return identity, journal


def load_drivers(conf: ConfigOpts) -> Mapping[str, Driver]:
    installed = entry_points(group=DRIVERS)
    if conf.compute_driver not in installed.names:
        raise ConfigError(
            f"[DEFAULT] compute_driver: there is no driver {conf.compute_driver}; "
            f"installed: {', '.join(sorted(installed.names)) or 'none'}"
        )
    driver: type[Driver] = installed[conf.compute_driver].load()
    return driver.hosts(conf)


def settings_of(conf: ConfigOpts, identity: str) -> Settings:
    return Settings(
        name=conf.host,
        identity=identity,
        report_interval=conf.report_interval,
        max_concurrent_builds=conf.compute.max_concurrent_builds,
        max_concurrent_snapshots=conf.compute.max_concurrent_snapshots,
        check_groups=not conf.workarounds.disable_group_policy_check_upcall,
        group_check_timeout=conf.compute.group_check_timeout,
    )


def identity_of(state_path: Path) -> str:
    """A state folder that is copied to another machine gives another. Hold the folder's lock."""
    machine_id = b""
    with suppress(OSError):
        machine_id = _MACHINE_ID.read_bytes().strip()
    # A digest, because a machine's id is meant to stay on the machine.
    return hmac.new(_installation_id(state_path), machine_id, "sha256").hexdigest()[:32]


def _installation_id(state_path: Path) -> bytes:
    path = state_path / "compute-agent.id"
    if path.exists() and (stored := path.read_bytes().strip()):
        path.chmod(0o600)
        return stored
    made = secrets.token_hex(16).encode()
    write_private(path, made + b"\n")
    return made


@contextmanager
def _state_folder(conf: ConfigOpts) -> Iterator[Path]:
    folder = Path(conf.state_path)
    try:
        yield folder
    except BlockingIOError:
        raise ConfigError(
            f"another compute agent is using {folder}; each needs its own [DEFAULT] state_path"
        ) from None
    except OSError as error:
        raise ConfigError(
            f"cannot use {error.filename or folder}: {error.strerror}; check [DEFAULT] state_path"
        ) from None


def _perform_if_timely(agent: Agent, journal: Journal, command: Command) -> None:
    if journal.too_late(command):
        LOG.warning(
            "%s is dropped as too old for [retention] tombstone_days. It comes again if it is "
            "still wanted; if this keeps happening, check this machine's clock.",
            command,
        )
    else:
        agent.perform(command)


def _then_set(task: Steps[None], ended: threading.Event) -> Steps[None]:
    yield from task
    ended.set()


def _finish(runner: ThreadRunner, agent: Agent, seconds: float) -> None:
    if not runner.wait_for(agent.finish(), seconds):
        LOG.warning("Stopping with commands unfinished. Conductors will send them again.")
