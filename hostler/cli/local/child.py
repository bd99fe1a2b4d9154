"""One supervised process, through all its restarts."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from hostler.cli.local import pids
from hostler.cli.local.state import StateDir
from hostler.runtime.files import append_private

FIRST_BACKOFF = 0.1
MAX_BACKOFF = 10.0
# A process that was at work for this long is not in a crash loop.
STEADY_AFTER = 2.0

# Socket activation wants descriptor 3 and the new process's own pid. A shell can give both.
_PASS_STDIN_AS_LISTENER = 'export LISTEN_PID=$$ LISTEN_FDS=1; exec "$@" 3<&0 </dev/null'
_NOT_INHERITED = ("LISTEN_", "NOTIFY_SOCKET", "WATCHDOG_")


@dataclass(frozen=True)
class Program:
    name: str
    command: Sequence[str]
    listener: socket.socket | None = None
    # For a program that does not send READY=1.
    probe: Callable[[], bool] | None = None
    # Seconds without WATCHDOG=1 after which it is killed.
    watchdog: float | None = None


def start_process(
    program: Program, folder: Path, environment: Mapping[str, str], log: IO[bytes]
) -> subprocess.Popen[bytes]:
    command, listener = program.command, program.listener
    if listener:
        command = ["/bin/sh", "-c", _PASS_STDIN_AS_LISTENER, "sh", *command]
    return subprocess.Popen(
        command,
        stdin=listener.fileno() if listener else subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        cwd=folder,
        env=environment,
        start_new_session=True,  # Ctrl-C is for the supervisor, which stops us in order
    )


class Child:
    def __init__(self, program: Program, state: StateDir, environment: Mapping[str, str]) -> None:
        self.program = program
        self.name = program.name
        self.log_file = state.log / f"{program.name}.log"
        self.process: subprocess.Popen[bytes] | None = None
        self.ready_at: float | None = None
        # None until its first word: loading Python takes as long as it takes.
        self.silent_for: float | None = None
        self.start_error: str | None = None
        self.restart_at: float | None = None
        self._backoff = FIRST_BACKOFF
        self._state = state
        self._environment = {
            **{key: text for key, text in os.environ.items() if not key.startswith(_NOT_INHERITED)},
            **environment,
        }
        if program.watchdog:
            self._environment["WATCHDOG_USEC"] = str(int(program.watchdog * 1e6))

    def spawn(self) -> None:
        self.ready_at = self.restart_at = self.start_error = self.silent_for = None
        with append_private(self.log_file) as log:
            self.process = start_process(self.program, self._state.root, self._environment, log)
        pids.record(self._state.run, self.name, self.process.pid)

    def on_notify(self, message: str) -> None:
        fields = dict(line.partition("=")[::2] for line in message.split("\n"))
        self.silent_for = 0.0
        if fields.get("READY") == "1":
            self.ready_at = time.monotonic()
        if "ERRNO" in fields:
            self.start_error = fields.get("STATUS")

    def send(self, number: signal.Signals) -> None:
        if self.process:
            self.process.send_signal(number)
            self.process.send_signal(signal.SIGCONT)

    def reap(self, timeout: float) -> None:
        """Wait for it to end, and kill it if it does not."""
        if self.process:
            try:
                self.process.wait(timeout)
            except subprocess.TimeoutExpired:
                self.process.kill()
                self.process.wait()
        self.process = None
        pids.forget(self._state.run, self.name)

    def schedule_restart(self) -> float:
        now = time.monotonic()
        if self.ready_at is not None and now - self.ready_at > STEADY_AFTER:
            self._backoff = FIRST_BACKOFF
        delay, self._backoff = self._backoff, min(self._backoff * 2, MAX_BACKOFF)
        self.ready_at, self.restart_at = None, now + delay
        return delay
