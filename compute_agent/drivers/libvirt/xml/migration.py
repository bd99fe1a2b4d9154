"""A running guest's definition, as it is to be on a live migration's destination."""

from pathlib import Path
from xml.etree.ElementTree import Element, fromstring, tostring

from compute_agent.drivers.base import DriverError
from compute_agent.drivers.libvirt.migration.handoff import Handoff
from compute_agent.drivers.libvirt.xml import devices
from compute_agent.drivers.libvirt.xml import domain as xml_domain
from compute_agent.drivers.libvirt.xml import metadata as xml_metadata
from compute_agent.drivers.libvirt.xml.elements import add

_PLACEMENT = ("cputune", "numatune", "memoryBacking")


def rewrite(xml: str, handoff: Handoff, mark: xml_metadata.Metadata, old: Path, new: Path) -> str:
    """`old` and `new` are its disks' folders. Nothing that the guest can see is changed."""
    domain = fromstring(xml)
    _place(domain, handoff)
    _move_files(domain, old, new)
    for driver in domain.findall("devices/disk/driver"):
        driver.set("cache", devices.cache_mode(handoff.direct_io))
    for nic in domain.findall("devices/interface"):
        _join(nic, handoff, mark)
    for metadata in domain.findall("metadata"):
        _drop(metadata, f"{{{xml_metadata.NAMESPACE}}}guest")
        metadata.append(xml_metadata.as_element(mark))
    return tostring(domain, encoding="unicode")


def _place(domain: Element, handoff: Handoff) -> None:
    # libvirt lets the size of pages change on the way, but not what kind of memory holds them.
    kind = domain.find("memoryBacking/source")
    _drop(domain, *_PLACEMENT)
    vcpus = int(domain.findtext("vcpu", "1"))
    xml_domain.add_placement(domain, vcpus, handoff.fit, handoff.shared_cpus)
    if (backing := domain.find("memoryBacking")) is not None:
        _drop(backing, "source")
    if kind is not None:
        (add(domain, "memoryBacking") if backing is None else backing).append(kind)


def _move_files(domain: Element, old: Path, new: Path) -> None:
    def moved(path: str) -> str:
        if Path(path).parent != old:
            raise DriverError(f"The guest uses {path}, which is not among its own files.")
        return str(new / Path(path).name)

    for pattern in ("devices/disk//source[@file]", "devices/*/log[@file]"):
        for element in domain.findall(pattern):
            element.set("file", moved(element.attrib["file"]))
    for nvram in domain.findall("os/nvram"):
        nvram.text = moved(nvram.text or "")


def _join(nic: Element, handoff: Handoff, mark: xml_metadata.Metadata) -> None:
    mac = next((each.get("address") for each in nic.findall("mac")), None)
    if (link := handoff.links.get(mac or "")) is None:
        raise DriverError(f"The destination has no network for the NIC {mac}.")
    if link.mtu and link.mtu < (told := mark.mtus.get(mac or "", 0)):
        raise DriverError(
            f"The NIC {mac} has an MTU of {told}, and the destination's network only {link.mtu}."
        )
    _drop(nic, "source", "target")
    nic.set("type", "bridge" if link.bridge else "network")
    add(nic, "source", bridge=link.bridge, network=link.network)


def _drop(parent: Element, *tags: str) -> None:
    for child in [each for each in parent if each.tag in tags]:
        parent.remove(child)
