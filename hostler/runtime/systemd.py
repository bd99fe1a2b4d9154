"""Tells systemd or `hostler up` how a service is doing, as sd_notify(3) describes it."""

import _socket  # never made green, so a native thread may use it
import contextlib
import math
import os
import socket
import time

from hostler.runtime import green

SEND_TIMEOUT = 5.0

# An event loop that has not turned for this long is hung, and no longer just busy.
HUNG_SECONDS = 60.0
_KEEPALIVES_PER_PERIOD = 8


def notify_address() -> str:
    """Empty if there is no supervisor."""
    address = os.environ.get("NOTIFY_SOCKET", "")
    return "\0" + address[1:] if address.startswith("@") else address


def notify(message: str) -> None:
    if not (address := notify_address()):
        return
    # A service goes on working when its supervisor is gone.
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.settimeout(SEND_TIMEOUT)
        sender.connect(address)
        sender.send(message.encode(errors="replace"))


class Watchdog:
    """Shows a supervisor that has set WATCHDOG_USEC that this process is not frozen.

    The watchdog is short, since a frozen process may hold the ledger's lock. A busy process can
    keep its event loop waiting for longer than that, so a native thread sends the keepalives.
    """

    def __init__(self) -> None:
        self._hung_at = math.inf
        self._address = notify_address()
        # How often to call `loop_turned`.
        self.interval: float | None = None
        microseconds = os.environ.get("WATCHDOG_USEC", "")
        if self._address and microseconds.isdecimal() and int(microseconds):
            self.interval = min(int(microseconds) / 1e6, HUNG_SECONDS) / _KEEPALIVES_PER_PERIOD
            self._sender = _socket.socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
            self._sender.settimeout(self.interval)
            green.start_natively(self._send_keepalives)

    def loop_turned(self) -> None:
        self._hung_at = time.monotonic() + HUNG_SECONDS

    def loop_ended(self) -> None:
        """Stopping has a time limit of its own."""
        self._hung_at = math.inf

    def _send_keepalives(self) -> None:
        sleep = green.unpatched("time").sleep
        while True:
            if time.monotonic() < self._hung_at:
                with contextlib.suppress(OSError):
                    self._sender.sendto(b"WATCHDOG=1", self._address)
            sleep(self.interval)
