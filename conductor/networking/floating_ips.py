"""Floating IPs."""

from collections.abc import Mapping, Sequence
from ipaddress import ip_address

from msgspec.structs import replace

from conductor.context import Context
from conductor.networking import common, external_networks
from conductor.networking.allocation import IpRequest
from conductor.networking.common import Fields, Kind
from conductor.networking.port_checks import is_managed
from conductor.networking.ports import PORTS
from conductor.networking.router_ports import subnet_ids
from hostler.ledger.networking import bindings, floating_ips, resources, routers
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import Conflict, Invalid, NotFound, bad_field
from hostler.model.networking.addresses import parse_address
from hostler.model.networking.ports import FLOATING_IP, ROUTER_INTERFACE, FixedIp, Port
from hostler.model.networking.routers import FloatingIp

_OF_ITS_PORT = ("name", "network_id", "mac_address", "admin_state_up", "device_id", "device_owner")


def point(
    tx: Transaction, stored: FloatingIp, port: Port | None, address: str | None
) -> FloatingIp:
    """At one of a port's addresses, or at nothing."""
    pointed = _pointed(tx, stored, port, address)
    return stored if pointed == stored else common.revise(tx, resources.floating_ips, pointed)


def _create(context: Context, tx: Transaction, fields: Fields) -> FloatingIp:
    network_id, project_id = fields["floating_network_id"], fields["project_id"]
    network = external_networks.find(context, tx, network_id, project_id)
    text = fields.pop("floating_ip_address", None)
    address = parse_address("floating_ip_address", text) if text else None
    wanted = IpRequest(fields.pop("subnet_id", None), address)
    holder = external_networks.add_port(context, tx, network, [wanted], FLOATING_IP, fields["id"])
    (held,) = holder.fixed_ips
    if ip_address(held.ip_address).version != 4:
        raise bad_field("floating_ip_address" if text else "subnet_id", "of IPv4")
    target = _target(context, tx, fields)
    free = FloatingIp(floating_ip_address=held.ip_address, floating_port_id=holder.id, **fields)
    floating = _pointed(tx, free, *target)
    resources.floating_ips.add(tx, [floating])
    return floating


def _update(context: Context, tx: Transaction, stored: FloatingIp, changes: Fields) -> FloatingIp:
    is_pointed = "port_id" in changes
    target = _target(context, tx, changes)
    changed = replace(_pointed(tx, stored, *target) if is_pointed else stored, **changes)
    return stored if changed == stored else common.revise(tx, resources.floating_ips, changed)


def _target(context: Context, db: Reader, fields: Fields) -> tuple[Port | None, str | None]:
    """It takes the port and its address out of the fields."""
    port_id, address = fields.pop("port_id", None), fields.pop("fixed_ip_address", None)
    if address and not port_id:
        raise bad_field("fixed_ip_address", "given only with a port_id")
    return (common.find(context, db, PORTS, port_id) if port_id else None), address


def _pointed(
    db: Reader, floating: FloatingIp, port: Port | None, address: str | None
) -> FloatingIp:
    if port is None:
        return replace(floating, port_id=None, fixed_ip_address=None, router_id=None)
    if port.id == floating.port_id and (not address or address == floating.fixed_ip_address):
        return floating
    if port.project_id != floating.project_id:
        raise Invalid(f"Port {port.id} is not of the floating IP's project.")
    if is_managed(port):
        raise Invalid(f"Port {port.id} is a router's, and cannot have a floating IP.")
    fixed = _fixed_ip(port, address)
    _require_sole(db, floating, port, fixed)
    router_id = _router_for(db, floating, fixed)
    return replace(
        floating, port_id=port.id, fixed_ip_address=fixed.ip_address, router_id=router_id
    )


def _fixed_ip(port: Port, address: str | None) -> FixedIp:
    match [ip for ip in ipv4_of(port) if not address or ip.ip_address == address]:
        case [only]:
            return only
        case []:
            raise Invalid(f"Port {port.id} has no fixed IPv4 address {address or 'at all'}.")
    raise bad_field("fixed_ip_address", f"given, since port {port.id} has several IPv4 addresses")


def ipv4_of(port: Port) -> list[FixedIp]:
    return [fixed for fixed in port.fixed_ips if ip_address(fixed.ip_address).version == 4]


def _require_sole(db: Reader, floating: FloatingIp, port: Port, fixed: FixedIp) -> None:
    """An answer from the fixed IP could leave with the address of only one of them."""
    wanted = floating.floating_network_id, fixed.ip_address
    for other in resources.floating_ips.having(db, "port_id", [port.id]):
        if (other.floating_network_id, other.fixed_ip_address) == wanted:
            raise Conflict(
                f"The address {fixed.ip_address} of port {port.id} already has the floating IP "
                f"{other.floating_ip_address} of that external network."
            ).named("FloatingIPPortAlreadyAssociated")


def _router_for(db: Reader, floating: FloatingIp, fixed: FixedIp) -> str:
    """The subnet's gateway if that leads to the external network, or else one of the project's."""
    subnet = resources.subnets.get_existing(db, fixed.subnet_id)

    def leads_out(router_id: str) -> bool:
        its_ports = routers.ports_of(db, [router_id])
        inside = (port for port in its_ports if port.device_owner == ROUTER_INTERFACE)
        outside = (port.network_id for port in its_ports if port.device_owner != ROUTER_INTERFACE)
        return floating.floating_network_id in outside and any(
            subnet.id in subnet_ids(port) for port in inside
        )

    if (gateway := routers.gateway_of(db, subnet)) and leads_out(gateway):
        return gateway
    for router in resources.routers.having(db, "project_id", [floating.project_id]):
        if router.gateway_port_id and leads_out(router.id):
            return router.id
    raise NotFound(
        f"External network {floating.floating_network_id} is not reachable from subnet "
        f"{subnet.id}: no router has both its gateway there and an interface on the subnet."
    ).named("ExternalGatewayForFloatingIPNotFound")


def _details(context: Context, db: Reader, some: Sequence[FloatingIp]) -> Mapping[str, Fields]:
    found = resources.ports.get_many(db, {each.port_id for each in some if each.port_id})
    bound = bindings.of(db, found.values())
    of_ports = {
        id_: {name: getattr(port, name) for name in _OF_ITS_PORT}
        | {"status": _status(bound[id_].active)}
        for id_, port in found.items()
    }
    return {
        each.id: {
            "status": _status(each.port_id is not None),
            "port_details": of_ports.get(each.port_id or ""),
        }
        for each in some
    }


def _status(is_active: bool) -> str:
    return "ACTIVE" if is_active else "DOWN"


FLOATING_IPS = Kind(
    rows=resources.floating_ips,
    title="Floating IP",
    create=common.one_by_one(_create),
    update=_update,
    delete=lambda context, tx, stored: floating_ips.delete(tx, [stored]),
    details=_details,
)
