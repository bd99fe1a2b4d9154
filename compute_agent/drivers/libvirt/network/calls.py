"""Calls on domains' NICs. Each blocks, takes the connection first, and is safe to repeat."""

from contextlib import suppress
from xml.etree.ElementTree import Element, fromstring, tostring

import libvirt
from libvirt import virConnect, virDomain

from compute_agent.drivers import DriverError
from compute_agent.drivers.libvirt.domains import existing, ignoring, metadata_of
from compute_agent.drivers.libvirt.xml import child, drop, filters, interface

_LIVE, _CONFIG = libvirt.VIR_DOMAIN_AFFECT_LIVE, libvirt.VIR_DOMAIN_AFFECT_CONFIG
_POWERED_OFF = libvirt.VIR_ERR_OPERATION_INVALID  # a guest may do so at any time


def define_filters(connection: virConnect) -> None:
    """libvirt keeps them, applies any change to running guests, and starts none without its own."""
    for name in (filters.WITH_IPV6, filters.WITHOUT_IPV6):
        connection.nwfilterDefineXML(filters.definition(name))


def is_on_ovn(connection: virConnect, server_id: str) -> bool:
    return any(map(interface.ovn_port_of, _stored(existing(connection, server_id).domain).values()))


def ovn_ports(connection: virConnect, server_id: str, mac: str | None = None) -> dict[str, str]:
    """The IDs of those that are plugged in now, by tap: all, or that of one NIC."""
    return {
        interface.tap_of(element): port_id
        for its_mac, element in _live(existing(connection, server_id).domain).items()
        if (port_id := interface.ovn_port_of(element))
        and (its_mac == mac if mac else not interface.is_down(element))
    }


def detached_taps(connection: virConnect) -> list[str]:
    """Those on OVN, of NICs that their guests have not let go."""
    found = []
    for domain in connection.listAllDomains(libvirt.VIR_CONNECT_LIST_DOMAINS_ACTIVE):
        with ignoring(libvirt.VIR_ERR_NO_DOMAIN):
            nics = _live(domain).items() if metadata_of(domain) else ()
            found += [
                interface.tap_of(nic)
                for mac, nic in nics
                if interface.is_down(nic)
                and interface.ovn_port_of(nic)
                and mac not in _stored(domain)
            ]
    return found


def taps(connection: virConnect) -> set[str]:
    """Of all domains, whether or not they are Hostler's."""
    found: set[str] = set()
    for domain in connection.listAllDomains(libvirt.VIR_CONNECT_LIST_DOMAINS_ACTIVE):
        with ignoring(libvirt.VIR_ERR_NO_DOMAIN):
            found.update(map(interface.tap_of, _live(domain).values()))
    return found


def has_live(connection: virConnect, server_id: str, mac: str) -> bool:
    return mac in _live(existing(connection, server_id).domain)


def attach(connection: virConnect, server_id: str, xml: str) -> None:
    domain, mac = _not_suspended(connection, server_id), interface.mac_of(fromstring(xml))
    if (present := _live(domain).get(mac)) is None:
        if domain.isActive():
            with ignoring(_POWERED_OFF):
                domain.attachDeviceFlags(xml, _LIVE)
    elif interface.is_down(present):
        raise DriverError(f"The guest has yet to let go of an earlier NIC with the MAC {mac}.")
    if mac not in _stored(domain):
        domain.attachDeviceFlags(xml, _CONFIG)


def cut_off(connection: virConnect, server_id: str, mac: str) -> None:
    """Take its link down, which needs no help from the guest, and have it gone at the next boot."""
    domain = _not_suspended(connection, server_id)
    if (element := _live(domain).get(mac)) is not None and not interface.is_down(element):
        child(element, "link").set("state", "down")
        with ignoring(_POWERED_OFF):
            domain.updateDeviceFlags(_text(element), _LIVE)
    if (element := _stored(domain).get(mac)) is not None:
        domain.detachDeviceFlags(_text(element), _CONFIG)


def ask_to_release(connection: virConnect, server_id: str, mac: str) -> None:
    domain = existing(connection, server_id).domain
    if (element := _live(domain).get(mac)) is not None:
        with suppress(libvirt.libvirtError):  # QEMU may refuse to ask twice
            domain.detachDeviceAlias(child(element, "alias").get("name"), _LIVE)


def isolate_detached(connection: virConnect, server_id: str) -> None:
    """Before a saved guest goes on, or libvirt would plug in again what it has not let go."""
    domain = existing(connection, server_id).domain
    if domain.isActive() or not domain.hasManagedSaveImage():
        return
    saved = fromstring(domain.managedSaveGetXMLDesc(libvirt.VIR_DOMAIN_SAVE_IMAGE_XML_SECURE))
    nics = interface.by_mac(saved)
    if detached := nics.keys() - _stored(domain):
        for mac in detached:
            interface.join_nothing(nics[mac])
        domain.managedSaveDefineXML(_text(saved))


def reload_config_drive(connection: virConnect, server_id: str, path: str) -> None:
    """QEMU holds the old file open until the disc is taken out."""
    domain = existing(connection, server_id).domain
    drive = fromstring(domain.XMLDesc()).find("devices/disk[@device='cdrom']")
    if drive is None or not domain.isActive():
        return
    flags = _LIVE | libvirt.VIR_DOMAIN_DEVICE_MODIFY_FORCE
    drop(drive, "source", "backingStore")
    with ignoring(_POWERED_OFF):
        domain.updateDeviceFlags(_text(drive), flags)
        child(drive, "source").set("file", path)
        child(drive, "target").attrib.pop("tray", None)
        domain.updateDeviceFlags(_text(drive), flags)


def _not_suspended(connection: virConnect, server_id: str) -> virDomain:
    domain = existing(connection, server_id).domain
    if domain.hasManagedSaveImage():
        raise DriverError("The NICs of a suspended guest cannot change.")
    return domain


def _live(domain: virDomain) -> dict[str, Element]:
    root = fromstring(domain.XMLDesc())
    return interface.by_mac(root) if root.get("id", "-1") != "-1" else {}


def _stored(domain: virDomain) -> dict[str, Element]:
    return interface.by_mac(fromstring(domain.XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE)))


def _text(element: Element) -> str:
    return tostring(element, encoding="unicode")
