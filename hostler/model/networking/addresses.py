"""IP addresses as numbers, and those that a hypervisor claims to have seen."""

from collections.abc import Iterable
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from hostler.model.errors import bad_field
from hostler.model.guest_specs import Nic

Address = IPv4Address | IPv6Address
Prefix = IPv4Network | IPv6Network

MOST_SEEN_ADDRESSES = 64  # for one server

_IPV4_MAPPED = 0xFFFF << 32


def number_of(address: Address) -> int:
    """One line of numbers for both families: IPv4 stands where IPv6 maps it."""
    return int(address) | _IPV4_MAPPED if address.version == 4 else int(address)


def address_of(number: int) -> Address:
    address = IPv6Address(number)
    return address.ipv4_mapped or address


def parse_address(field: str, text: str) -> Address:
    with suppress(ValueError):
        if "%" not in text:
            return ip_address(text)
    raise bad_field(field, "an IP address")


def parse_prefix(field: str, text: str) -> Prefix:
    """As in Neutron, bits past the prefix's length are dropped."""
    with suppress(ValueError):
        if "/" in text and "%" not in text:
            return ip_network(text, strict=False)
    raise bad_field(field, "a prefix, such as 192.0.2.0/24")


def bare(address: str) -> str:
    """One of a NIC's addresses, without its prefix length."""
    return address.partition("/")[0]


def believable(nics: Iterable[Nic], seen: Iterable[tuple[str, str]]) -> set[tuple[str, str]]:
    """Of these pairs of a MAC and an address, those of NICs that were given no address.

    A hypervisor learns them from the guest, so they may be anything.
    """
    macs = {nic.mac for nic in nics if not nic.addresses}
    pairs = set()
    for mac, text in seen:
        try:
            address = ip_address(bare(text).partition("%")[0])
        except ValueError:
            continue
        if mac.lower() in macs and not (address.is_link_local or address.is_unspecified):
            pairs.add((mac.lower(), str(address)))
    return set(sorted(pairs)[:MOST_SEEN_ADDRESSES])


def eui64(prefix: int, mac: str) -> int:
    """The address that a guest with this MAC gives itself in that /64 (RFC 4291, appendix A)."""
    maker, serial = divmod(int(mac.replace(":", ""), 16), 1 << 24)
    return prefix | (maker ^ 0x020000) << 40 | 0xFFFE << 24 | serial


def usable_numbers(cidr: Prefix) -> range:
    """Those that a port may have: all but the first address and IPv4's broadcast address."""
    numbers = range(number_of(cidr[0]), number_of(cidr[-1]) + 1)
    if cidr.num_addresses <= 2:  # a link between two has neither (RFC 3021 and RFC 6164)
        return numbers
    return numbers[1:-1] if cidr.version == 4 else numbers[1:]
