"""The devices in a guest's definition."""

from collections import Counter
from collections.abc import Mapping
from string import ascii_lowercase
from xml.etree.ElementTree import Element

from compute_agent.drivers.base import DriverError
from compute_agent.drivers.libvirt.disks import Disk, Disks
from compute_agent.drivers.libvirt.xml.elements import add
from hostler.model.guest_specs import GuestSpec, Machine, Nic
from hostler.model.networks import Network
from hostler.model.specs import devices as properties

ETHERNET_MTU = 1500
MOST_QUEUES = 256  # of a tap device

_NAMES_BY_BUS = {"virtio": "vd", "scsi": "sd", "sata": "sd", "ide": "hd"}
_USUAL = {
    "disk_bus": "virtio",
    "scsi_model": "virtio-scsi",
    "vif_model": "virtio",
    "video_model": "vga",  # some boot loaders fail with none
    "rng_model": "virtio",
}


def devices(
    spec: GuestSpec, machine: Machine, disks: Disks, networks: Mapping[str, Network]
) -> Element:
    if unknown := sorted(dict(spec.devices).keys() - properties.READERS.keys()):
        raise DriverError(f"This agent is too old to honour hw_{', hw_'.join(unknown)}.")
    built_in_bus = "sata" if properties.family_of(machine.machine_type) == "q35" else "ide"
    chosen = _USUAL | dict(spec.devices)
    # Debian's cloud kernel has no SATA driver, and would never see its config drive there.
    chosen.setdefault(
        "cdrom_bus", "scsi" if chosen["disk_bus"] in ("virtio", "scsi") else built_in_bus
    )
    parent = Element("devices")
    _add_disks(parent, disks, chosen)
    queues = min(spec.vcpus, MOST_QUEUES) if chosen.get("vif_multiqueue_enabled") == "on" else 1
    for nic in spec.nics:
        _add_nic(parent, nic, networks, chosen["vif_model"], queues)

    add(add(parent, "serial", type="pty"), "log", file=disks.console_log, append="on")
    add(add(parent, "video"), "model", type=chosen["video_model"])
    add(add(parent, "rng", model=chosen["rng_model"]), "backend", "/dev/urandom", model="random")
    add(parent, "panic", model="isa")
    add(parent, "controller", type="usb", model="none")
    add(parent, "memballoon", model="none")
    if chosen.get("qemu_guest_agent") == "on":
        channel = add(parent, "channel", type="unix")
        add(channel, "target", type="virtio", name="org.qemu.guest_agent.0")
    return parent


def cache_mode(direct_io: bool) -> str:
    return "none" if direct_io else "writeback"


def network_of(nic: Nic, networks: Mapping[str, Network]) -> Network:
    if (network := networks.get(nic.network_id)) is None:
        raise DriverError(f"No [network.NAME] section of this host has the ID {nic.network_id}.")
    return network


def _add_disks(parent: Element, disks: Disks, chosen: Mapping[str, str]) -> None:
    counts: Counter[str] = Counter()
    for number, disk in enumerate(disks.attached):
        bus = chosen["cdrom_bus" if disk.cdrom else "disk_bus"]
        prefix = _NAMES_BY_BUS[bus]
        element = _add_disk(parent, disk, disks.direct_io)
        add(element, "target", dev=prefix + ascii_lowercase[counts[prefix]], bus=bus)
        counts[prefix] += 1
        if number == 0:
            add(element, "boot", order=1)
    if parent.find("disk/target[@bus='scsi']") is not None:
        add(parent, "controller", type="scsi", index=0, model=chosen["scsi_model"])


def _add_disk(parent: Element, disk: Disk, direct_io: bool) -> Element:
    element = add(parent, "disk", type="file", device="cdrom" if disk.cdrom else "disk")
    cache, discard = cache_mode(direct_io), None if disk.cdrom else "unmap"
    add(element, "driver", name="qemu", type=disk.format, cache=cache, discard=discard)
    add(element, "source", file=disk.path)
    if disk.base:
        backing = add(element, "backingStore", type="file")
        add(backing, "format", type=disk.base.format)
        # Other guests and the image cache share this file, so libvirt must not take it over.
        add(add(backing, "source", file=disk.base.path), "seclabel", model="dac", relabel="no")
        add(backing, "backingStore")  # the chain ends here, whatever the image says
    if disk.cdrom:
        add(element, "readonly")
    return element


def _add_nic(
    parent: Element, nic: Nic, networks: Mapping[str, Network], model: str, queues: int
) -> None:
    network = network_of(nic, networks)
    element = add(parent, "interface", type="bridge" if network.bridge else "network")
    add(element, "source", bridge=network.bridge, network=network.libvirt_network)
    add(element, "mac", address=nic.mac)
    add(element, "model", type=model)
    if nic.mtu not in (None, ETHERNET_MTU):
        add(element, "mtu", size=nic.mtu)  # a virtio NIC tells its driver
    add(element, "rom", enabled="no")  # a guest never boots from the network
    if queues > 1:
        add(element, "driver", queues=queues)
