"""Starts processes, and starts them again when they die or hang."""

import logging
import os
import secrets
import select
import shutil
import signal
import socket
import struct
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hostler.cli.local.child import Child, Program
from hostler.cli.local.pids import STOP_TIMEOUT
from hostler.cli.local.state import StateDir
from hostler.model.errors import Unavailable
from hostler.runtime.files import append_private
from hostler.runtime.text import one_line

LOG = logging.getLogger(__name__)

MAX_LOG_BYTES = 16 * 1024 * 1024
ROTATION_INTERVAL = 5.0

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

START_TIMEOUT = 300.0
TICK = 0.1
IDLE_TICK = 0.4  # while no process is starting, since waking is a cost of an idle cloud
_CREDENTIALS = struct.Struct("3i")  # pid, uid, gid


class Supervisor:
    """Watches from a thread of its own, from when it is made until `stop`."""

    def __init__(self, state: StateDir) -> None:
        self._state = state
        self._children: dict[str, Child] = {}
        self._never_ready: set[str] = set()
        self._failure: str | None = None
        self._stopping = False
        self._changed = threading.Condition()
        # An abstract address has no path to be too long. Senders are known by their pid.
        self._address = f"hostler-{secrets.token_hex(8)}"
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._socket.bind("\0" + self._address)
        self._socket.setblocking(False)
        self._watcher = threading.Thread(target=self._watch, name="supervisor", daemon=True)
        self._watcher.start()

    def launch(self, programs: Iterable[Program]) -> None:
        # NumPy would start a thread for each core, and the planner has no use for them.
        environment = {"NOTIFY_SOCKET": f"@{self._address}", "OPENBLAS_NUM_THREADS": "1"}
        with self._changed:
            for program in programs:
                child = self._children[program.name] = Child(program, self._state, environment)
                self._never_ready.add(child.name)
                child.spawn()

    def wait_until_ready(self, timeout: float = START_TIMEOUT) -> None:
        """Wait for every process that is not halted. Raise if one failed at its first start."""
        with self._changed:
            self._changed.wait_for(lambda: self._failure or not self._starting(), timeout)
            if self._failure:
                raise Unavailable(self._failure)
            if late := self._starting():
                raise Unavailable(
                    f"{late[0].name} was not ready after {timeout:g} s; see {late[0].log_file}"
                )

    def pids(self) -> dict[str, int]:
        with self._changed:
            return {name: each.process.pid for name, each in self._children.items() if each.process}

    def halt(self, name: str, number: signal.Signals = signal.SIGKILL) -> None:
        """End a process, and leave it dead until `revive`."""
        with self._changed:
            child = self._children[name]
            child.send(number)
            child.reap(STOP_TIMEOUT)
            child.ready_at = child.restart_at = None

    def revive(self, name: str) -> None:
        with self._changed:
            if self._children[name].process is None:
                self._children[name].spawn()
        self.wait_until_ready()

    def stop(self) -> None:
        """Stop each kind of process in turn, the last launched first."""
        self._stopping = True
        with suppress(OSError):  # a full socket wakes the watcher too
            self._socket.sendto(b"", "\0" + self._address)
        self._watcher.join()
        self._socket.close()
        kinds: dict[str, list[Child]] = {}
        for name, child in reversed(self._children.items()):
            kinds.setdefault(name.rpartition("-")[0], []).append(child)
        for children in kinds.values():
            deadline = time.monotonic() + STOP_TIMEOUT
            for child in children:
                child.send(signal.SIGTERM)
            for child in children:
                child.reap(max(0.0, deadline - time.monotonic()))

    def note(self, message: str) -> None:
        message = one_line(message)
        LOG.warning("%s", message)
        try:
            with append_private(self._state.log / "supervisor.log") as log:
                log.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {message}\n".encode())
        except OSError as error:
            LOG.warning("Cannot write the supervisor's log: %s", error)

    def _starting(self) -> list[Child]:
        return [
            child
            for child in self._children.values()
            if child.ready_at is None and (child.process or child.restart_at)
        ]

    def _watch(self) -> None:
        last = rotated = time.monotonic()
        idle = False
        while not self._stopping:
            select.select([self._socket], [], [], IDLE_TICK if idle else TICK)
            now = time.monotonic()
            # If we were frozen ourselves, that time is not held against anyone.
            elapsed, last = min(now - last, IDLE_TICK + TICK), now
            with self._changed:
                self._read_notifications()
                for child in self._children.values():
                    try:
                        self._check(child, elapsed)
                    except OSError as error:
                        self.note(f"Cannot look after {child.name}: {error}")
                        if child.process is None:
                            child.schedule_restart()
                idle = bool(self._children) and not self._starting()
                self._changed.notify_all()
            if now - rotated >= ROTATION_INTERVAL:
                rotated = now
                try:
                    rotate_logs(self._state.log)
                except OSError as error:
                    self.note(f"Cannot rotate the logs: {error}")

    def _read_notifications(self) -> None:
        children = {each.process.pid: each for each in self._children.values() if each.process}
        for _ in range(1000):
            try:
                data, extras, _, _ = self._socket.recvmsg(4096, socket.CMSG_LEN(_CREDENTIALS.size))
            except BlockingIOError:
                return
            if extras and (child := children.get(_CREDENTIALS.unpack(extras[0][2])[0])):
                child.on_notify(data.decode(errors="replace"))

    def _check(self, child: Child, elapsed: float) -> None:
        program = child.program
        if child.process is None:
            if child.restart_at is not None and time.monotonic() >= child.restart_at:
                child.spawn()
        elif child.process.poll() is not None or child.start_error:
            self._read_notifications()  # it may have sent the reason
            self._on_exit(child, child.process.returncode)
        else:
            if child.ready_at is not None:
                self._never_ready.discard(child.name)
            elif program.probe and program.probe():
                child.on_notify("READY=1")
            # Also while it starts, when it takes the ledger's lock for the first time.
            if program.watchdog and child.silent_for is not None:
                child.silent_for += elapsed
                if child.silent_for > program.watchdog:
                    self.note(
                        f"{child.name} has been silent for {program.watchdog:g} s; killing it"
                    )
                    child.silent_for = None
                    child.process.kill()

    def _on_exit(self, child: Child, status: int | None) -> None:
        ending = f"signal {-status}" if status and status < 0 else f"status {status}"
        reason = child.start_error or f"ended with {ending}; see {child.log_file}"
        child.reap(timeout=1.0)
        if child.name in self._never_ready and child.ready_at is None:
            self._failure = self._failure or f"{child.name} could not start: {reason}"
        else:
            self._never_ready.discard(child.name)
            self.note(
                f"{child.name}: {reason}. Starting it again in {child.schedule_restart():g} s"
            )


def rotate_logs(folder: Path) -> None:
    """Move the text of each long NAME.log to NAME.log.1.

    Processes hold their logs open to append, so a log is copied and emptied, and not renamed.
    """
    for log in folder.glob("*.log"):
        if log.stat().st_size > MAX_LOG_BYTES:
            older = log.with_suffix(".log.1")
            older.unlink(missing_ok=True)
            with log.open("rb") as source, append_private(older) as copy:
                shutil.copyfileobj(source, copy)
                os.truncate(log, 0)


def interrupt_on_stop_signals() -> None:
    """The first one raises KeyboardInterrupt."""
    for number in _STOP_SIGNALS:
        # nohup ignores SIGHUP, and means it.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt_once)


def ignore_stop_signals() -> None:
    """A signal must not cut the stopping short, or it would leave processes behind."""
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: None)


def _interrupt_once(*_: object) -> None:
    ignore_stop_signals()
    raise KeyboardInterrupt
