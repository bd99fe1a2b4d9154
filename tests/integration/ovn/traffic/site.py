"""Real Hostler processes, over TLS to a lab's OVN.

The hosts are simulated ones that name the lab's chassis. For each server, the test plugs a network
namespace into the host that Hostler chose. OVN binds it only if Hostler has asked for that chassis.
"""

import time
from contextlib import contextmanager
from typing import NamedTuple

from hostler.ledger.networking import ovn
from tests.integration.own_cloud import own_cloud
from tests.support.ovn import EXTERNAL_IPV4, EXTERNAL_IPV6, PHYSNET, Lab
from tests.support.ovn.machines import Machine
from tests.support.projects import Project
from tests.support.samples.certificates import Authority
from tests.support.sizes import shape
from tests.support.waiting import until

# For which a probe that should fail is repeated, once every host has its flows.
BRIEFLY = 0.5


class Running(NamedTuple):
    """A server, and the namespace that is its guest."""

    id: str
    port: dict
    address: str
    machine: Machine

    def reaches(self, other, *service, **options):
        return self.machine.reaches(other.machine, other.address, *service, **options)

    def delivers(self, other, *port, **options):
        return self.machine.delivers(other.machine, other.address, *port, **options)

    def knows(self, other):
        """So that a probe is sent even if ARP gets no answer."""
        self.machine.ip(
            f"neighbour replace {other.address} lladdr {other.port['mac_address']} dev eth0"
        )


class Site:
    def __init__(self, lab, cloud):
        self.lab, self.cloud, self.admin = lab, cloud, Project(cloud.admin)
        self.public = self.admin.provider_network(PHYSNET, external=True, shared=True)
        for cidr in EXTERNAL_IPV4, EXTERNAL_IPV6:
            self.admin.subnet(self.public, cidr)

    def project(self):
        return Project(self.cloud.new_user())

    def run(self, project, host, network, address=None, groups=None, **fields):
        """Boot a server on that host of the lab. It takes its IPv4 address by DHCP."""
        with self.cloud.only(self.cloud.host(host)):
            guest = project.guest("guest", network, address, groups, **fields)
        assert guest.host == self.cloud.host(host)
        machine = self.lab.hosts[host].plug(guest.port["id"], guest.port["mac_address"])
        self.lab.hosts[host].wait_for_flows(machine)
        for ipv4 in (each for each in guest.addresses if ":" not in each):
            machine.lease = machine.dhcp()
            assert machine.lease["ip"] == ipv4
            return Running(guest.id, guest.port, ipv4, machine)
        return Running(guest.id, guest.port, guest.address, machine)

    def ovn_status(self):
        with self.cloud.plane.ledger.read() as db:
            return ovn.status(db)

    def settle(self):
        """Return once every host enforces all that the API has accepted."""
        now = time.time()

        def is_written():
            status = self.ovn_status()
            return status.synced_at > now and not status.backlog

        until(is_written, self.ovn_status)
        self.lab.settle()


@contextmanager
def open_site(folder, hosts):
    """The first two hosts are gateways."""
    authority = Authority(folder)
    cert, key = authority.issue("conductor")
    with Lab(hosts, gateways=hosts[:2], authority=authority) as lab:
        section = lab.central.options | {
            "ca_file": authority.file,
            "cert_file": cert,
            "key_file": key,
        }
        options = [("ovn", name, str(value)) for name, value in section.items()]
        shapes = {name: shape("64c/64G", ovn_chassis=name) for name in lab.hosts}
        with own_cloud(folder, shapes, options, schedulers=1, conductors=1, agents=1) as cloud:
            yield Site(lab, cloud)
