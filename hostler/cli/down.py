"""`hostler down`: stop the cloud that `hostler up` started."""

import argparse
import signal
import time

from hostler.cli.local import pids
from hostler.cli.local.state import StateDir, add_state_dir_argument, explained_os_errors
from hostler.model.errors import Conflict, NotFound

# Longer than the supervisor can take to stop each kind of process in turn.
SUPERVISOR_TIMEOUT = 70.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_state_dir_argument(parser)


def run(args: argparse.Namespace) -> int:
    state = StateDir(args.state_dir)
    with explained_os_errors():
        if not state.lock_file.exists():
            raise NotFound(f"no cloud was ever started in {state.root}; check --state-dir")
        was_running = _take_over(state)
        try:
            was_running |= pids.stop_leftovers(state.run)
        finally:
            state.unlock()
    print(f"The cloud in {state.root} {'has stopped' if was_running else 'is not running'}.")
    return 0


def _take_over(state: StateDir) -> bool:
    """End the supervisor and take its lock. Return whether there was one."""
    deadline = time.monotonic() + SUPERVISOR_TIMEOUT
    was_running = False
    while not state.try_lock():
        if supervisor := state.supervisor():
            was_running = True
            pids.stop([supervisor], signal.SIGTERM, SUPERVISOR_TIMEOUT)
        elif time.monotonic() > deadline:
            raise Conflict(f"{state.lock_file} is held by a process that cannot be found")
        else:
            time.sleep(0.02)
    return was_running
