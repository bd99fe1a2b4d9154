"""What a subnet must be, whatever else is stored."""

from ipaddress import ip_address, ip_network
from itertools import pairwise

from conductor.networking.free_addresses import numbers_of
from hostler.model.errors import Conflict, Invalid, bad_field
from hostler.model.networking.addresses import Prefix, address_of, number_of, usable_numbers
from hostler.model.networking.subnets import AllocationPool, Subnet

# No guest can use these. ::/8 also has the numbers that stand for IPv4 addresses.
_RESERVED = [
    ip_network(text)
    for text in ("0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/4", "::/8", "fe80::/10", "ff00::/8")
]
_FEWEST_FOR_DHCP = 4


def default_gateway(cidr: Prefix) -> str:
    return str(address_of(usable_numbers(cidr)[0]))


def default_pools(cidr: Prefix, gateway_ip: str | None) -> tuple[AllocationPool, ...]:
    """All that is usable, less the gateway."""
    usable = usable_numbers(cidr)
    parts = [usable]
    if gateway_ip and (gateway := number_of(ip_address(gateway_ip))) in usable:
        parts = [range(usable.start, gateway), range(gateway + 1, usable.stop)]
    return tuple(
        AllocationPool(str(address_of(part[0])), str(address_of(part[-1])))
        for part in parts
        if part
    )


def check_prefix(field: str, prefix: Prefix, ip_version: int) -> None:
    if prefix.version != ip_version:
        raise bad_field(field, f"IPv{ip_version}, and {prefix} is not")
    for reserved in _RESERVED:
        if reserved.overlaps(prefix):
            raise bad_field(field, f"outside {reserved}, which is reserved")


def check(subnet: Subnet) -> None:
    cidr = ip_network(subnet.cidr)
    if subnet.enable_dhcp and cidr.num_addresses < _FEWEST_FOR_DHCP:
        raise bad_field("enable_dhcp", f"false, since {cidr} is too small for DHCP")
    _check_versions(subnet)
    _check_modes(subnet, cidr)
    _check_gateway(subnet, cidr)
    _check_pools(subnet, cidr)


def _check_versions(subnet: Subnet) -> None:
    routes, pools = subnet.host_routes, subnet.allocation_pools
    for field, texts in {
        "gateway_ip": [subnet.gateway_ip] if subnet.gateway_ip else [],
        "allocation_pools": [text for pool in pools for text in (pool.start, pool.end)],
        "dns_nameservers": subnet.dns_nameservers,
        "host_routes": [text for route in routes for text in (route.destination, route.nexthop)],
    }.items():
        for text in texts:
            if ip_network(text).version != subnet.ip_version:
                raise bad_field(field, f"IPv{subnet.ip_version}, and {text} is not")
    for field, values in (("dns_nameservers", subnet.dns_nameservers), ("host_routes", routes)):
        if len(set(values)) < len(values):
            raise bad_field(field, "free of duplicates")


def _check_modes(subnet: Subnet, cidr: Prefix) -> None:
    """Either mode may be set alone, or both alike."""
    modes = {subnet.ipv6_ra_mode, subnet.ipv6_address_mode} - {None}
    if modes and (subnet.ip_version == 4 or not subnet.enable_dhcp):
        raise Invalid("ipv6_ra_mode and ipv6_address_mode need ip_version 6 and enable_dhcp.")
    if len(modes) > 1:
        raise Invalid("ipv6_ra_mode and ipv6_address_mode must be the same if both are set.")
    if subnet.is_autoconfigured and cidr.prefixlen != 64:
        raise bad_field("cidr", "a /64, since its addresses follow from MACs")


def _check_gateway(subnet: Subnet, cidr: Prefix) -> None:
    if subnet.gateway_ip is None:
        return
    gateway = ip_address(subnet.gateway_ip)
    if gateway.version == 6 and gateway.is_link_local:  # as an IPv6 router is often known
        return
    if number_of(gateway) not in usable_numbers(cidr):
        raise bad_field("gateway_ip", f"within {_usable(cidr)}")
    if subnet.is_autoconfigured and gateway.packed[11:13] == b"\xff\xfe":
        raise bad_field("gateway_ip", "an address that follows from no MAC")


def _check_pools(subnet: Subnet, cidr: Prefix) -> None:
    usable = usable_numbers(cidr)
    gateway = number_of(ip_address(subnet.gateway_ip)) if subnet.gateway_ip else -1
    pools = sorted(subnet.allocation_pools, key=lambda pool: numbers_of(pool).start)
    for pool in pools:
        numbers = numbers_of(pool)
        if not numbers or numbers[0] not in usable or numbers[-1] not in usable:
            raise bad_field("allocation_pools", f"rising ranges within {_usable(cidr)}")
        if gateway in numbers:
            raise Conflict(
                f"The gateway {subnet.gateway_ip} is in the allocation pool "
                f"{pool.start}-{pool.end}."
            )
    for lower, upper in pairwise(pools):
        if numbers_of(upper).start in numbers_of(lower):
            raise Conflict(f"Two allocation pools have {upper.start}.")


def _usable(cidr: Prefix) -> str:
    usable = usable_numbers(cidr)
    return f"{address_of(usable[0])}-{address_of(usable[-1])}"
