"""One packet's way over networks and through routers, and its reply's way back."""

from ipaddress import ip_address, ip_network

from conductor.networking.reach import filters, guests, routes
from conductor.networking.reach.gateways import Gateways
from conductor.networking.reach.routes import Origin, Route
from conductor.networking.reach.rows import HIDDEN, OF_ROUTERS, Rows
from conductor.networking.reach.trail import Packet, Stop, Trail, blocked, named, unknown
from hostler.model.networking.addresses import Address
from hostler.model.networking.networks import Network
from hostler.model.networking.ports import FLOATING_IP, Port
from hostler.model.networking.routers import FloatingIp, Router
from hostler.model.servers import Server

MOST_ROUTERS = 16  # each way

End = Server | Router | None  # who takes the packet. None is a machine outside the cloud


class Walk:
    """Each step calls the next and returns the `End`, or raises `Stop`."""

    def __init__(self, rows: Rows, trail: Trail, packet: Packet, target: Server | None) -> None:
        self._rows, self._trail, self._packet, self._target = rows, trail, packet, target
        self._routers = 0
        self._gateways = Gateways(rows, trail, packet)
        self._way_out: FloatingIp | None = None  # by which it came in, past a hidden router
        self._exit: Port | None = None  # by which the packet left the cloud
        self._may_enter = True
        trail.packet = packet

    def from_server(self, server: Server, route: Route) -> End:
        guests.send(self._rows, self._trail, self._packet, server, route)
        return self._cross(route)

    def from_outside(self, ports: list[Port]) -> End:
        """`ports` are those of servers that have the destination as a fixed IP."""
        floating = self._rows.floating_ips("floating_ip_address", str(self._packet.destination))
        for port in ports or filter(None, (self._rows.port(each.port_id) for each in floating)):
            self._check_is_outside(port)
        self._go_outside(f"{self._packet.source} is outside the cloud.")
        self._may_enter = False
        return self._enter(self._public_port(ports) or self._gateway_for(ports[0]))

    def back_from(self, end: End) -> End:
        packet = self._packet
        packet.source, packet.destination = packet.destination, packet.source
        packet.is_reply, self._routers, self._may_enter = True, 0, True
        if isinstance(end, Router):
            return self._forward(end)
        if end is None:
            return self._enter_again()
        route = guests.route_of(self._rows, self._trail, end, packet.destination, packet.source)
        return self.from_server(end, route)

    # Networks

    def _cross(self, route: Route) -> End:
        """From the route's port to whatever has the next address on its network."""
        network = self._rows.network(route.port)
        guests.check_up(route.port, network)
        address = route.next_hop or self._packet.destination
        holder = self._rows.port_at(network, address)
        if isinstance(holder, Port) and (holder.server_id or holder.device_id):
            return self._arrive(holder)
        is_gateway = str(address) == route.subnet.gateway_ip
        may_be_outside = self._rows.leads_outside(network) and not isinstance(holder, Port)
        if holder is not HIDDEN and not (may_be_outside and is_gateway):
            self._check_pairs(network, address)
        if isinstance(holder, Port):
            return self._arrive(holder)
        if may_be_outside and (holder is None or is_gateway):
            return self._leave(route.port, network, may_return=route.next_hop is not None)
        if holder is HIDDEN and is_gateway and self._packet.is_reply and self._way_out:
            return self._out_by_floating_ip(self._way_out)
        raise _nobody_has(address, network, route, is_hidden=holder is HIDDEN)

    def _check_pairs(self, network: Network, address: Address) -> None:
        if port := self._rows.port_with_pair(network, address):
            message = f"{named(port)} may use {address} as an allowed address pair"
            raise unknown("address-pair", port, f"{message}. Whether it does is up to its guest.")

    def _arrive(self, port: Port) -> End:
        guests.check_up(self._rows.network(port))
        if port.device_owner == FLOATING_IP:
            return self._at_floating_ip(self._rows.floating_ips("id", port.device_id)[0])
        if port.device_owner in OF_ROUTERS and (router := self._rows.router(port.device_id)):
            return self._at_router(router, port)
        packet, other = self._packet, self._rows.server(port)
        is_last = not packet.is_reply and filters.has_address(port, packet.destination)
        if is_last and self._target and port.server_id != self._target.id:
            raise elsewhere(other or port, self._target, packet.destination)
        return guests.receive(self._rows, self._trail, packet, port)

    # Routers

    def _at_floating_ip(self, floating_ip: FloatingIp) -> End:
        if floating_ip.port_id is None:
            fix = f"openstack floating ip set --port PORT {floating_ip.id}"
            raise blocked("unassociated", floating_ip, f"{named(floating_ip)} has no port.", fix)
        router = self._rows.router(floating_ip.router_id)
        if router and (gateway := self._rows.port(router.gateway_port_id)):
            return self._at_router(router, gateway)
        if (port := self._rows.port(floating_ip.port_id)) is None:
            raise unknown(
                "hidden", floating_ip, f"You may not see where {named(floating_ip)} leads."
            )
        self._trail.assume(
            f"The router of {named(floating_ip)}, which you may not see, passes it both ways."
        )
        self._gateways.to_fixed_ip(floating_ip)
        self._way_out = floating_ip
        return self._arrive(port)

    def _out_by_floating_ip(self, floating_ip: FloatingIp) -> End:
        self._gateways.from_floating_ip(floating_ip)
        self._way_out, port = None, self._rows.port(floating_ip.floating_port_id)
        table = routes.of_guest(self._rows, [port] if port else [])
        for route in routes.best(table, self._packet.destination):
            return self._cross(route)
        raise unknown("hidden", floating_ip, f"You may not see the routes of {named(floating_ip)}.")

    def _at_router(self, router: Router, port: Port) -> End:
        guests.check_up(port, router)
        packet = self._packet
        self._routers += 1
        if self._routers > MOST_ROUTERS:
            message = f"It has passed {MOST_ROUTERS} routers, so their routes must form a loop."
            raise blocked("loop", router, message)
        if port.id == router.gateway_port_id:
            self._gateways.enter(router)
        ports = self._rows.ports_of_router(router)
        if not any(filters.has_address(each, packet.destination) for each in ports):
            return self._forward(router)
        if packet.port is not None and not packet.is_reply:
            message = f"{packet.destination} is {named(router)} itself, which answers only pings."
            raise blocked("router-address", router, message)
        return router

    def _forward(self, router: Router) -> End:
        destination = self._packet.destination
        tied = routes.best(routes.of_router(self._rows, router), destination)
        if not tied:
            raise _no_route(router, destination)
        if len({route.next_hop for route in tied if route.origin is Origin.STATIC}) > 1:
            message = (
                f"{named(router)} spreads connections over several routes to {tied[0].prefix}."
            )
            raise unknown("several-routes", router, message)
        route = tied[0]
        how = {
            Origin.CONNECTED: "",
            Origin.STATIC: f", by its route to {route.prefix} through {route.next_hop}",
            Origin.GATEWAY: ", by its default route",
        }[route.origin]
        network = self._rows.network(route.port)
        self._trail.passed("route", router, f"{named(router)} sends it to {named(network)}{how}.")
        if route.port.id == router.gateway_port_id:
            self._gateways.leave(router, route.port)
        return self._cross(route)

    # Outside the cloud

    def _check_is_outside(self, port: Port) -> None:
        """An address that no server is seen to have may yet be used beside this port."""
        rows, source, near = self._rows, self._packet.source, [port]
        for next_hop in {link.next_hop for link in routes.of_guest(rows, [port])}:
            holder = next_hop and rows.port_at(rows.network(port), next_hop)
            if isinstance(holder, Port) and (router := rows.router(holder.device_id)):
                near += rows.ports_of_router(router)
        for network in {each.network_id: rows.network(each) for each in near}.values():
            is_on_it = any(source in ip_network(each.cidr) for each in rows.subnets(network))
            if not is_on_it or rows.leads_outside(network):
                continue
            if rows.port_at(network, source) is HIDDEN:
                message = f"{source} is on {named(network)}, and no server that you may see has it."
                raise unknown("hidden", network, message)
            self._check_pairs(network, source)

    def _go_outside(self, message: str, network: Network | None = None) -> None:
        self._trail.goes_outside = True
        self._trail.passed("outside", network, message)
        self._trail.assume("What lies outside the cloud lets it through. Hostler cannot see there.")

    def _leave(self, port: Port, network: Network, may_return: bool) -> End:
        """A router outside may bring it back in, for an address that is known out there."""
        self._go_outside(f"It leaves the cloud on {named(network)}.", network)
        may_enter, self._may_enter = self._may_enter and may_return, False
        if self._packet.is_reply:
            return self._enter_again() if may_enter and self._exit else None
        self._exit = self._exit or port
        if not may_enter:
            return None
        entry = self._public_port(self._rows.ports_with(self._packet.destination))
        return self._enter(entry) if entry else None

    def _enter(self, port: Port) -> End:
        network = self._rows.network(port)
        if not self._rows.leads_outside(network):
            message = f"{named(network)} has no physical network, so the outside cannot reach it."
            raise blocked("no-physical-network", network, message)
        return self._arrive(port)

    def _public_port(self, ports: list[Port]) -> Port | None:
        """The port that has the destination on a network that the outside can reach."""
        for each in self._rows.floating_ips("floating_ip_address", str(self._packet.destination)):
            return self._rows.port(each.floating_port_id)
        return next((p for p in ports if self._rows.leads_outside(self._rows.network(p))), None)

    def _enter_again(self) -> End:
        """The reply comes in where the packet went out."""
        assert self._exit
        self._may_enter, destination = False, self._packet.destination
        network = self._rows.network(self._exit)
        if not any(destination in ip_network(each.cidr) for each in self._rows.subnets(network)):
            self._assume_route_to(self._exit)
        return self._arrive(self._exit)

    def _gateway_for(self, port: Port) -> Port:
        """That of the router which is the gateway of the destination's subnet."""
        address, network = self._packet.destination, self._rows.network(port)
        for each in self._rows.floating_ips("port_id", port.id):
            if each.fixed_ip_address == str(address):
                raise blocked("behind-snat", each, f"The outside knows {address} as {named(each)}.")
        subnet = next(
            self._rows.subnet(f.subnet_id) for f in port.fixed_ips if f.ip_address == str(address)
        )
        holder = subnet.gateway_ip and self._rows.port_at(network, ip_address(subnet.gateway_ip))
        router = self._rows.router(holder.device_id) if isinstance(holder, Port) else None
        if router is None and holder is not HIDDEN:
            message = f"No router joins {named(subnet)} to an external network."
            fix = f"openstack router add subnet ROUTER {subnet.id}"
            raise blocked("no-router", subnet, message, fix)
        if router is None:
            message = f"{address} has no floating IP, and you may not see its subnet's router."
            raise unknown("hidden", subnet, message)
        if (gateway := self._rows.port(router.gateway_port_id)) is None:
            if router.routes:
                message = f"{named(router)} has no external gateway. The outside may route"
                raise unknown("no-gateway", router, f"{message} {address} to another router.")
            raise _no_route(router, self._packet.source)
        self._assume_route_to(gateway)
        return gateway

    def _assume_route_to(self, port: Port) -> None:
        address = self._packet.destination
        for fixed in port.fixed_ips:
            if ip_address(fixed.ip_address).version == address.version:
                self._trail.assume(f"The outside routes {address} to {fixed.ip_address}.")
                return
        raise blocked("no-address", port, f"{named(port)} has no IPv{address.version} address.")


