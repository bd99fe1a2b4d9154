"""Traffic while a gateway host, OVN's central servers or the northbound database are lost."""

import select
import socket
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from conductor.ovn.mapping.values import router_port_name
from tests.integration.ovn.traffic.site import BRIEFLY
from tests.support.ovn import OUTSIDE_IPV4
from tests.support.waiting import PATIENCE, until

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("traffic-failures")]

# A gateway that sees no other host takes itself for the lost one, so a failover needs a third.
HOSTS = "a", "b", "c"


def gateway_host(site, router):
    ports = site.admin.call(
        "GET", "/ports", device_id=router["id"], device_owner="network:router_gateway"
    )
    redirect = f"logical_port=cr-{router_port_name(ports['ports'][0]['id'])}"
    sbctl = site.lab.central.sbctl
    chassis = sbctl("--bare", "--columns=chassis", "find", "port_binding", redirect)
    return chassis and sbctl("--bare", "--columns=name", "list", "chassis", chassis)


def await_bfd(site):
    """A host is missed only if it was seen."""
    for host in site.lab.hosts.values():
        tunnels = host.vsctl("--bare", "--columns=name", "find", "interface", "type=geneve")
        for tunnel in tunnels.split():
            host.vsctl("wait-until", "interface", tunnel, "bfd_status:state=up")


def test_snat_and_a_floating_ip_survive_the_loss_of_their_gateway_host(site, own):
    network, group, outside = own.network("10.0.0.0/24"), own.group(), site.lab.outside
    own.rule(group, "tcp", 22)
    router = own.router(network, external=site.public)
    client, server = (site.run(own, "c", network, groups=[group]) for _ in range(2))
    await_bfd(site)
    site.settle()
    lost = until(lambda: gateway_host(site, router), "a host to take the gateway")
    floating = own.floating_ip(site.public, server)["floating_ip_address"]
    hidden_as = client.machine.reaches(outside, OUTSIDE_IPV4)
    assert hidden_as not in (None, client.address)
    assert outside.reaches(server.machine, floating, "tcp", 22)
    assert gateway_host(site, router) == lost

    site.lab.hosts[lost].set_cables("down")
    began = time.monotonic()
    try:
        assert outside.reaches(server.machine, floating, "tcp", 22)
        print(f"The floating IP answered again after {time.monotonic() - began:.1f} s.")
        assert client.machine.reaches(outside, OUTSIDE_IPV4) == hidden_as
    finally:
        site.lab.hosts[lost].set_cables("up")
    await_bfd(site)
    assert outside.reaches(server.machine, floating, "tcp", 22)


def test_guests_keep_their_traffic_while_ovn_is_away_and_changes_arrive_afterwards(site, own):
    network, group = own.network("10.0.0.0/24"), own.group()
    old = own.rule(group, "tcp", 22)
    own.router(network, external=site.public)
    client, server = (site.run(own, host, network, groups=[group]) for host in "ab")
    assert client.reaches(server, "tcp", 22)
    assert client.machine.reaches(site.lab.outside, OUTSIDE_IPV4)

    site.lab.central.stop()
    try:
        own.rule(group, "tcp", 80)
        own.delete("security_group_rule", old)
        until(lambda: site.ovn_status().problem, "the conductor to miss OVN")
        assert not client.reaches(server, "tcp", 80, within=BRIEFLY)
        assert client.reaches(server, "tcp", 22)
        assert client.machine.reaches(site.lab.outside, OUTSIDE_IPV4)
        assert client.machine.dhcp()["ip"] == client.address
    finally:
        site.lab.central.start()
    assert client.reaches(server, "tcp", 80)
    site.settle()
    assert not client.reaches(server, "tcp", 22, within=BRIEFLY)


@contextmanager
def probing(senders, server, port):
    """Datagrams from ever new source ports. Yields a function that says if any has arrived."""
    done, deadline = threading.Event(), time.monotonic() + 4 * PATIENCE

    def send():
        while not done.wait(0.001) and time.monotonic() < deadline:
            for sender in senders:
                with (
                    suppress(OSError),
                    sender.machine.socket(socket.AF_INET, socket.SOCK_DGRAM) as client,
                ):
                    client.sendto(b"probe", (server.address, port))

    with server.machine.listener(socket.AF_INET, "udp", port) as listener:
        thread = threading.Thread(target=send)
        thread.start()
        try:
            yield lambda: bool(select.select([listener], [], [], 0)[0])
        finally:
            done.set()
            thread.join()


def test_an_emptied_northbound_database_is_mended_with_no_port_ever_open(site, own):
    network, group, central = own.network("10.0.0.0/24"), own.group(), site.lab.central
    own.rule(group, "tcp", 22)
    server = site.run(own, "b", network, groups=[group])
    # Nothing filters the senders, so only the server's own port stands in the way.
    senders = [site.run(own, host, network, port_security_enabled=False) for host in "ab"]
    for each in senders:
        each.knows(server)
    with probing(senders, server, 53) as any_arrived:
        for hosts_see_it_empty in [False, True] * 3:
            if hosts_see_it_empty:
                with site.cloud.plane.paused("conductor"):
                    central.empty_northbound()
                    until(lambda: not central.sbctl("list", "port_binding"), "northd to follow")
                    site.lab.settle()
            else:
                central.empty_northbound()
            central.nbctl("wait-until", "logical_switch_port", server.port["id"])
            site.settle()
            assert all(each.reaches(server, "tcp", 22) for each in senders)
            assert not any_arrived()
        own.rule(group, "udp", 53)
        until(any_arrived, "the probes to arrive once a rule lets them")
