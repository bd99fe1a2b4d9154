"""Routers, with their ports, routes and gateways, and floating IPs."""

from collections.abc import Iterator, Sequence
from ipaddress import ip_address, ip_network

from conductor.ovn.mapping import networks
from conductor.ovn.mapping.acls import TO_PORT, Priority, acl
from conductor.ovn.mapping.values import (
    GATEWAYS,
    NO_CHASSIS,
    Facts,
    Rendering,
    braced,
    router_name,
    router_port_name,
    switch_name,
)
from conductor.ovn.rows import (
    GATEWAY_CHASSIS,
    NAT,
    POLICY,
    ROUTER,
    ROUTER_PORT,
    STATIC_ROUTE,
    SWITCH,
    Parent,
    Row,
    listed_in,
    row,
    uuid_of,
)
from hostler.model.networking.networks import Network
from hostler.model.networking.ports import ROUTER_INTERFACE, Port
from hostler.model.networking.routers import Router
from hostler.model.networking.subnets import Subnet

MOST_GATEWAY_CHASSIS = 5

# Without these, flows and MAC bindings grow with the square of an external network's routers.
_OPTIONS = {"always_learn_from_arp_request": "false", "dynamic_neigh_routers": "true"}
_ANYWHERE = {4: "0.0.0.0/0", 6: "::/0"}


def router(facts: Facts, id_: str) -> Rendering | None:
    if (router := facts.routers.get(id_)) is None:
        return None
    ports = [p for p in facts.router_ports[id_] if p.network_id in facts.networks and p.fixed_ips]
    interfaces = [port for port in ports if port.device_owner == ROUTER_INTERFACE]
    gateway = next((port for port in ports if port.id == router.gateway_port_id), None)
    rows = [row(ROUTER, router_name(id_), enabled=[router.admin_state_up], options=_OPTIONS)]
    rows += [_interface(facts, router, port, gateway) for port in interfaces]
    rows += _routes(facts, router, gateway)
    needs, follows = [], [(Network.kind, port.network_id) for port in ports]
    follows += [(Subnet.kind, fixed.subnet_id) for port in ports for fixed in port.fixed_ips]
    if gateway:
        rows += _gateway(facts, router, gateway, interfaces)
        rows += _border(facts, router, gateway, interfaces)
        needs.append((Network.kind, gateway.network_id))
        follows.append(GATEWAYS)
    return Rendering(router.project_id, rows, needs, follows)


def floating_ip(facts: Facts, id_: str) -> Rendering | None:
    floating = facts.floating_ips.get(id_)
    if floating is None or (router := facts.routers.get(floating.router_id or "")) is None:
        return None
    nat = row(
        NAT,
        id_,
        _its(router, "nat"),
        type="dnat_and_snat",
        external_ip=floating.floating_ip_address,
        logical_ip=floating.fixed_ip_address,
    )
    return Rendering(floating.project_id, [nat], [(Router.kind, router.id)])


def _its(router: Router, column: str) -> Parent:
    return listed_in(ROUTER, router_name(router.id), column)


def _subnets(facts: Facts, *ports: Port) -> list[Subnet]:
    return [facts.subnets[fixed.subnet_id] for port in ports for fixed in port.fixed_ips]


def _port(facts: Facts, router: Router, port: Port, **columns: dict[str, str]) -> Row:
    addresses = [
        f"{fixed.ip_address}/{facts.subnets[fixed.subnet_id].cidr.partition('/')[2]}"
        for fixed in port.fixed_ips
    ]
    name, parent = router_port_name(port.id), _its(router, "ports")
    return row(ROUTER_PORT, name, parent, mac=port.mac_address, networks=addresses, **columns)


def _interface(facts: Facts, router: Router, port: Port, gateway: Port | None) -> Row:
    network = facts.networks[port.network_id]
    options = {}
    advertised: dict[str, str] = {}
    if gateway and network.physical_network:  # or the switches would see its MAC at every host
        options["reside-on-redirect-chassis"] = "true"
    for subnet in _subnets(facts, port):
        if subnet.ipv6_ra_mode and not advertised:
            advertised = {
                "address_mode": subnet.ipv6_ra_mode.replace("-", "_"),
                "send_periodic": "true",
                "router_preference": "HIGH",
                "mtu": str(network.mtu),
            }
            if servers := networks.dns_servers(facts, subnet):
                advertised["rdnss"] = servers[0]  # OVN takes only one
    return _port(facts, router, port, options=options, ipv6_ra_configs=advertised)