def elsewhere(end: End | Port, target: Server, address: Address) -> Stop:
    """Networks may use the same addresses, so the target's may lead to something else."""
    where = f"to {named(end)}" if end else "out of the cloud"
    message = f"From there, {address} leads {where}. No router leads to {named(target)}."
    return blocked("elsewhere", end, message)


def _nobody_has(address: Address, network: Network, route: Route, is_hidden: bool) -> Stop:
    is_gateway = str(address) == route.subnet.gateway_ip
    if is_hidden and is_gateway:
        message = f"The gateway of {named(network)} is no router that you may see."
        return unknown("hidden", network, message)
    if is_hidden:
        message = f"Nothing that you may see has {address} on {named(network)}."
        return unknown("hidden", network, message)
    if is_gateway and network.external:
        message = f"{named(network)} has no physical network, and no port has its gateway."
        return blocked("no-physical-network", network, message)
    if is_gateway:
        message = f"No router has {address}, the gateway of {named(route.subnet)}."
        fix = f"openstack router add subnet ROUTER {route.subnet.id}"
        return blocked("no-router", route.subnet, message, fix)
    return blocked("no-port", network, f"No port has {address} on {named(network)}.")


def _no_route(router: Router, destination: Address) -> Stop:
    message = f"{named(router)} has no route to {destination}"
    if router.gateway_port_id:
        return blocked("no-route", router, f"{message}.")
    fix = f"openstack router set --external-gateway NETWORK {router.id}"
    return blocked("no-route", router, f"{message}, and no external gateway.", fix)
