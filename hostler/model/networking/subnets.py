"""Subnets, and the pools that their prefixes may come from."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

from hostler.model.networking.addresses import parse_address, parse_prefix
from hostler.model.networking.resources import Resource


class Ipv6Mode(StrEnum):
    SLAAC = "slaac"
    STATELESS = "dhcpv6-stateless"
    STATEFUL = "dhcpv6-stateful"


class AllocationPool(Struct, frozen=True):
    start: str
    end: str  # inclusive


class StaticRoute(Struct, frozen=True):
    destination: str
    nexthop: str


def parse_route(field: str, given: Mapping[str, str]) -> StaticRoute:
    destination = parse_prefix(field, given["destination"])
    return StaticRoute(str(destination), str(parse_address(field, given["nexthop"])))


class Subnet(Resource, frozen=True, kw_only=True):
    """Addresses and prefixes are as `ipaddress` prints them, here and in every resource."""

    kind = "subnet"

    network_id: str
    ip_version: int
    cidr: str
    gateway_ip: str | None = None
    allocation_pools: tuple[AllocationPool, ...] = ()
    enable_dhcp: bool = True
    dns_nameservers: tuple[str, ...] = ()
    host_routes: tuple[StaticRoute, ...] = ()
    ipv6_address_mode: Ipv6Mode | None = None
    ipv6_ra_mode: Ipv6Mode | None = None
    subnetpool_id: str | None = None

    @property
    def is_autoconfigured(self) -> bool:
        """Whether a port's address on it follows from its MAC."""
        mode = self.ipv6_address_mode or self.ipv6_ra_mode
        return mode in (Ipv6Mode.SLAAC, Ipv6Mode.STATELESS)


class SubnetPool(Resource, frozen=True, kw_only=True):
    kind = "subnetpool"

    ip_version: int
    prefixes: tuple[str, ...]
    min_prefixlen: int
    default_prefixlen: int
    max_prefixlen: int
    default_quota: int | None = None
    shared: bool = False
    is_default: bool = False
