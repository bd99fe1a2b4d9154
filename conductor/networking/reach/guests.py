"""A packet's first and last steps: out of a guest, and into one."""

from conductor.networking.reach import filters, routes
from conductor.networking.reach.routes import Origin, Route
from conductor.networking.reach.rows import Rows
from conductor.networking.reach.trail import Packet, Stop, Trail, blocked, named, unknown
from hostler.model.guests import Power
from hostler.model.networking.addresses import Address
from hostler.model.networking.networks import Network
from hostler.model.networking.ports import Port
from hostler.model.networking.routers import Router
from hostler.model.networking.security_groups import Direction
from hostler.model.servers import Server, State

_STARTED_BY = {
    State.STOPPED: "start",
    State.PAUSED: "unpause",
    State.SAVED: "resume",
    State.SHELVED: "unshelve",
    State.SHELVED_OFFLOADED: "unshelve",
}


def check_running(server: Server) -> None:
    if server.power is not Power.RUNNING or server.host is None:
        verb = _STARTED_BY.get(server.state)
        message = f"{named(server)} is not running. Its state is {server.state.vm_state}."
        raise blocked(
            "not-running", server, message, verb and f"openstack server {verb} {server.id}"
        )


def check_up(*resources: Network | Port | Router) -> None:
    for each in resources:
        # A declared network that is down only takes no new ports.
        if not each.admin_state_up and not (isinstance(each, Network) and each.is_declared):
            fix = f"openstack {each.kind} set --enable {each.id}"
            raise blocked("disabled", each, f"{named(each)} is disabled.", fix)


def route_of(
    rows: Rows, trail: Trail, server: Server, destination: Address, source: Address | None = None
) -> Route:
    """The way that the guest would choose. Of two that tie, it takes its earlier NIC's."""
    ports = rows.ports_of_server(server)
    tied = routes.best(routes.of_guest(rows, ports), destination)
    if not tied:
        raise no_address(rows, server, destination)
    if any(route.port != tied[0].port for route in tied):
        trail.assume(
            f"Server {server.name} has several NICs with a route to {destination}, "
            "and its guest uses the first."
        )
    own = (route for route in tied if route.port == tied[0].port and route.source == source)
    return next(own, tied[0])


def no_address(rows: Rows, server: Server, other: Address | None = None) -> Stop:
    """Why the server has no address from which to talk to `other`, or none at all."""
    ports = rows.ports_of_server(server)
    if len(ports) < len(server.nics):
        return unknown("hidden", server, f"{named(server)} has a port that you may not see.")
    for port in ports:
        if not port.fixed_ips and not port.port_security_enabled:
            message = f"{named(server)} was given no address on {named(rows.network(port))}"
            return unknown("no-address", server, f"{message}, and nothing filters it there.")
    for link in routes.of_guest(rows, ports):
        if other and link.source.version == other.version:
            why = f"{named(link.subnet)} has no gateway"
            return blocked("no-route", server, f"{named(server)} has no route to {other}: {why}.")
    family = f"IPv{other.version} " if other else ""
    return blocked("no-address", server, f"{named(server)} has no {family}address.")


def send(rows: Rows, trail: Trail, packet: Packet, server: Server, route: Route) -> None:
    port, network = route.port, rows.network(route.port)
    how = f"by way of {route.next_hop}" if route.next_hop else "directly"
    if route.origin is Origin.STATIC:
        how += f" (a host route of {named(route.subnet)})"
    what = "answers" if packet.is_reply else "sends to"
    trail.passed(
        "sent", server, f"{named(server)} {what} {packet.destination} on {named(network)}, {how}."
    )
    check_up(port)
    if not filters.may_use(rows, port, packet.source):
        raise blocked(
            "wrong-nic",
            port,
            f"That NIC does not have the address {packet.source}, so the packet is dropped as "
            "forged. The guest needs a route through the NIC that has it.",
        )
    if not packet.is_reply:
        filters.check_rules(rows, trail, packet, port, Direction.EGRESS)


def receive(rows: Rows, trail: Trail, packet: Packet, port: Port) -> Server:
    """Returns only if the packet is for the guest itself."""
    server = rows.server(port)
    if server is None and (port.server_id or port.host):
        raise unknown("hidden", port, f"{named(port)} belongs to a machine that you cannot see.")
    if server is None:
        raise blocked("unattached", port, f"{named(port)} has that address, and no server has it.")
    check_running(server)
    check_up(port)
    if not filters.may_use(rows, port, packet.destination):
        message = f"{named(port)} of {named(server)} may not take packets for {packet.destination}."
        fix = f"openstack port set --allowed-address ip-address={packet.destination} {port.id}"
        raise blocked("port-security", port, message, fix)
    if not packet.is_reply:
        filters.check_rules(rows, trail, packet, port, Direction.INGRESS)
    if not any(filters.has_address(p, packet.destination) for p in rows.ports_of_server(server)):
        raise unknown(
            "forwarded", server, f"It is up to the guest of {named(server)} to pass it on."
        )
    return server
