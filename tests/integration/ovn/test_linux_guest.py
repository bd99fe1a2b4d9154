"""A real Linux guest on real OVN, driven only through the API."""

import json

import pytest

from hostler.cli.client import Client
from hostler.cli.local.cloud import LocalCloud
from hostler.cli.local.service_files import ServiceFiles
from hostler.cli.local.settings import UpOptions
from tests.support.ovn import Lab
from tests.support.ovn.hypervisors import add_hypervisors
from tests.support.processes.real_cloud import RealCloud
from tests.support.samples import linux
from tests.support.waiting import PATIENCE, until

pytestmark = pytest.mark.slow

FIRST, SECOND = "libvirt-1", "libvirt-2"


@pytest.fixture
def lab():
    with Lab(hosts=(FIRST, SECOND)) as lab:
        yield lab


@pytest.fixture
def real(lab, open_folder, monkeypatch):
    hypervisors, write_file = add_hypervisors(lab), ServiceFiles._program

    def with_the_hosts_own_options(files, kind, number, own, *cell):
        if "libvirt" in own:
            own["libvirt"] |= hypervisors[own["DEFAULT"]["host"]].options
        return write_file(files, kind, number, own, *cell)

    monkeypatch.setattr(ServiceFiles, "_program", with_the_hosts_own_options)
    ovn = "".join(f"{name} = {value}\n" for name, value in lab.central.options.items())
    options = open_folder / "options.conf"
    options.write_text(f"[libvirt]\nvirt_type = qemu\nshutdown_timeout = 0\n[ovn]\n{ovn}")
    uris = [daemon.uri for daemon in hypervisors.values()]
    with (
        LocalCloud(
            open_folder / "cloud", UpOptions(port=0, libvirt=uris, config_files=[options])
        ) as local,
        Client(**local.admin.auth(local.url)) as client,
    ):
        real = RealCloud(local, client, hypervisors)
        real.flavor("plain", ram=linux.MEMORY_MB)
        yield real
        real.clear()


@pytest.fixture
def network(real):
    made = real.create("network", name="net")
    real.create("subnet", network_id=made["id"], cidr="10.0.0.0/24", ip_version=4)
    return made


@pytest.fixture
def peer(lab, real, network):
    """Another member of the default group, which the test can speak for."""
    port = real.create("port", network_id=network["id"], **{"binding:host_id": FIRST})
    machine = lab.hosts[FIRST].plug(port["id"], port["mac_address"])
    machine.dhcp()
    return machine


@pytest.fixture
def image(real, cache):
    return real.upload_disk("linux", linux.linux_image(cache))


def interfaces(real, server):
    return real.compute("GET", f"/servers/{server.id}/os-interface")["interfaceAttachments"]


def address_of(nic):
    return nic["fixed_ips"][0]["ip_address"]


def await_lease(real, server, nic):
    line = f"{nic['mac_addr']} has {address_of(nic)} and MTU 1442"
    until(lambda: line in real.console(server.id), lambda: real.console(server.id), 3 * PATIENCE)


def attach(real, server, network):
    body = {"interfaceAttachment": {"net_id": network["id"]}}
    nic = real.compute("POST", f"/servers/{server.id}/os-interface", body)["interfaceAttachment"]
    real.settled(server.id)
    return nic


def connect(peer, nic, port):
    connection = peer.socket()
    connection.settimeout(PATIENCE)
    connection.connect((address_of(nic), port))
    return connection


def test_it_gets_leases_swaps_its_nic_and_keeps_a_connection_through_a_live_migration(
    real, network, image, peer, lab
):
    server = real.boot(image, networks=[{"uuid": network["id"]}])
    (first,) = interfaces(real, server)
    await_lease(real, server, first)
    second = attach(real, server, network)
    await_lease(real, server, second)

    real.compute("DELETE", f"/servers/{server.id}/os-interface/{first['port_id']}")
    real.settled(server.id)
    assert first["mac_addr"] not in real.domain(server.id).XMLDesc()
    with connect(peer, second, linux.DRIVE_PORT) as connection, connection.makefile() as answer:
        links = json.load(answer)["links"]
    assert [link["ethernet_mac_address"] for link in links] == [second["mac_addr"]]

    # The destination sees only one half of the connection until the guest arrives. The kernel's
    # tracker then goes easy on sequence numbers by itself, and the userspace one must be told to.
    for host in lab.hosts.values():
        host.daemons.run("ovs-appctl", "dpctl/ct-disable-tcp-seq-chk")
    with connect(peer, second, linux.ECHO_PORT) as connection, linux.echoing(connection):
        real.act(server.id, "os-migrateLive", {"host": None, "block_migration": "auto"})
        moved = real.settled(server.id)
    assert (moved.status, {server.host, moved.host}) == ("ACTIVE", {FIRST, SECOND})


def test_it_answers_on_an_attached_nic_after_a_cold_move_a_revert_and_an_unshelve(
    real, network, image, peer
):
    server = real.boot(image)
    nic = attach(real, server, network)
    for action, status in [
        ("migrate", "VERIFY_RESIZE"),
        ("revertResize", "ACTIVE"),
        ("shelve", "SHELVED_OFFLOADED"),
        ("unshelve", "ACTIVE"),
    ]:
        real.act(server.id, action)
        until(lambda wanted=status: real.settled(server.id).status == wanted, status)
        if action != "shelve":
            until(lambda: answers(peer, nic), f"an echo after {action}", 2 * PATIENCE)


def answers(peer, nic):
    with peer.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((address_of(nic), linux.ECHO_PORT)) == 0
