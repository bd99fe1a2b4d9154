"""The largest packets that a host's networks carry. Each call blocks."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import fromstring

import libvirt

from compute_agent.drivers.libvirt.domains import passing_over
from hostler.model.networks import Network

INTERFACES = Path("/sys/class/net")


def of_networks(connection: libvirt.virConnect, networks: Iterable[Network]) -> dict[str, int]:
    """By ID, for those that are a bridge."""
    found = {}
    for network in networks:
        if bridge := network.bridge or _bridge_of(connection, network.libvirt_network):
            with suppress(FileNotFoundError):
                found[network.id] = int((INTERFACES / bridge / "mtu").read_text())
    return found


def _bridge_of(connection: libvirt.virConnect, name: str | None) -> str | None:
    with passing_over(libvirt.VIR_ERR_NO_NETWORK, libvirt.VIR_ERR_NO_SUPPORT):
        bridge = fromstring(connection.networkLookupByName(name).XMLDesc()).find("bridge")
        return None if bridge is None else bridge.get("name")
    return None
