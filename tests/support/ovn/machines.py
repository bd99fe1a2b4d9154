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
from tests.support.waiting import PATIENCE, until_really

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
        self.sysctl("net/ipv6/conf/default/router_solicitation_interval", 1)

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

    def dhcpv6(self):
        """Ask for an address, and use the one that is offered."""
        solicit = bytes.fromhex(
            "01 000001"  # its type, and the transaction's id
            "0001 000a 0003 0001 020000000001"  # the client's id
            "0003 000c 00000001 00000000 00000000"  # it wants one address
        )
        with self.socket(socket.AF_INET6, socket.SOCK_DGRAM) as client:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
            client.bind(("", 546))
            client.settimeout(ATTEMPT)

            def offer():
                with suppress(OSError):
                    client.sendto(solicit, ("ff02::1:2", 547))
                    return client.recv(1500)

            reply = until_really(offer, "an offer by DHCPv6")
        start = reply.index(bytes.fromhex("0005 0018")) + 4  # the option that holds an address
        address = str(ipaddress.ip_address(reply[start : start + 16]))
        self.ip(f"address replace {address}/128 dev eth0")
        return address

    def show(self, arguments):
        """What `ip` prints."""
        return subprocess.check_output(
            self.command(find_program("ip"), *arguments.split()), text=True
        )

    def delivers(self, other, address, port=53, *, source=None, within=PATIENCE):
        """Whether a datagram arrives at `other`. Unlike `reaches`, it needs no way back."""
        family, deadline = _family(address), time.monotonic() + within
        with (
            other.listener(family, "udp", port) as server,
            self._client(family, "udp", source) as client,
        ):
            while time.monotonic() < deadline:
                with suppress(OSError):
                    client.sendto(b"probe", (address, port))
                if select.select([server], [], [], 0.02)[0]:
                    return True
        return False

    def reaches(self, other, address, protocol="tcp", port=80, *, source=None, within=PATIENCE):
        """Try until an answer comes back from `other`, which listens meanwhile.

        Returns the address that `other` saw (True for a ping), or None after `within` seconds.
        """
        family, deadline = _family(address), time.monotonic() + within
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


def _family(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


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
