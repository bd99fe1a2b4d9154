"""The routing tables of guests and of routers."""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import NamedTuple

from conductor.networking.reach.rows import Rows
from hostler.model.networking.addresses import Address
from hostler.model.networking.ports import Port
from hostler.model.networking.routers import Router
from hostler.model.networking.subnets import Subnet

_EVERYWHERE = {4: ip_network("0.0.0.0/0"), 6: ip_network("::/0")}


class Origin(IntEnum):
    """Of two routes for one prefix, the greater wins."""

    GATEWAY = 0
    STATIC = 1
    CONNECTED = 2


class Route(NamedTuple):
    prefix: IPv4Network | IPv6Network
    origin: Origin
    next_hop: Address | None  # None on the port's own subnet
    port: Port
    subnet: Subnet
    source: Address  # the port's address on that subnet


def of_guest(rows: Rows, ports: Iterable[Port]) -> Iterator[Route]:
    """As DHCP and the config drive tell them to the guest."""
    for link in _connected(rows, ports):
        yield link
        yield from _default(link)
        rows.spend(len(link.subnet.host_routes))
        for each in link.subnet.host_routes:
            yield _through(link, each.destination, each.nexthop)


def of_router(rows: Rows, router: Router) -> Iterator[Route]:
    rows.spend(len(router.routes))
    static = [(ip_address(each.nexthop), each) for each in router.routes]
    for link in _connected(rows, rows.ports_of_router(router)):
        yield link
        if link.port.id == router.gateway_port_id:
            yield from _default(link)
        for next_hop, each in static:
            if next_hop in link.prefix:
                yield _through(link, each.destination, each.nexthop)


def behind(rows: Rows, router: Router, address: Address) -> Origin | None:
    """How the address lies on the router's inner side, if it does. A default route is no sign."""
    inner = (
        route.origin
        for route in of_router(rows, router)
        if route.port.id != router.gateway_port_id
        and route.prefix.prefixlen
        and address in route.prefix
    )
    return max(inner, default=None)


def best(routes: Iterable[Route], destination: Address) -> list[Route]:
    """Those that tie for the longest prefix, in their order."""
    matching = [route for route in routes if destination in route.prefix]
    top = max(map(_rank, matching), default=None)
    return [route for route in matching if _rank(route) == top]


def _rank(route: Route) -> tuple[int, int]:
    return route.prefix.prefixlen, route.origin


def _connected(rows: Rows, ports: Iterable[Port]) -> Iterator[Route]:
    for port in ports:
        for fixed in port.fixed_ips:
            subnet, source = rows.subnet(fixed.subnet_id), ip_address(fixed.ip_address)
            yield Route(ip_network(subnet.cidr), Origin.CONNECTED, None, port, subnet, source)


def _default(link: Route) -> Iterator[Route]:
    if gateway := link.subnet.gateway_ip:
        everywhere = _EVERYWHERE[link.source.version]
        yield link._replace(prefix=everywhere, origin=Origin.GATEWAY, next_hop=ip_address(gateway))


def _through(link: Route, prefix: str, next_hop: str) -> Route:
    address = ip_address(next_hop)
    on_link = address.is_unspecified
    return link._replace(
        prefix=ip_network(prefix), origin=Origin.STATIC, next_hop=None if on_link else address
    )
