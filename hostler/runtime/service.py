"""The life of a service process: configure, start, wait for a signal, stop."""

import contextlib
import gc
import logging
import resource
import select
import signal
import socket
import sys
from collections.abc import Callable
from typing import Protocol

from oslo_config.cfg import ConfigOpts

from hostler.conf import load
from hostler.model.errors import HostlerError
from hostler.runtime import logs
from hostler.runtime.notify import notify, watchdog_interval
from hostler.runtime.text import one_line

LOG = logging.getLogger(__name__)

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
# Requests make many short-lived objects and few cycles, so collecting often is wasted work.
GC_THRESHOLD = (50_000, 20, 20)


class Service(Protocol):
    def start(self) -> None:
        """Return once the service is at work, or raise a HostlerError that says why it cannot."""

    def stop(self) -> None:
        """Take no more work, and finish what is in hand."""


def run_service(name: str, build: Callable[[ConfigOpts], Service]) -> int:
    """Run `scheduler`, `conductor` or `compute-agent`, and return the exit status."""
    # Until the service is up there is nothing to finish, so a signal ends it at once.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    service = None
    try:
        conf = load(name, sys.argv[1:])
        logs.setup(conf)
        _warn_of_unguarded_groups(conf)
        _allow_many_open_files()
        service = build(conf)
        service.start()
    except HostlerError as error:
        message = one_line(str(error))
        print(f"hostler-{name.replace('_', '-')}: {message}", file=sys.stderr, flush=True)
        notify(f"STATUS={message}\nERRNO=1")
        if service is not None:
            # Threads of a half-started service would keep the process alive.
            with contextlib.suppress(Exception):
                service.stop()
        return 1

    gc.freeze()
    gc.set_threshold(*GC_THRESHOLD)
    LOG.info("The %s on %s is ready", name, conf.host)
    _serve_until_signalled()
    LOG.info("Stopping")
    service.stop()
    return 0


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


def _serve_until_signalled() -> None:
    # A handler may interrupt any green thread, even the hub, so it does nothing itself.
    woken, waker = socket.socketpair()
    with woken, waker:
        waker.setblocking(False)
        signal.set_wakeup_fd(waker.fileno())
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: None)
        notify("READY=1")
        interval = watchdog_interval()
        while not (select.select([woken], [], [], interval)[0] and _is_stop(woken.recv(64))):
            notify("WATCHDOG=1")
        signal.set_wakeup_fd(-1)
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_DFL)  # a second signal does not wait


def _is_stop(signal_numbers: bytes) -> bool:
    return any(number in STOP_SIGNALS for number in signal_numbers)
