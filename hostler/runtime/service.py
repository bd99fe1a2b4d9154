"""The life of a service process: configure, start, reload on SIGHUP, stop."""

import contextlib
import gc
import logging
import resource
import select
import signal
import socket
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from oslo_config.cfg import ConfigOpts
from prometheus_client.core import Metric

from hostler.conf import load
from hostler.conf.options import RELOADABLE
from hostler.model.errors import HostlerError
from hostler.runtime import health, logs
from hostler.runtime.monitor import Monitor
from hostler.runtime.systemd import Watchdog, notify
from hostler.runtime.text import one_line, print_error

LOG = logging.getLogger(__name__)

_Key = tuple[str, str]

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
COLLECT_SECONDS = 60.0


def reload(conf: ConfigOpts, read: Callable[[], ConfigOpts], apply: Callable[[], None]) -> str:
    """Change `conf` and have `apply` act on it, or change nothing. Returns what was logged."""
    logs.reopen_files()
    old, old_levels = _flat(conf), logs.parse_levels(conf)
    applied: list[_Key] = []
    try:
        fresh = read()
        new = _flat(fresh)
        changed = sorted(key for key in old | new if old.get(key) != new.get(key))
        applied = [key for key in changed if key in RELOADABLE]
        _set(conf, applied, new)
        levels = logs.parse_levels(conf)
        apply()
    except Exception as error:
        _set(conf, applied, old)
        report = f"Not reloaded, and the old settings stay: {error}"
        LOG.error("%s", report, exc_info=not isinstance(error, HostlerError))
        return report
    logs.set_levels(levels, old_levels)
    report = f"Reloaded {_names(applied)}." if applied else "Reloaded, with no change to apply."
    if waiting := [key for key in changed if key not in RELOADABLE]:
        report += f" These changes need a restart: {_names(waiting)}."
    LOG.log(logging.WARNING if waiting else logging.INFO, "%s", report)
    return report


def _flat(conf: ConfigOpts) -> dict[_Key, Any]:
    values: dict[_Key, Any] = {}
    for name, value in conf.items():
        if isinstance(value, ConfigOpts.GroupAttr):
            values[name, ""] = True  # a network's section says something even when it is empty
            values |= {(name, key): each for key, each in value.items()}
        else:
            values["DEFAULT", name] = value
    return values


def _set(conf: ConfigOpts, keys: Iterable[_Key], values: Mapping[_Key, Any]) -> None:
    for section, key in keys:
        conf.set_override(key, values[section, key], None if section == "DEFAULT" else section)


def _names(keys: list[_Key]) -> str:
    """Never the values, which may be secrets."""
    whole = {section for section, key in keys if not key}  # that came or went
    named = ((section, key) for section, key in keys if not key or section not in whole)
    return ", ".join(f"[{section}] {key}".strip() for section, key in named)


def collect_garbage() -> None:
    """Under a light load the threshold takes many minutes, and memory creeps up meanwhile."""
    if gc.get_freeze_count():  # until then it would go through every module
        gc.collect()


class Service(ABC):
    @abstractmethod
    def start(self) -> None:
        """Return once the service is at work, or raise a HostlerError that says why it cannot."""

    @abstractmethod
    def stop(self) -> None:
        """Take no more work, and finish what is in hand."""

    def reload(self) -> None:  # noqa: B027
        """Act on the reloadable options, which may have changed. If it raises, it did nothing."""

    def gauges(self) -> Iterable[Metric]:
        """Metrics that are worked out when they are asked for."""
        return ()


def run_service(name: str, build: Callable[[ConfigOpts], Service]) -> int:
    """Run `scheduler`, `conductor` or `compute-agent`, and return the exit status."""
    # Until the service is up there is nothing to finish, so a signal ends it at once.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signals = _Signals()
    signals.catch(signal.SIGHUP)  # one that comes early is acted on once the service is up
    watchdog = Watchdog()
    read_conf = partial(load, name, sys.argv[1:])
    health.report_failure(run_service, "starting")
    service = None
    try:
        conf = read_conf()
        logs.setup(conf)
        _warn_of_unguarded_groups(conf)
        _allow_many_open_files()
        monitor = Monitor(name, conf)
        service = build(conf)
        service.start()
    except HostlerError as error:
        _report_error(name, error)
        if service is not None:
            # Threads of a half-started service would keep the process alive.
            with contextlib.suppress(Exception):
                service.stop()
        return 1

    gc.freeze()
    health.clear_failure(run_service)
    monitor.gauges = service.gauges
    monitor.announce()
    LOG.info("The %s on %s is ready", name, conf.host)
    _serve_until_stopped(signals, watchdog, partial(reload, conf, read_conf, service.reload))
    LOG.info("Stopping")
    health.report_failure(run_service, "stopping")
    monitor.gauges = tuple
    try:
        service.stop()
    except HostlerError as error:
        _report_error(name, error)
        return 1
    finally:
        monitor.stop()
    return 0


def _report_error(name: str, error: HostlerError) -> None:
    print_error(f"hostler-{name.replace('_', '-')}", error)
    notify(f"STATUS={one_line(str(error))}\nERRNO=1")


def _warn_of_unguarded_groups(conf: ConfigOpts) -> None:
    workarounds = conf.workarounds
    if workarounds.disable_group_policy_check_upcall and workarounds.disable_group_policy_claims:
        LOG.warning(
            "[workarounds] disable_group_policy_check_upcall and disable_group_policy_claims are "
            "both true: servers created together can break their group's policy."
        )


def _allow_many_open_files() -> None:
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


class _Signals:
    """A handler may interrupt any green thread, even the hub, so signals come through a socket."""

    def __init__(self) -> None:
        self._woken, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)

    def __del__(self) -> None:
        """Or a signal that came as the sockets closed would print a traceback."""
        signal.set_wakeup_fd(-1)

    def catch(self, *numbers: signal.Signals) -> None:
        for number in numbers:
            signal.signal(number, lambda *_: None)

    def wait(self, seconds: float | None) -> bytes:
        """The numbers of those that have come."""
        return self._woken.recv(64) if select.select([self._woken], [], [], seconds)[0] else b""


def _serve_until_stopped(
    signals: _Signals, watchdog: Watchdog, on_hangup: Callable[[], str]
) -> None:
    signals.catch(*STOP_SIGNALS)
    notify("READY=1")
    watchdog.loop_turned()
    while set(arrived := signals.wait(watchdog.interval)).isdisjoint(STOP_SIGNALS):
        if signal.SIGHUP in arrived:
            notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
            notify(f"READY=1\nSTATUS={one_line(on_hangup())}")
        watchdog.loop_turned()
    watchdog.loop_ended()
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)  # a second signal does not wait
    notify("STOPPING=1")