def _routes(facts: Facts, router: Router, gateway: Port | None) -> Iterator[Row]:
    routes = {(route.destination, route.nexthop) for route in router.routes}
    for subnet in _subnets(facts, gateway) if gateway else ():
        anywhere = _ANYWHERE[subnet.ip_version]
        if subnet.gateway_ip and all(destination != anywhere for destination, _ in routes):
            routes.add((anywhere, subnet.gateway_ip))
    for destination, nexthop in routes:
        name, parent = f"{router.id} {destination} {nexthop}", _its(router, "static_routes")
        yield row(STATIC_ROUTE, name, parent, ip_prefix=destination, nexthop=nexthop)


def _gateway(facts: Facts, router: Router, port: Port, interfaces: list[Port]) -> Iterator[Row]:
    mtus = {facts.networks[each.network_id].mtu for each in (port, *interfaces)}
    options = {"gateway_mtu": str(min(mtus))} if len(mtus) > 1 else {}
    yield _port(facts, router, port, options=options)
    name = router_port_name(port.id)
    parent = listed_in(ROUTER_PORT, name, "gateway_chassis")
    for rank, chassis in enumerate(_schedule(facts, router, facts.networks[port.network_id])):
        columns = {"chassis_name": chassis, "priority": MOST_GATEWAY_CHASSIS - rank}
        yield row(GATEWAY_CHASSIS, f"{name}_{chassis}", parent, **columns)


def _schedule(facts: Facts, router: Router, network: Network) -> list[str]:
    """The active chassis stays while it can, since a change breaks connections through SNAT.

    The others are in an order of each router's own, so a lost chassis's routers spread out too.
    """
    present = facts.scheduled.get(router.id, [])
    able = [
        chassis
        for chassis, reached in (facts.gateways or {}).items()
        if network.physical_network in (None, *reached)
    ]
    able.sort(key=lambda chassis: ([chassis] != present[:1], uuid_of(router.id, chassis)))
    return able[:MOST_GATEWAY_CHASSIS] or present or [NO_CHASSIS]


def _border(facts: Facts, router: Router, gateway: Port, interfaces: list[Port]) -> Iterator[Row]:
    """SNAT, and what may not cross the gateway.

    Remote groups know only addresses, and projects may use the same ones. So no packet may leave
    from an address that is not behind the router, nor enter from one that is.
    """
    attached = [ip_network(subnet.cidr) for subnet in _subnets(facts, *interfaces)]
    behind = attached + [
        prefix
        for route in router.routes
        if (prefix := ip_network(route.destination)).prefixlen
        and any(ip_address(route.nexthop) in each for each in attached)
    ]
    outside = [ip_network(subnet.cidr) for subnet in _subnets(facts, gateway)]
    yield _leaving(router, gateway, 1, "drop")

    for version in 4, 6:
        own = [
            f.ip_address for f in gateway.fixed_ips if ip_address(f.ip_address).version == version
        ]
        inside = sorted({str(each) for each in behind if each.version == version})
        near = sorted(str(each) for each in attached if each.version == version)
        translated = version == 4 and router.enable_snat
        if own:
            yield _leaving(router, gateway, 4, "allow", own)
        if own and inside:
            yield _leaving(router, gateway, 2, "allow", inside)
        if own and not translated:  # a static route may cover its neighbours' addresses
            neighbours = [str(each) for each in outside if each.version == version]
            yield _leaving(router, gateway, 3, "drop", neighbours)
        if near:
            yield _keep_out(gateway, f"ip{version}.src == {braced(near)}")
        if translated and inside:
            # The switch sees a packet before NAT, when no proper one is for a private address.
            yield _keep_out(gateway, f"ip4.dst == {braced(inside)}")
        for cidr in inside if translated and own else ():
            columns = {"type": "snat", "external_ip": own[0], "logical_ip": cidr}
            yield row(NAT, f"{router.id} {cidr}", _its(router, "nat"), **columns)


def _leaving(
    router: Router, gateway: Port, priority: int, action: str, sources: Sequence[str] = ()
) -> Row:
    match = f'outport == "{router_port_name(gateway.id)}"'
    if sources:
        match += f" && {'ip6' if ':' in sources[0] else 'ip4'}.src == {braced(sources)}"
    columns = {"priority": priority, "match": match, "action": action}
    return row(POLICY, f"{priority} {match}", _its(router, "policies"), **columns)


def _keep_out(gateway: Port, packets: str) -> Row:
    match = f'outport == "{gateway.id}" && {packets}'
    parent = listed_in(SWITCH, switch_name(gateway.network_id), "acls")
    return acl(match, parent, TO_PORT, Priority.FORBIDDEN, match, "drop")
