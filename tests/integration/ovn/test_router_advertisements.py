"""Whether a guest can pose as a router. It takes real traffic, since `ovn-trace` differs here."""

import select
import socket
from contextlib import closing

import pytest

from conductor.ovn.writer import Writer
from hostler import conf
from hostler.model.networking.ports import AddressPair
from hostler.model.networking.security_groups import Direction
from tests.support.ovn import Lab

ADVERTISEMENT = bytes([134, 0, 0, 0, 64, 0, 0, 60, *[0] * 8])


@pytest.fixture
def heard(rows, monkeypatch):
    """Whether a neighbour hears an advertisement from a port with these address pairs."""
    monkeypatch.setattr("conductor.ovn.mapping.ports.NO_CHASSIS", "a")

    def run(*pairs):
        subnet, group = rows.subnet(), rows.group()
        for direction in Direction:
            rows.rule(group, direction)
        ports = [rows.port(subnet, 10, [group]), rows.port(subnet, 11, port_security_enabled=False)]
        allowed = tuple(AddressPair(each, ports[0].mac_address) for each in pairs)
        rows.change(ports[0], allowed_address_pairs=allowed)
        with Lab(hosts=["a"]) as lab:
            with closing(Writer(conf.defaults(ovn=lab.central.options), rows.ledger)) as writer:
                writer.run()
            one, other = (lab.hosts["a"].plug(port.id, port.mac_address) for port in ports)
            one.dhcp(), other.dhcp()
            raw = socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6
            with one.socket(*raw) as sender, other.socket(*raw) as listener:
                sender.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, 255)
                sender.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
                for _ in range(3):
                    sender.sendto(ADVERTISEMENT, ("ff02::1", 0))
                    assert one.reaches(other, "10.0.0.11", "udp")  # so it has had time to come
                while select.select([listener], [], [], 0)[0]:
                    if listener.recv(1500)[0] == ADVERTISEMENT[0]:
                        return True
        return False

    return run


def test_a_port_with_no_ipv6_address_cannot(heard):
    assert not heard()


def test_a_port_with_one_still_can(heard):
    """OVN passes advertisements ahead of every ACL. The docs name this limit."""
    assert heard("2001:db8::5")
