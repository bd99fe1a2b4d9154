"""A real host's inventory and networks. They follow definitions and not load, so seldom change."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import Element, fromstring

import libvirt
from msgspec.structs import replace
from oslo_config.cfg import ConfigOpts

from compute_agent.drivers import Inventory
from compute_agent.drivers.libvirt.disks import GIB, MIB
from compute_agent.drivers.libvirt.domains import ignoring, metadata_of
from compute_agent.drivers.libvirt.host import foreign
from compute_agent.drivers.libvirt.host.capabilities import Capabilities
from compute_agent.drivers.libvirt.network.ovs import Chassis
from hostler.conf.inventory import make_inventory
from hostler.conf.networks import declared_networks
from hostler.conf.options.hosts import CAPACITY
from hostler.model.errors import ConfigError
from hostler.model.networking.declared import DeclaredNetwork

INTERFACES = Path("/sys/class/net")


class InventoryReader:
    def __init__(self, conf: ConfigOpts, disk_path: Path, storage: str | None) -> None:
        self.networks = {network.id: network for network in declared_networks(conf)}
        self._settings = dict(conf.libvirt) | {each.dest: conf[each.dest] for each in CAPACITY}
        self._address: str = conf.libvirt.host_ip
        self._disk_path, self._storage = disk_path, storage
        # Asking for a disk's size may wait for its QEMU, so it is asked once for each run.
        self._disk_sizes: dict[tuple[str, int], int] = {}

    def take(
        self, connection: libvirt.virConnect, capabilities: Capabilities, chassis: Chassis | None
    ) -> Inventory:
        """Blocks."""
        uses = []
        sizes: dict[tuple[str, int], int] = {}
        for domain in connection.listAllDomains():
            with ignoring(libvirt.VIR_ERR_NO_DOMAIN):
                if metadata_of(domain) is None:
                    definition = fromstring(domain.XMLDesc())
                    if domain.ID() >= 0 or domain.autostart():
                        uses.append(foreign.use_of(definition))
                    sizes |= dict(self._disks_beside_ours(domain, definition))
        self._disk_sizes = sizes
        by_path = {path: size for (path, _), size in sizes.items()}
        whole = self._whole(connection, capabilities, chassis)
        return foreign.without(whole, uses, math.ceil(sum(by_path.values()) / MIB))

    def _whole(
        self, connection: libvirt.virConnect, capabilities: Capabilities, chassis: Chassis | None
    ) -> Inventory:
        space = os.statvfs(self._disk_path)
        disk_gb = space.f_blocks * space.f_frsize // GIB
        try:
            whole = make_inventory(capabilities.hardware, disk_gb, self._settings)
        except ConfigError as error:
            raise ConfigError(f"the options do not suit this host: {error}") from None
        segments = chassis.segments if chassis else ()
        return replace(
            whole,
            hypervisor_type="QEMU",
            hypervisor_version=capabilities.version,
            address=self._address,
            storage=self._storage,
            machine_types=tuple(sorted(set(capabilities.machine_types.values()))),
            cpu_models=capabilities.cpu_models,
            traits=tuple(sorted(capabilities.traits.union(whole.traits))),
            networks=tuple(sorted([*self._present_networks(connection), *segments])),
            ovn_chassis=chassis.name if chassis else None,
        )

    def _present_networks(self, connection: libvirt.virConnect) -> Iterator[str]:
        active = []
        with ignoring(libvirt.VIR_ERR_NO_SUPPORT):
            active = connection.listNetworks()
        for network in self.networks.values():
            is_bridge = network.bridge and (INTERFACES / network.bridge / "bridge").is_dir()
            if is_bridge or network.libvirt_network in active:
                yield network.id

    def _disks_beside_ours(
        self, domain: libvirt.virDomain, definition: Element
    ) -> Iterator[tuple[tuple[str, int], int]]:
        """Those on our file system, at the size to which each may grow."""
        for source in definition.findall("devices/disk/source[@file]"):
            path = source.attrib["file"]
            key = (path, domain.ID())
            if key in self._disk_sizes:
                yield key, self._disk_sizes[key]
            elif _device_of(Path(path)) == _device_of(self._disk_path):
                with suppress(libvirt.libvirtError):  # its file is missing
                    yield key, domain.blockInfo(path)[0]


def mtus_of(connection: libvirt.virConnect, networks: Iterable[DeclaredNetwork]) -> dict[str, int]:
    """By ID, for those that are a bridge."""
    found = {}
    for network in networks:
        if bridge := network.bridge or _bridge_of(connection, network.libvirt_network):
            with suppress(FileNotFoundError):
                found[network.id] = int((INTERFACES / bridge / "mtu").read_text())
    return found


def _bridge_of(connection: libvirt.virConnect, name: str | None) -> str | None:
    with ignoring(libvirt.VIR_ERR_NO_NETWORK, libvirt.VIR_ERR_NO_SUPPORT):
        bridge = fromstring(connection.networkLookupByName(name).XMLDesc()).find("bridge")
        return None if bridge is None else bridge.get("name")
    return None


def _device_of(path: Path) -> int | None:
    for nearest in (path, *path.parents):
        with suppress(OSError):
            return nearest.stat().st_dev
    return None
