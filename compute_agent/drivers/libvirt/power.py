"""Changes of a guest's power that take several calls, and waiting between them."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from compute_agent.drivers import CallTimedOut, DriverError, Power
from compute_agent.drivers.libvirt import domains
from compute_agent.drivers.libvirt.connection import WATCH_SECONDS, Connection, Progress

LOG = logging.getLogger(__name__)

POLL_SECONDS = 0.1
# A guest that is still booting does not hear its power button.
PRESS_AGAIN_SECONDS = 5.0
# As long as libvirt-guests gives each. The unit's TimeoutStopSec must be longer.
HOST_SHUTDOWN_SECONDS = 300.0
# A guest agent may take a moment to be heard again after its guest has stood still.
CLOCK_TRIES, CLOCK_PAUSE_SECONDS = 3, 0.5

# libvirtd has 20 workers by default, and each save or restore keeps one until it ends.
SAVES_AT_ONCE = 8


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


class GuestPower:
    def __init__(self, connection: Connection, long_calls: LongCalls) -> None:
        self._connection, self._long_calls = connection, long_calls
        self._call, self._change = connection.call, connection.change

    def power_off(self, server_id: str, seconds: float, poll: float = POLL_SECONDS) -> None:
        next_press = time.monotonic()
        deadline = next_press + seconds
        while seconds and self._call(domains.is_running, server_id):
            if (now := time.monotonic()) >= deadline:
                LOG.warning("Guest %s did not shut down in %g s", server_id, seconds)
                break
            if now >= next_press:
                self._change(domains.press_power_button, server_id)
                next_press = now + PRESS_AGAIN_SECONDS
            time.sleep(poll)
        self.unstick(server_id)
        self._change(domains.cut_power, server_id)

    def unstick(self, server_id: str) -> None:
        """For a guest whose power is to be cut anyway. That ends a call that waits for its QEMU."""
        if not self._connection.is_settled(server_id):
            self._change(domains.cut_power_if_there, server_id, out_of_turn=True)

    def await_transit(self, server_id: str) -> None:
        advanced, seconds = self._long_calls.watch(server_id), self._connection.timeout
        deadline = time.monotonic() + seconds
        while self._call(domains.is_in_transit, server_id):
            if advanced():
                deadline = time.monotonic() + seconds
            elif time.monotonic() >= deadline:
                raise CallTimedOut(
                    f"The save or start of guest {server_id} has not advanced for {seconds:g} s."
                )
            time.sleep(POLL_SECONDS)

    def set_clock(self, server_id: str) -> None:
        for tries_left in reversed(range(CLOCK_TRIES)):
            try:
                self._call(domains.set_clock, server_id)
                return
            except DriverError as error:
                if not tries_left or isinstance(error, CallTimedOut):
                    LOG.info("The clock of guest %s could not be set: %s", server_id, error)
                    return
                time.sleep(CLOCK_PAUSE_SECONDS)

    def shut_down_all(self) -> None:
        """libvirt-guests would stop them one at a time, until systemd cut the power."""

        def shut_down(server_id: str) -> None:
            try:
                self.power_off(server_id, HOST_SHUTDOWN_SECONDS, poll=1.0)
            except DriverError as error:
                LOG.warning("Guest %s could not be shut down: %s", server_id, error)

        with suppress(DriverError):  # libvirt is gone already
            guests = self._call(domains.guests)
            running = [id_ for id_, guest in guests.items() if guest.power is Power.RUNNING]
            LOG.info("The host is going down. Guests to shut down: %d", len(running))
            with ThreadPoolExecutor(max(1, len(running))) as threads:
                list(threads.map(shut_down, running))
