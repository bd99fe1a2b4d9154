"""A flavor's limits, in the parts of a definition that they apply to."""

from collections.abc import Mapping
from xml.etree.ElementTree import Element

from compute_agent.drivers.libvirt.xml import add, child


def apply(domain: Element, limits: Mapping[str, int]) -> None:
    """Each disk has the whole of its limit to itself, as each NIC has."""
    for name, value in _under("cpu_", limits).items():
        add(child(domain, "cputune"), name, value)
    for disk in domain.findall("devices/disk"):  # the config drive's reads reach the host too
        for name, value in _under("disk_", limits).items():
            add(child(disk, "iotune"), name, value)
    if "rng_bytes" in limits:
        for rng in domain.findall("devices/rng"):
            add(rng, "rate", **_under("rng_", limits))


def apply_to_nic(nic: Element, limits: Mapping[str, int]) -> None:
    for way in ("inbound", "outbound"):
        if figures := _under(f"vif_{way}_", limits):
            add(child(nic, "bandwidth"), way, **figures)


def _under(prefix: str, limits: Mapping[str, int]) -> dict[str, int]:
    return {name.removeprefix(prefix): limits[name] for name in limits if name.startswith(prefix)}
