"""A network is a switch and a default drop, and a subnet is its DHCP options."""

from ipaddress import ip_network

from conductor.ovn.mapping.acls import FROM_PORT, TO_PORT, Priority, acl
from conductor.ovn.mapping.values import Facts, Rendering, braced, drop_group_name, switch_name
from conductor.ovn.rows import (
    DHCP_OPTIONS,
    PORT_GROUP,
    SWITCH,
    SWITCH_PORT,
    Row,
    listed_in,
    row,
    uuid_of,
)
from hostler.model.networking.networks import Network
from hostler.model.networking.subnets import Ipv6Mode, Subnet

_LEASE_SECONDS = 43_200
_DHCP_REQUEST = "udp.src == 68 && udp.dst == 67"
_DHCPV6_REQUEST = "udp.src == 546 && udp.dst == 547"

# For the ports that have port security. OVN itself lets through ARP, neighbour discovery, MLD and
# its own DHCP replies.
_DEFAULTS = [
    (TO_PORT, Priority.DEFAULT_DROP, "ip", "drop"),
    (FROM_PORT, Priority.DEFAULT_DROP, "ip", "drop"),
    (FROM_PORT, Priority.DHCP_CLIENT, f"ip4.dst == 255.255.255.255 && {_DHCP_REQUEST}", "allow"),
    (FROM_PORT, Priority.DHCP_CLIENT, f"ip6.dst == ff02::1:2 && {_DHCPV6_REQUEST}", "allow"),
    (FROM_PORT, Priority.FORBIDDEN, "ip4 && udp.src == 67 && udp.dst == 68", "drop"),
    (FROM_PORT, Priority.FORBIDDEN, "ip6 && udp.src == 547 && udp.dst == 546", "drop"),
]


def network(facts: Facts, id_: str) -> Rendering | None:
    if (network := facts.networks.get(id_)) is None:
        return None
    switch, group = switch_name(id_), drop_group_name(id_)
    rows = [row(SWITCH, switch), row(PORT_GROUP, group)]
    of_group, of_switch = listed_in(PORT_GROUP, group, "acls"), listed_in(SWITCH, switch, "acls")
    for direction, priority, packets, action in _DEFAULTS:
        match = f"{'inport' if direction == FROM_PORT else 'outport'} == @{group} && {packets}"
        rows.append(acl(match, of_group, direction, priority, match, action))
    if not network.admin_state_up:
        rows.append(acl(f"{id_} down", of_switch, FROM_PORT, Priority.FORBIDDEN, "1", "drop"))
    if network.physical_network:
        rows.append(_localnet_port(network))
    return Rendering(network.project_id, rows)


def _localnet_port(network: Network) -> Row:
    return row(
        SWITCH_PORT,
        f"localnet-{network.id}",
        listed_in(SWITCH, switch_name(network.id), "ports"),
        type="localnet",
        addresses=["unknown"],
        options={"network_name": network.physical_network},
        tag_request=[network.segmentation_id] if network.segmentation_id else [],
    )


def subnet(facts: Facts, id_: str) -> Rendering | None:
    """Its row stays when DHCP is turned off, since its ports let go of that only later."""
    subnet = facts.subnets.get(id_)
    if subnet is None or subnet.network_id not in facts.networks:
        return None
    options = dhcp_options(facts, subnet)
    rows = [row(DHCP_OPTIONS, id_, cidr=subnet.cidr, options=options)]
    if options and subnet.ip_version == 4:
        renewal = f"ip4.dst == {options['server_id']} && {_DHCP_REQUEST}"
        group = drop_group_name(subnet.network_id)
        match, parent = f"inport == @{group} && {renewal}", listed_in(PORT_GROUP, group, "acls")
        rows.append(acl(id_, parent, FROM_PORT, Priority.DHCP_CLIENT, match, "allow"))
    its_network = [(Network.kind, subnet.network_id)]
    return Rendering(subnet.project_id, rows, needs=its_network, follows=its_network)


def serves_dhcp(subnet: Subnet) -> bool:
    return subnet.enable_dhcp and _mode(subnet) is not Ipv6Mode.SLAAC


def dhcp_options(facts: Facts, subnet: Subnet) -> dict[str, str]:
    if not serves_dhcp(subnet):
        return {}
    servers = dns_servers(facts, subnet)
    options = {"dns_server": braced(servers)} if servers else {}
    digits = uuid_of(DHCP_OPTIONS, subnet.id)[-10:]
    server_mac = "02:" + bytes.fromhex(digits).hex(":")
    if subnet.ip_version == 6:
        if _mode(subnet) is Ipv6Mode.STATELESS:
            options["dhcpv6_stateless"] = "true"
        return options | {"server_id": server_mac}
    routes = {route.destination: route.nexthop for route in subnet.host_routes}
    if subnet.gateway_ip:
        options["router"] = subnet.gateway_ip
        if routes:  # a client that is given routes ignores the router (RFC 3442)
            routes.setdefault("0.0.0.0/0", subnet.gateway_ip)
    if routes:
        options["classless_static_route"] = braced([",".join(each) for each in routes.items()])
    return options | {
        "server_id": subnet.gateway_ip or str(ip_network(subnet.cidr).network_address),
        "server_mac": server_mac,
        "lease_time": str(_LEASE_SECONDS),
        "mtu": str(facts.networks[subnet.network_id].mtu),
    }


def dns_servers(facts: Facts, subnet: Subnet) -> list[str]:
    """As in Neutron, a subnet that names only the unspecified address gets none."""
    for servers in subnet.dns_nameservers, facts.dns_servers:
        if found := [each for each in servers if (":" in each) == (subnet.ip_version == 6)]:
            return [each for each in found if each not in ("0.0.0.0", "::")]
    return []


def _mode(subnet: Subnet) -> Ipv6Mode | None:
    return subnet.ipv6_address_mode or subnet.ipv6_ra_mode
