"""Pid files that cannot lead to a stranger's process.

Pids are reused. So beside NAME.pid, which is for people and scripts, NAME.id also says when the
process started, and only a process that still matches it is ever signalled.
"""

import contextlib
import os
import signal
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from hostler.model.errors import Unavailable
from hostler.runtime.files import write_private

STOP_TIMEOUT = 15.0
_ENDED = (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)


class Identity(NamedTuple):
    pid: int
    birth: str

    def __str__(self) -> str:
        return f"{self.pid} {self.birth}"

    def is_alive(self) -> bool:
        return identify(self.pid) == self


def identify(pid: int) -> Identity | None:
    """None if the process has ended."""
    try:
        process = psutil.Process(pid)
        # A zombie's other threads hold its sockets and locks until they too have gone.
        if process.status() in _ENDED and process.num_threads() <= 1:
            return None
        # In ticks since the boot, so that setting the clock changes nothing.
        started = round((process.create_time() - psutil.boot_time()) * os.sysconf("SC_CLK_TCK"))
    except (psutil.Error, ValueError):
        return None
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return Identity(pid, f"{boot}/{started}")


def read_if_alive(path: Path) -> Identity | None:
    try:
        pid, birth = path.read_text().split()
        identity = Identity(int(pid), birth)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    return identity if identity.is_alive() else None


def record(run_dir: Path, name: str, pid: int) -> None:
    if identity := identify(pid):
        write_private(run_dir / f"{name}.id", f"{identity}\n", durable=False)
        write_private(run_dir / f"{name}.pid", f"{pid}\n", durable=False)


def forget(run_dir: Path, name: str) -> None:
    for suffix in ("pid", "id"):
        (run_dir / f"{name}.{suffix}").unlink(missing_ok=True)


def stop(processes: Sequence[Identity], first: signal.Signals, timeout: float) -> None:
    """Signal processes, kill those that outstay the timeout, and return when all have gone."""
    for number in (first, signal.SIGKILL):
        for process in filter(Identity.is_alive, processes):
            with contextlib.suppress(ProcessLookupError):
                os.kill(process.pid, number)
                os.kill(process.pid, signal.SIGCONT)
        deadline = time.monotonic() + timeout
        while alive := [process for process in processes if process.is_alive()]:
            if time.monotonic() > deadline:
                break
            time.sleep(0.01)
        else:
            return
    raise Unavailable(f"process {alive[0].pid} will not end, even when killed")


def stop_leftovers(run_dir: Path) -> bool:
    """Stop what a killed supervisor left running. Return whether there was anything."""
    found = False
    # Each needs the later ones in order to stop cleanly.
    for kind in ("compute-agent", "conductor", "scheduler", "broker"):
        names = {path.stem for path in run_dir.glob(f"{kind}-*") if path.suffix in (".id", ".pid")}
        alive = [each for name in names if (each := read_if_alive(run_dir / f"{name}.id"))]
        stop(alive, signal.SIGTERM, STOP_TIMEOUT)
        for name in names:
            forget(run_dir, name)
        found |= bool(alive)
    return found
