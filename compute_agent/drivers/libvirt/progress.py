"""Telling long work that is slow from work that is stuck."""

import math
import threading
from collections.abc import Callable, Mapping
from typing import Any

import libvirt

from compute_agent.drivers.base import DriverError
from compute_agent.drivers.libvirt import domains
from compute_agent.drivers.libvirt.connection import WATCH_SECONDS, Connection

# libvirtd has 20 workers by default, and each save or restore keeps one until it ends.
SAVES_AT_ONCE = 8
# A pass over the memory must be this much smaller than every earlier one to count as a gain.
_SHRINKAGE = 0.95
# QEMU slows a guest further at every second pass.
_PASSES_WITHOUT_GAIN = 3


class Progress:
    """The guests whose work has advanced since the agent last asked. Any thread may use it."""

    def __init__(self) -> None:
        self._servers: set[str] = set()

    def note(self, server_id: str) -> None:
        self._servers.add(server_id)

    def take(self) -> set[str]:
        return {self._servers.pop() for _ in range(len(self._servers))}


class LongCalls:
    """Calls that take as long as a guest's memory does to read or to write."""

    def __init__(self, connection: Connection, progress: Progress) -> None:
        self._connection, self._progress = connection, progress
        self._slots = threading.Semaphore(SAVES_AT_ONCE)
        self._advances = 0

    def run(self, function: Callable[..., None], server_id: str, *arguments: Any) -> None:
        self._connection.change(function, server_id, *arguments, advanced=self.watch(server_id))

    def run_in_turn(self, function: Callable[..., None], server_id: str, *arguments: Any) -> None:
        seen = self._advances
        while not self._slots.acquire(timeout=WATCH_SECONDS):
            if seen != self._advances:
                seen = self._advances
                self._progress.note(server_id)
        try:
            self.run(function, server_id, *arguments)
        finally:
            self._advances += 1
            self._slots.release()

    def watch(self, server_id: str) -> Callable[[], bool]:
        """A test of whether the guest's save or start has advanced since the last test."""
        last = None

        def advanced() -> bool:
            nonlocal last
            try:
                done = self._connection.call(domains.work_done, server_id)
            except DriverError:
                return False
            if done in (None, last):
                return False
            last = done
            self._advances += 1
            self._progress.note(server_id)
            return True

        return advanced


class Convergence:
    """Whether a live migration gets nearer to its end. Bytes flow even in one that never will."""

    def __init__(self, disk_bytes: int) -> None:
        self._disk_bytes = disk_bytes
        self._disk_sent = self._memory_sent = self._throttle = 0
        self._pass = self._gained_in_pass = 0
        self._least_disk_left = self._smallest_pass = math.inf

    def advanced(self, job: Mapping[str, Any]) -> bool:
        """Takes libvirt's statistics of the job, as often as the caller likes."""
        return any([self._disks_advanced(job), self._memory_advanced(job)])

    def _disks_advanced(self, job: Mapping[str, Any]) -> bool:
        sent = job.get(libvirt.VIR_DOMAIN_JOB_DISK_PROCESSED, 0)
        left = job.get(libvirt.VIR_DOMAIN_JOB_DISK_REMAINING, 0)
        # Once the memory is on its way, the disks only keep up with the guest's writes.
        if sent <= self._disk_sent or not left or self._memory_sent:
            return False
        is_least = left < self._least_disk_left
        self._disk_sent, self._least_disk_left = sent, min(left, self._least_disk_left)
        return bool(is_least or sent <= 2 * self._disk_bytes)

    def _memory_advanced(self, job: Mapping[str, Any]) -> bool:
        sent = job.get(libvirt.VIR_DOMAIN_JOB_MEMORY_PROCESSED, 0)
        if sent <= self._memory_sent:
            return False
        self._memory_sent = sent
        if (number := job.get(libvirt.VIR_DOMAIN_JOB_MEMORY_ITERATION, 0)) > self._pass:
            size = job.get(libvirt.VIR_DOMAIN_JOB_MEMORY_REMAINING, 0)
            throttle = job.get(libvirt.VIR_DOMAIN_JOB_AUTO_CONVERGE_THROTTLE, 0)
            if size < _SHRINKAGE * self._smallest_pass:
                self._smallest_pass, self._gained_in_pass = size, number
            if throttle > self._throttle:
                self._throttle, self._gained_in_pass = throttle, number
            self._pass = number
        return self._pass - self._gained_in_pass <= _PASSES_WITHOUT_GAIN
