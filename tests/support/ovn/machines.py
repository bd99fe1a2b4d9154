"""Namespaces that stand for guests and for machines outside, and the probes that they send."""

import ipaddress
import os
import select
import socket
import subprocess
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.support.private_servers.base import find_program
from tests.support.private_servers.namespaces import Namespace
from tests.support.waiting import PATIENCE

ECHO_REQUEST = {socket.AF_INET: 8, socket.AF_INET6: 128}
ICMP = {socket.AF_INET: socket.IPPROTO_ICMP, socket.AF_INET6: socket.IPPROTO_ICMPV6}


def wire(one, one_name, other, other_name):
    """A veth pair. The userspace datapath fills in no checksums, so the kernel must."""
    one.ip(f"link add {one_name} type veth peer name {other_name} netns {other.pid}")
    for end, name in (one, one_name), (other, other_name):
        offload = end.command(find_program("ethtool"), "-K", name, "tx", "off")
        subprocess.run(offload, check=True, stdout=subprocess.DEVNULL)
        end.ip(f"link set {name} up")


class Machine(Namespace):
    """Its one NIC is to be called eth0."""

    def __init__(self, held):
        super().__init__(held)
        self.sysctl("net/ipv4/ping_group_range", f"0 {os.getgid()}")
        self.sysctl("net/ipv6/conf/default/accept_dad", 0)  # or each address waits a second

    def sysctl(self, name, value):
        subprocess.run(self.command("sh", "-c", f"echo {value} >/proc/sys/{name}"), check=True)

    def dhcp(self):
        """Take a lease and use it. Returns its options, by the names that udhcpc gives them."""
        script = Path(__file__).with_name("print-lease")
        client = [find_program("busybox"), "udhcpc", "-fnq", "-T1", "-t30", "-Omtu", "-s", script]
        done = subprocess.run(self.command(*client), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        lease = dict(line.split("=", 1) for line in done.stdout.splitlines())
        self.ip(f"address replace {lease['ip']}/{lease['mask']} dev eth0")
        self.ip(f"link set eth0 mtu {lease.get('mtu', 1500)}")
        if "router" in lease:
            self.ip(f"route replace default via {lease['router']}")
        return lease

    def reaches(self, other, address, protocol="tcp", port=80, *, source=None, within=PATIENCE):
        """Try until an answer comes back from `other`, which listens meanwhile.

        Returns the address that `other` saw (True for a ping), or None after `within` seconds.
        """
        family = socket.AF_INET6 if ipaddress.ip_address(address).version == 6 else socket.AF_INET
        deadline = time.monotonic() + within
        with ExitStack() as held:
            server = (
                None
                if protocol == "icmp"
                else held.enter_context(other.listener(family, protocol, port))
            )
            while time.monotonic() < deadline:
                with suppress(OSError), self._client(family, protocol, source) as client:
                    return _EXCHANGES[protocol](client, server, (address, port))
                select.select([], [], [], 0.02)  # a refusal comes at once
        return None

    def listener(self, family, protocol, port):
        server = self.socket(family, socket.SOCK_STREAM if protocol == "tcp" else socket.SOCK_DGRAM)
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.settimeout(ATTEMPT)
        server.bind(("", port))
        if protocol == "tcp":
            server.listen()
        return server

    def _client(self, family, protocol, source):
        kind = socket.SOCK_STREAM if protocol == "tcp" else socket.SOCK_DGRAM
        client = self.socket(family, kind, ICMP[family] if protocol == "icmp" else 0)
        client.settimeout(ATTEMPT)
        if source:
            client.bind((source, 0))
        return client


# The first packet of a path is often lost to ARP, and a new attempt is quicker than TCP's own.
ATTEMPT = 0.25


def _connect(client, server, target):
    client.connect(target)
    accepted, peer = server.accept()
    accepted.close()
    return peer[0]


def _echo(client, server, target):
    client.sendto(b"probe", target)
    data, peer = server.recvfrom(64)
    server.sendto(data, peer)
    client.recv(64)
    return peer[0]


def _ping(client, _server, target):
    client.sendto(bytes([ECHO_REQUEST[client.family], *[0] * 7]), (target[0], 0))
    return bool(client.recv(64))


_EXCHANGES = {"tcp": _connect, "udp": _echo, "icmp": _ping}
