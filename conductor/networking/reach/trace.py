"""Whether one end can open a connection to another. It is a function of the rows alone."""

from ipaddress import ip_address
from typing import NamedTuple

from conductor.networking.reach import doubts, guests
from conductor.networking.reach.rows import Rows
from conductor.networking.reach.trail import (
    Outcome,
    Packet,
    Protocol,
    Stop,
    Trail,
    blocked,
    named,
)
from conductor.networking.reach.walk import Walk, elsewhere
from hostler.model.errors import Conflict, Invalid, NotFound
from hostler.model.networking.addresses import Address
from hostler.model.servers import Server

MOST_ADDRESSES = 32  # of a target, that are tried


class Question(NamedTuple):
    source: Server | Address
    target: Server | Address
    protocol: Protocol
    port: int | None


def trace(rows: Rows, question: Question) -> list[Trail]:
    """One for each of the target's addresses. The one that does best comes first."""
    source, target = question.source, question.target
    server, address = (source, None) if isinstance(source, Server) else _sender(rows, source)
    if isinstance(target, Server):
        addresses = _addresses(rows, target)
        if len(addresses) > MOST_ADDRESSES:
            raise Conflict(f"The target has more than {MOST_ADDRESSES} addresses. Give one.")
    else:
        addresses = [target]
    trails = []
    for each in addresses:
        if address is None or address.version == each.version:
            trails.append(trail := Trail(each))
            try:
                _follow(rows, trail, question, server, address, each)
            except Stop as stop:
                trail.stopped(stop)
    if not trails:
        if not isinstance(target, Server):
            raise Invalid(f"{source} and {target} are not of one IP version.")
        trails.append(trail := Trail(None))
        trail.stopped(guests.no_address(rows, target, address))
    trails.sort(key=_merit)
    for trail in trails:
        doubts.add(rows, trail)
    return trails


def _merit(trail: Trail) -> tuple[int, int]:
    """Of those that fail, the one that came nearest says most."""
    if trail.outcome is Outcome.PASSES:
        return 0, 0
    strayed = trail.hops[-1].code in ("elsewhere", "behind-snat")
    return list(Outcome).index(trail.outcome), 0 if strayed else -len(trail.hops)


def _sender(rows: Rows, address: Address) -> tuple[Server | None, Address]:
    """The server that has this address, if any, and the address that its guest knows."""
    ports = rows.ports_with(address)
    for floating_ip in rows.floating_ips("floating_ip_address", str(address)):
        if (port := rows.port(floating_ip.port_id)) is None:
            raise Conflict(
                f"The floating IP {address} leads to no server, so nothing comes from it."
            )
        ports, address = [port], ip_address(floating_ip.fixed_ip_address or "")
    servers = {server.id: server for server in map(rows.server, ports) if server}
    if len(servers) > 1:
        raise Conflict(f"{len(servers)} servers have the address {address}. Name the one you mean.")
    return next(iter(servers.values()), None), address


def _addresses(rows: Rows, server: Server) -> list[Address]:
    ports = rows.ports_of_server(server)
    fixed = [fixed.ip_address for port in ports for fixed in port.fixed_ips]
    floating = [f.floating_ip_address for p in ports for f in rows.floating_ips("port_id", p.id)]
    return [ip_address(each) for each in dict.fromkeys([*fixed, *floating])]


def _follow(
    rows: Rows,
    trail: Trail,
    question: Question,
    server: Server | None,
    source: Address | None,
    destination: Address,
) -> None:
    target = question.target if isinstance(question.target, Server) else None
    if server:
        guests.check_running(server)
        if destination in _fixed_addresses(rows, server) and target in (None, server):
            trail.passed("arrived", server, f"{destination} is {named(server)} itself.")
            return
        route = guests.route_of(rows, trail, server, destination, source)
        packet = Packet(source or route.source, destination, question.protocol, question.port)
        walk, source = Walk(rows, trail, packet, target), packet.source
        end = walk.from_server(server, route)
    else:
        assert source
        ports = [p for p in rows.ports_with(destination) if not target or p.server_id == target.id]
        if not ports and not rows.floating_ips("floating_ip_address", str(destination)):
            raise NotFound(f"Neither {source} nor {destination} is an address of your project's.")
        packet = Packet(source, destination, question.protocol, question.port)
        walk = Walk(rows, trail, packet, target)
        end = walk.from_outside(ports)
    if target and end != target:
        raise elsewhere(end, target, destination)
    if end:
        trail.passed("arrived", end, f"It arrives at {named(end)}.")
    if isinstance(end, Server):
        trail.assume(f"The guest of {named(end)} answers, and its own firewall lets it.")
    back = walk.back_from(end)
    if back != server or packet.destination != source:
        where = f"at {named(back)}" if back else "outside the cloud"
        raise blocked("reply-astray", back, f"The reply ends {where}, and not at the sender.")
    if packet.source != destination:
        message = f"The reply comes from {packet.source}, and the sender expects {destination}."
        raise blocked("reply-astray", back, message)
    if back:
        trail.passed("arrived", back, f"The reply arrives at {named(back)}.")


def _fixed_addresses(rows: Rows, server: Server) -> set[Address]:
    ports = rows.ports_of_server(server)
    return {ip_address(fixed.ip_address) for port in ports for fixed in port.fixed_ips}
