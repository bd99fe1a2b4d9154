"""`hostler up`: a whole cloud on this machine."""

import argparse
import contextlib
import logging
import os
import shlex
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from hostler.cli.local.cloud import LocalCloud
from hostler.cli.local.settings import DEFAULT_HOSTS, DEFAULT_PORT, MAX_PROCESSES, UpOptions
from hostler.cli.local.state import add_state_dir_argument
from hostler.cli.local.supervisor import interrupt_on_stop_signals
from hostler.model.errors import HostlerError, Unavailable

_STARTED, _FAILED = "+", "-"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Run again on the same DIR, it resumes; what is not given stays as it was."
    add_state_dir_argument(parser)
    parser.add_argument(
        "--port",
        type=int,
        metavar="P",
        help=f"the HTTP port, on loopback; 0 picks a free one (default: {DEFAULT_PORT})",
    )
    fleet = parser.add_mutually_exclusive_group()
    fleet.add_argument(
        "--hosts",
        type=int,
        metavar="N",
        help=f"simulate N equal hosts, host-1 to host-N (default: {DEFAULT_HOSTS})",
    )
    fleet.add_argument("--fleet", type=Path, metavar="FILE", help="simulate the hosts in this file")
    parser.add_argument(
        "--libvirt",
        action="append",
        metavar="URI",
        help="add this machine's hypervisor, such as qemu:///system, as a real host; a new cloud "
        "then has simulated hosts only if asked. May be repeated; none drops them",
    )
    for kind, where in (("scheduler", ""), ("conductor", ""), ("agent", " in each cell")):
        parser.add_argument(
            f"--{kind}s",
            type=int,
            metavar="K",
            help=f"{kind} processes{where}, at most {MAX_PROCESSES} (default: 1)",
        )
    parser.add_argument(
        "--config-file",
        dest="config_files",
        type=Path,
        action="append",
        default=[],
        metavar="F",
        help="an ini file to lay over the settings of every service; may be repeated",
    )
    parser.add_argument("--detach", action="store_true", help="return once every host is up")


def run(args: argparse.Namespace) -> int:
    flags = {name: getattr(args, name) for name in UpOptions.__struct_fields__}
    cloud = LocalCloud(args.state_dir, UpOptions(**flags))
    if args.detach:
        stop = f"hostler down --state-dir {shlex.quote(str(cloud.state.root))}"
        print(f"{_detach(cloud)}\nTo stop it: {stop}")
    else:
        _supervise(cloud, lambda: print(f"{_summary(cloud)}\nCtrl-C stops it.", flush=True))
    return 0


def _supervise(cloud: LocalCloud, on_ready: Callable[[], None]) -> None:
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    interrupt_on_stop_signals()
    with cloud, contextlib.suppress(KeyboardInterrupt):
        on_ready()
        cloud.wait()


def _summary(cloud: LocalCloud) -> str:
    count = len(cloud.host_names)
    use = f". {shlex.quote(str(cloud.state.root / 'openrc'))}"
    if cloud.conf.api.auth_strategy == "keystone":
        use = "add its endpoints to Keystone's catalog, and log in there"
    return (
        f"Hostler is up at {cloud.url} with {count} host{'' if count == 1 else 's'}.\n"
        f"To use it: {use}"
    )


def _detach(cloud: LocalCloud) -> str:
    """Leave a supervisor in the background, and return its summary once it has started."""
    read_end, write_end = os.pipe()
    sys.stdout.flush()
    child = os.fork()
    if child == 0:
        os.close(read_end)
        _run_in_background(cloud, write_end)
    os.close(write_end)
    interrupt_on_stop_signals()
    try:
        with os.fdopen(read_end, errors="replace") as pipe:
            report = pipe.read()
    except KeyboardInterrupt:
        os.kill(child, signal.SIGTERM)
        os.waitpid(child, 0)
        raise
    if report.startswith(_STARTED):
        return report[1:]
    os.waitpid(child, 0)
    raise Unavailable(report[1:] or "the cloud was stopped before it was up")


def _run_in_background(cloud: LocalCloud, report_fd: int) -> NoReturn:
    reported = False

    def report(text: str) -> None:
        with os.fdopen(report_fd, "w", errors="replace") as pipe:
            pipe.write(text)

    def on_ready() -> None:
        nonlocal reported
        os.chdir("/")
        # Whoever reads our caller's output waits until no process holds it open.
        with Path(os.devnull).open("r+b") as nowhere:
            for standard_fd in (0, 1, 2):
                os.dup2(nowhere.fileno(), standard_fd)
        reported = True
        report(_STARTED + _summary(cloud))

    try:
        os.setsid()
        _supervise(cloud, on_ready)
    except HostlerError as error:
        if not reported:
            report(_FAILED + str(error))
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)  # never return into the parent's code
