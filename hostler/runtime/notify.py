"""Tells systemd or `hostler up` how a service is doing, as sd_notify(3) describes it."""

import contextlib
import os
import socket

SEND_TIMEOUT = 5.0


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
