"""A router's ports, and what must hold among them and its routes."""

from collections.abc import Collection, Iterable
from ipaddress import ip_address, ip_network
from itertools import product

from hostler.ledger.networking import resources, routers
from hostler.ledger.session import Reader
from hostler.model.errors import Invalid
from hostler.model.networking.ports import ROUTER_GATEWAY, ROUTER_INTERFACE, Port
from hostler.model.networking.subnets import StaticRoute, Subnet


class RouterPorts:
    """As they were when it was made."""

    def __init__(self, db: Reader, router_id: str) -> None:
        self._db, ports = db, routers.ports_of(db, [router_id])
        self.interfaces = [port for port in ports if port.device_owner == ROUTER_INTERFACE]
        self.gateway = next((port for port in ports if port.device_owner == ROUTER_GATEWAY), None)
        self._fixed_ips = [fixed for port in ports for fixed in port.fixed_ips]
        self.subnets = resources.subnets.get_many(db, {ip.subnet_id for ip in self._fixed_ips})

    def ipv6_interface(self, network_id: str) -> Port | None:
        """One port has all its IPv6 subnets of a network, and advertises them together."""
        for port in self.interfaces:
            versions = {self.subnets[id_].ip_version for id_ in subnet_ids(port)}
            if port.network_id == network_id and 6 in versions:
                return port
        return None

    def require_apart(self, new: Collection[Subnet]) -> None:
        """From its subnets, among which are all those of its external network."""
        outside = [self.gateway.network_id] if self.gateway else []
        own = [*self.subnets.values(), *resources.subnets.having(self._db, "network_id", outside)]
        prefixes = ([(each, ip_network(each.cidr)) for each in some] for some in (new, own))
        for (subnet, prefix), (other, its_prefix) in product(*prefixes):
            if subnet.id == other.id:
                raise Invalid(f"Router already has a port on subnet {subnet.id}.")
            if prefix.overlaps(its_prefix):
                raise Invalid(
                    f"Cidr {subnet.cidr} of subnet {subnet.id} overlaps with cidr {other.cidr} of "
                    f"subnet {other.id}, which the router is on."
                )

    def unusable(self, routes: Iterable[StaticRoute]) -> StaticRoute | None:
        """The first whose next hop is not a neighbour of the router."""
        prefixes = [ip_network(subnet.cidr) for subnet in self.subnets.values()]
        own = {fixed.ip_address for fixed in self._fixed_ips}
        for route in routes:
            nexthop = ip_address(route.nexthop)
            if route.nexthop in own or not any(nexthop in prefix for prefix in prefixes):
                return route
        return None


def subnet_ids(port: Port) -> list[str]:
    return [fixed.subnet_id for fixed in port.fixed_ips]
