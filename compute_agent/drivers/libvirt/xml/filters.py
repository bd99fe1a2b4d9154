"""libvirt's network filters, which stop a guest on an operator's bridge from posing as another.

libvirt's own `clean-traffic` drops all IPv6, and lets a guest serve DHCP.
"""

import uuid
from collections.abc import Mapping
from ipaddress import IPv6Network, ip_interface
from xml.etree.ElementTree import Element, tostring

from oslo_utils.netutils import get_ipv6_addr_by_EUI64

from compute_agent.drivers import Nic
from compute_agent.drivers.libvirt.xml import add

# Definitions name these for life, so they can never change.
WITH_IPV6, WITHOUT_IPV6 = "hostler-anti-spoofing", "hostler-anti-spoofing-no-routers"

_Rule = tuple[str, str, Mapping[str, object]]  # action, protocol and match; the first wins
_ADVERT, _NEIGHBOUR_ADVERT, _REDIRECT = 134, 136, 137
_NO_IPV4 = "0.0.0.0"
_FROM_THE_GUEST: tuple[_Rule, ...] = (
    ("drop", "mac", {"match": "no", "srcmacaddr": "$MAC"}),
    # What only a DHCP server or a router sends.
    ("drop", "ip", {"protocol": "udp", "srcportstart": 67}),
    ("drop", "ip", {"protocol": "udp", "dstportstart": 68}),
    ("drop", "ipv6", {"protocol": "udp", "srcportstart": 547}),
    ("drop", "ipv6", {"protocol": "udp", "dstportstart": 546}),
    ("drop", "ipv6", {"protocol": "icmpv6", "type": _ADVERT}),
    ("drop", "ipv6", {"protocol": "icmpv6", "type": _REDIRECT}),
    # Before it has an address: DHCP, the probes for a duplicate, and the multicast that those need.
    ("accept", "ip", {"srcipaddr": _NO_IPV4, "protocol": "udp", "dstportstart": 67}),
    ("accept", "arp", {"arpsrcmacaddr": "$MAC", "arpsrcipaddr": _NO_IPV4, "opcode": "Request"}),
    *(
        ("accept", "ipv6", {"srcipaddr": "::", "protocol": "icmpv6", "type": kind})
        for kind in (131, 133, 135, 143)
    ),
    ("drop", "ip", {"srcipaddr": _NO_IPV4}),
    # With its own.
    ("accept", "ip", {"srcipaddr": "$OWN_IPV4"}),
    ("accept", "ipv6", {"srcipaddr": "$OWN_IPV6"}),
    ("accept", "arp", {"arpsrcmacaddr": "$MAC", "arpsrcipaddr": "$OWN_IPV4"}),
    ("accept", "rarp", {"arpsrcmacaddr": "$MAC"}),  # QEMU announces a guest that has migrated
    ("drop", "mac", {}),
)
# A filter cannot read which address a neighbour advertisement claims. So that a false one gains
# the guest nothing, it is sent only what is meant for its own addresses.
_TO_THE_GUEST: tuple[_Rule, ...] = (
    ("accept", "ipv6", {"dstipaddr": "$OWN_IPV6"}),
    ("accept", "ipv6", {"dstipaddr": "ff00::", "dstipmask": 8}),
    ("drop", "ipv6", {}),
)
# From an advert the guest would make an address that it may not use, and then prefer it to IPv4.
_NO_ROUTERS: _Rule = ("drop", "ipv6", {"protocol": "icmpv6", "type": _ADVERT})
# With no IPv6 address, it has none to answer for, and so cannot disturb those who have.
_NO_CLAIMS: _Rule = ("drop", "ipv6", {"protocol": "icmpv6", "type": _NEIGHBOUR_ADVERT})


def definition(name: str) -> str:
    root = Element("filter", name=name, chain="root")
    add(root, "uuid", uuid.uuid5(uuid.NAMESPACE_URL, f"urn:hostler:filter:{name}"))
    outbound, inbound = _FROM_THE_GUEST, _TO_THE_GUEST
    if name == WITHOUT_IPV6:
        outbound, inbound = (_NO_CLAIMS, *outbound), (_NO_ROUTERS, *inbound)
    for direction, rules in (("out", outbound), ("in", inbound)):
        for priority, (action, protocol, match) in enumerate(rules):
            rule = add(root, "rule", action=action, direction=direction, priority=priority)
            add(rule, protocol, **match)
    return tostring(root, encoding="unicode")


def add_reference(interface: Element, nic: Nic) -> None:
    addresses = [ip_interface(each) for each in nic.addresses]
    ipv4 = [str(each.ip) for each in addresses if each.version == 4]
    ipv6 = [each for each in addresses if each.version == 6]
    prefixes = [IPv6Network("fe80::/64"), *(each.network for each in ipv6)]
    derived = [get_ipv6_addr_by_EUI64(str(p), nic.mac) for p in prefixes if p.prefixlen == 64]
    own_ipv6 = dict.fromkeys(map(str, [*(each.ip for each in ipv6), *derived]))

    reference = add(interface, "filterref", filter=WITH_IPV6 if ipv6 else WITHOUT_IPV6)
    # Each variable needs a value.
    for name, values in (("OWN_IPV4", ipv4 or [_NO_IPV4]), ("OWN_IPV6", own_ipv6)):
        for value in values:
            add(reference, "parameter", name=name, value=value)
