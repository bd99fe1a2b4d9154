"""The parts of the mapping that `ovn-trace` cannot judge."""

import re
import select
import shlex
import socket
import subprocess
from contextlib import closing
from ipaddress import ip_address
from pathlib import Path

import pytest

from conductor.ovn.writer import Writer
from hostler import conf
from hostler.model.networking.ports import AddressPair
from hostler.model.networking.security_groups import Direction, Ethertype
from tests.integration.ovn.northbound import port_options
from tests.support.ovn import Lab
from tests.support.waiting import until

RA_GUARD = Path(__file__).parents[3] / "etc/systemd/hostler-ra-guard.service"
ADVERTISEMENT = bytes([134, 0, 0, 0, 64, 0, 0, 60, *[0] * 8])


class Guests:
    """On one network and one host, in a group that allows all of IPv4."""

    def __init__(self, rows, lab, writer):
        self.rows, self.lab, self.writer = rows, lab, writer
        self.subnet, self.group = rows.subnet(), rows.group()
        for direction in Direction:
            rows.rule(self.group, direction)

    def add(self, place, *pairs):
        port = self.rows.port(self.subnet, place, [self.group], host="a")
        allowed = tuple(AddressPair(each, port.mac_address) for each in pairs)
        port = self.rows.change(port, allowed_address_pairs=allowed)
        self.writer.run()
        guest = self.lab.hosts["a"].plug(port.id, port.mac_address)
        guest.dhcp()
        guest.port = port
        return guest


@pytest.fixture
def guests(rows, monkeypatch):
    monkeypatch.setattr("hostler.ledger.networking.ovn.chassis_of", lambda *_: {"a": "a"})
    with (
        Lab(hosts=["a"]) as lab,
        closing(Writer(conf.defaults(ovn=lab.central.options), rows.ledger)) as writer,
    ):
        yield Guests(rows, lab, writer)


def claim(address):
    """A neighbour advertisement."""
    return bytes([136, 0, 0, 0, 0x20, 0, 0, 0]) + ip_address(address).packed


def is_heard(guest, neighbour, message, source=None):
    """Whether an ICMPv6 message to all nodes arrives."""
    raw = socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6
    with guest.socket(*raw) as sender, neighbour.socket(*raw) as listener:
        sender.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, 255)
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
        if source:
            guest.ip(f"address replace {source}/64 dev eth0")
            sender.bind((source, 0))
        for _ in range(3):
            sender.sendto(message, ("ff02::1", 0))
            assert guest.reaches(neighbour, "10.0.0.10", "udp")  # so it has had time to come
        while select.select([listener], [], [], 0)[0]:
            if (heard := listener.recv(1500))[:1] + heard[4:] == message[:1] + message[4:]:
                return True
    return False


def start_ra_guard(lab):
    """What its unit runs. Returns a function that waits for its flow."""
    line = re.search("^ExecStart=(.*)", RA_GUARD.read_text().replace("\\\n", " "), re.MULTILINE)
    daemons = lab.hosts["a"].daemons
    command = daemons.command(*shlex.split(line[1]))
    guard = lab.held.enter_context(subprocess.Popen(["setpriv", "--pdeathsig=KILL", *command]))
    lab.held.callback(guard.kill)
    flows = "ovs-ofctl", "dump-flows", "br-int", "table=74"
    return lambda: until(lambda: "icmp_type=134" in daemons.run(*flows), "the guard's flow")


def test_the_ra_guard_lets_only_a_port_without_port_security_advertise_a_router(guests, rows):
    lab, neighbour, guest = guests.lab, guests.add(10), guests.add(12, "2001:db8::5")
    assert not is_heard(guests.add(11), neighbour, ADVERTISEMENT)  # it has no IPv6 address
    assert is_heard(guest, neighbour, ADVERTISEMENT)  # OVN alone passes it

    wait_for_guard = start_ra_guard(lab)
    wait_for_guard()
    assert not is_heard(guest, neighbour, ADVERTISEMENT)
    assert is_heard(guest, neighbour, claim("2001:db8::5"))

    daemons = lab.hosts["a"].daemons
    daemons.kill("controller")
    daemons.start("controller", "ovn-controller")
    lab.settle()
    wait_for_guard()
    assert not is_heard(guest, neighbour, ADVERTISEMENT)

    open_ = {"security_group_ids": (), "allowed_address_pairs": (), "port_security_enabled": False}
    rows.change(guest.port, **open_)
    guests.writer.run()
    lab.settle()
    assert is_heard(guest, neighbour, ADVERTISEMENT)


def test_a_guest_speaks_for_no_other_in_neighbour_discovery(guests, rows):
    for direction in Direction:
        rows.rule(guests.group, direction, ethertype=Ethertype.IPV6)
    neighbour, guest = guests.add(10, "2001:db8::4"), guests.add(11, "2001:db8::5")
    assert is_heard(guest, neighbour, claim("2001:db8::5"))
    assert not is_heard(guest, neighbour, claim("2001:db8::1"))
    # A host believes a redirect only if it is from its router's link-local address.
    redirect = bytes([137, *[0] * 7]) + ip_address("2001:db8::5").packed * 2
    assert is_heard(guest, neighbour, redirect)
    assert not is_heard(guest, neighbour, redirect, source="fe80::1")


def test_a_reserved_address_follows_the_guest_that_has_it(guests, rows):
    reserved = rows.port(guests.subnet, 100)
    client, first, second = (
        guests.add(10),
        guests.add(11, "10.0.0.100"),
        guests.add(12, "10.0.0.100"),
    )
    for holder in first, second:
        holder.ip("address add 10.0.0.100/16 dev eth0")
        client.ip("neighbour flush all")
        assert client.reaches(holder, "10.0.0.100", within=10) == "10.0.0.10"
        holder.ip("address del 10.0.0.100/16 dev eth0")

    rows.delete(first.port)
    guests.writer.run()
    assert port_options(guests.lab.central, reserved.id)["virtual-parents"] == second.port.id
    rows.delete(second.port)
    guests.writer.run()
    assert "virtual-ip" not in port_options(guests.lab.central, reserved.id)
