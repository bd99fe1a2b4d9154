"""Tells systemd or `hostler up` how a service is doing, as sd_notify(3) describes it."""

import contextlib
import os
import socket

SEND_TIMEOUT = 5.0


def notify(message: str) -> None:
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):
        address = "\0" + address[1:]
    # A service goes on working when its supervisor is gone.
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.settimeout(SEND_TIMEOUT)
        sender.connect(address)
        sender.send(message.encode(errors="replace"))


def watchdog_interval() -> float | None:
    """How often to say WATCHDOG=1, if the supervisor asks for that."""
    microseconds = os.environ.get("WATCHDOG_USEC", "")
    if not microseconds.isdecimal() or int(microseconds) == 0:
        return None
    return int(microseconds) / 1e6 / 4
