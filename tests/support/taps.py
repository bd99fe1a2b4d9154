"""Frames made by hand, and sent as if by a guest of a private libvirtd."""

import ctypes
import os
import socket
import struct
from contextlib import closing
from ipaddress import ip_address
from pathlib import Path

from tests.support.waiting import PATIENCE

BROADCAST = "ff:ff:ff:ff:ff:ff"
_ALL_PROTOCOLS, _PIDFD_GETFD = 3, 438
UDP, ICMPV6, HOP_BY_HOP = 17, 58, 0


def _mac(text):
    return bytes.fromhex(text.replace(":", ""))


def ethernet(source, kind, payload):
    return _mac(BROADCAST) + _mac(source) + struct.pack("!H", kind) + payload


def arp(source, sender_mac, sender_ip, operation=1):
    head = struct.pack("!HHBBH", 1, 0x0800, 6, 4, operation)
    return ethernet(
        source, 0x0806, head + _mac(sender_mac) + ip_address(sender_ip).packed + bytes(10)
    )


def udp(source_port, port):
    return UDP, struct.pack("!HHHH", source_port, port, 8, 0)


def icmpv6(kind):
    return ICMPV6, bytes([kind]).ljust(24, b"\0")


def behind_options(protocol, payload):
    return HOP_BY_HOP, bytes([protocol, 0, 1, 4, 0, 0, 0, 0]) + payload


def ip(mac, source, destination, protocol, payload):
    """Only IPv4's own checksum is filled in, since a bridge looks at no other."""
    addresses = ip_address(source).packed + ip_address(destination).packed
    if ":" in source:
        head = struct.pack("!IHBB", 6 << 28, len(payload), protocol, 255)
        return ethernet(mac, 0x86DD, head + addresses + payload)
    head = struct.pack("!HHIBB", 0x4500, 20 + len(payload), 0, 64, protocol)
    checksum = -int.from_bytes(head + addresses) % 0xFFFF
    return ethernet(mac, 0x0800, head + checksum.to_bytes(2) + addresses + payload)


def tap_of(qemu_pid):
    """A copy of QEMU's descriptor of its only tap. With an e1000, frames need no header."""
    (number,) = (
        int(path.name)
        for path in Path(f"/proc/{qemu_pid}/fd").iterdir()
        if path.readlink() == Path("/dev/net/tun")
    )
    with os.fdopen(os.pidfd_open(qemu_pid), "rb") as process:
        copy = ctypes.CDLL(None).syscall(_PIDFD_GETFD, process.fileno(), number, 0)
    return os.fdopen(copy, "wb", buffering=0)


def packet_socket(namespace, link):
    opened = namespace.socket(socket.AF_PACKET, socket.SOCK_RAW)
    opened.bind((link, _ALL_PROTOCOLS))
    opened.settimeout(PATIENCE)
    return opened


def passing(frames, send, listener, last):
    """The names of those frames that the listener gets. `last` is sure to, and ends the wait."""
    with closing(listener):
        for frame in (*frames.values(), last):
            send(frame)
        heard = list(iter(lambda: listener.recv(2048), last))
    # The kernel takes a VLAN's tag off.
    untagged = {n: f[:12] + f[16:] if f[12:14] == b"\x81\0" else f for n, f in frames.items()}
    return {name for name, frame in untagged.items() if frame in heard}
