"""What the services' lists of checks share, and running such a list."""

import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from oslo_config.cfg import ConfigOpts

from hostler.conf.cells import MAX_CELLS, PREFIX, declared_cells
from hostler.conf.loading import load_files
from hostler.model.errors import ConfigError, HostlerError
from hostler.rpc import oslo_bus, sealed_bus
from hostler.rpc.bus import BrokerUnavailable, Bus, NoReply
from hostler.rpc.conductor import ConductorClient
from hostler.runtime import logs
from hostler.runtime.files import explained
from hostler.runtime.users import become_owner_of, own_name


class Status(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"


class Finding(NamedTuple):
    service: str
    check: str
    status: Status
    message: str
    fix: str | None = None


TIMEOUT_SECONDS = 30.0
_PING_SECONDS = 3.0


class Check(NamedTuple):
    name: str
    run: Callable[[ConfigOpts], str]  # says what it found, or raises
    fix: str
    needs: str | None = None  # an earlier check, whose failure this one would only repeat
    on_error: Status = Status.FAILED


def _reach_broker(conf: ConfigOpts) -> str:
    oslo_bus.probe(conf, conf.transport_url)
    return "It takes messages."


BROKER = Check(
    "broker",
    _reach_broker,
    "Start the broker, open its port to this machine, and check the address, user, password and "
    "virtual host in [DEFAULT] transport_url. If it takes no messages, give it disk or memory, "
    "or name the Redis server that is the master.",
)


def ping_conductors(conf: ConfigOpts, sealed: Callable[[Bus], Bus]) -> None:
    with closing(oslo_bus.connect(conf, conf.transport_url)) as bus:
        ConductorClient(sealed(bus), min(_PING_SECONDS, conf.rpc_response_timeout)).ping()


def _accepted(conf: ConfigOpts) -> str:
    try:
        ping_conductors(conf, sealed_bus.for_controller(conf))
    except (NoReply, BrokerUnavailable):
        return "No conductor answers, so its keys were compared with none."
    return "A conductor accepts its keys, its clock and its release."


CONTROLLER_ACCEPTED = Check(
    "accepted",
    _accepted,
    "Copy the keys of a running conductor, set this machine's clock, or install that release.",
    needs="keys",
)


def reach_cells(conf: ConfigOpts, cells: Iterable[str]) -> None:
    """Raises with what is wrong with each of these cells' brokers."""
    urls = declared_cells(conf)

    def problem(cell: str) -> str | None:
        try:
            oslo_bus.probe(conf, urls[cell])
        except HostlerError as error:
            return str(error).replace("[DEFAULT]", f"[{PREFIX}{cell}]")
        return None

    with ThreadPoolExecutor(MAX_CELLS) as pool:
        if problems := list(filter(None, pool.map(problem, cells))):
            raise ConfigError("; ".join(problems))


def require_writable(folder: Path) -> None:
    with explained(f"{own_name()} cannot write to {folder}"):
        tempfile.TemporaryFile(dir=folder).close()


def findings(service: str, paths: list[Path], checks: Iterable[Check]) -> Iterable[Finding]:
    try:
        become_owner_of(load_files(service, paths).state_path)
        conf = load_files(service, paths)  # as the service will
        logs.parse_levels(conf)
    except HostlerError as error:
        fix = f"Mend the files, and let the user {own_name()} read them."
        yield Finding(service, "configuration", Status.FAILED, str(error), fix)
        return
    read = f"The user {own_name()} read {', '.join(map(str, paths))}."
    yield Finding(service, "configuration", Status.OK, read)
    passed: set[str | None] = {None}
    for check in checks:
        if check.needs in passed:
            finding = _finding(service, check, conf)
            if finding.status is Status.OK:
                passed.add(check.name)
            yield finding


def _finding(service: str, check: Check, conf: ConfigOpts) -> Finding:
    answer = ThreadPoolExecutor(1).submit(check.run, conf)
    try:
        return Finding(service, check.name, Status.OK, answer.result(TIMEOUT_SECONDS))
    except HostlerError as error:
        message = str(error)
    except Exception as error:
        late = f"It gave no answer in {TIMEOUT_SECONDS:g} s."
        message = f"{type(error).__name__}: {error}" if answer.done() else late
    return Finding(service, check.name, check.on_error, message, check.fix)
