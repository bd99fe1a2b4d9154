"""Changes of a guest's power that take several calls, and waiting between them."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from compute_agent.drivers.base import CallTimedOut, DriverError
from compute_agent.drivers.libvirt import domains
from compute_agent.drivers.libvirt.connection import Connection
from compute_agent.drivers.libvirt.progress import LongCalls
from hostler.model.guests import Power

LOG = logging.getLogger(__name__)

POLL_SECONDS = 0.1
# A guest that is still booting does not hear its power button.
PRESS_AGAIN_SECONDS = 5.0
# As long as libvirt-guests gives each. The unit's TimeoutStopSec must be longer.
HOST_SHUTDOWN_SECONDS = 300.0
# A guest agent may take a moment to be heard again after its guest has stood still.
CLOCK_TRIES, CLOCK_PAUSE_SECONDS = 3, 0.5


class GuestPower:
    def __init__(self, connection: Connection, long_calls: LongCalls) -> None:
        self._connection, self._long_calls = connection, long_calls
        self._call, self._change = connection.call, connection.change

    def power_off(self, server_id: str, patience: float, poll: float = POLL_SECONDS) -> None:
        next_press = time.monotonic()
        deadline = next_press + patience
        while patience and self._call(domains.is_running, server_id):
            if (now := time.monotonic()) >= deadline:
                LOG.warning("Guest %s did not shut down in %g s", server_id, patience)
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
