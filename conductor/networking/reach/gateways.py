"""What a router's external gateway does to a packet: NAT, and a check of its addresses."""

from ipaddress import ip_address, ip_network

from conductor.networking.reach import filters, routes
from conductor.networking.reach.routes import Origin
from conductor.networking.reach.rows import Rows
from conductor.networking.reach.trail import Packet, Stop, Trail, blocked, named
from hostler.model.networking.addresses import Address
from hostler.model.networking.ports import Port
from hostler.model.networking.routers import FloatingIp, Router


class Gateways:
    """Those that one connection passes. They remember its SNAT, for the reply."""

    def __init__(self, rows: Rows, trail: Trail, packet: Packet) -> None:
        self._rows, self._trail, self._packet = rows, trail, packet
        self._before_snat: dict[tuple[str, Address], Address] = {}  # by router and outer address

    def enter(self, router: Router) -> None:
        packet = self._packet
        if routes.behind(self._rows, router, packet.source) is Origin.CONNECTED:
            message = f"{named(router)} has a subnet with {packet.source}, so it takes nothing"
            raise blocked("inner-source", router, f"{message} from that address at its gateway.")
        if self._hides(router, packet.destination):
            raise self._behind_snat(router, packet.destination)
        inner = self._before_snat.get((router.id, packet.destination))
        if packet.is_reply and inner:
            packet.destination = inner
            self._trail.passed("snat", router, f"{named(router)} hands it back to {inner}.")
        elif floating_ip := self._floating_ip(router, "floating_ip_address", packet.destination):
            self.to_fixed_ip(floating_ip)

    def leave(self, router: Router, gateway: Port) -> None:
        packet, inner = self._packet, self._packet.source
        if not routes.behind(self._rows, router, inner) and not filters.has_address(gateway, inner):
            message = f"{named(router)} has no subnet or route for {inner}, so it lets nothing"
            raise blocked("foreign-source", router, f"{message} out from that address.")
        if self._is_neighbour(router, gateway, inner):
            message = f"{inner} is an address of the external network, so {named(router)} lets"
            raise blocked("foreign-source", router, f"{message} nothing out from it without SNAT.")
        if floating_ip := self._floating_ip(router, "fixed_ip_address", inner):
            self.from_floating_ip(floating_ip)
        elif self._hides(router, inner):
            outer = (ip_address(fixed.ip_address) for fixed in gateway.fixed_ips)
            packet.source = next((each for each in outer if each.version == 4), inner)
            self._before_snat[router.id, packet.source] = inner
            self._trail.passed("snat", router, f"By SNAT, it now comes from {packet.source}.")

    def to_fixed_ip(self, floating_ip: FloatingIp) -> None:
        self._packet.destination = inner = ip_address(floating_ip.fixed_ip_address or "")
        self._trail.passed("floating-ip", floating_ip, f"{named(floating_ip)} stands for {inner}.")

    def from_floating_ip(self, floating_ip: FloatingIp) -> None:
        self._packet.source = ip_address(floating_ip.floating_ip_address)
        self._trail.passed("floating-ip", floating_ip, f"It now comes from {named(floating_ip)}.")

    def _is_neighbour(self, router: Router, gateway: Port, address: Address) -> bool:
        if self._hides(router, address) or filters.has_address(gateway, address):
            return False
        subnets = (self._rows.subnet(fixed.subnet_id) for fixed in gateway.fixed_ips)
        return any(address in ip_network(subnet.cidr) for subnet in subnets)

    def _hides(self, router: Router, address: Address) -> bool:
        translated = router.enable_snat and address.version == 4
        return translated and routes.behind(self._rows, router, address) is not None

    def _floating_ip(self, router: Router, field: str, address: Address) -> FloatingIp | None:
        served = self._rows.floating_ips("router_id", router.id)
        return next((each for each in served if getattr(each, field) == str(address)), None)

    def _behind_snat(self, router: Router, address: Address) -> Stop:
        message = f"{address} is behind the SNAT of {named(router)}."
        if floating_ip := self._floating_ip(router, "fixed_ip_address", address):
            return blocked("behind-snat", router, f"{message} Use its {named(floating_ip)}.")
        networks = {port.id: port.network_id for port in self._rows.ports_of_router(router)}
        external = networks[router.gateway_port_id or ""]
        fixes = (
            f"openstack floating ip create --port {port.id} {external}"
            for port in self._rows.ports_with(address)
            if port.network_id in networks.values()
        )
        return blocked(
            "behind-snat", router, f"{message} It needs a floating IP.", next(fixes, None)
        )
