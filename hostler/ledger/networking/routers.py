"""The ports of routers."""

from collections.abc import Collection
from ipaddress import ip_address

import sqlalchemy as sa

from hostler.ledger.networking import resources
from hostler.ledger.networking.ports import key_of
from hostler.ledger.records import among, rows_for
from hostler.ledger.schema.networking import fixed_ips, ports, subnets
from hostler.ledger.session import Reader
from hostler.model.networking.addresses import number_of
from hostler.model.networking.ports import ROUTER_GATEWAY, ROUTER_INTERFACE, Port
from hostler.model.networking.subnets import Subnet

_IS_INTERFACE = ports.c.device_owner == ROUTER_INTERFACE
_OF_ROUTERS = resources.ports.records.select.where(
    among(ports.c.device_id), _IS_INTERFACE | (ports.c.device_owner == ROUTER_GATEWAY)
).order_by(ports.c.id)
_HOLDING = (
    sa.select(ports.c.device_id)
    .join_from(fixed_ips, ports, ports.c.id == fixed_ips.c.port_id)
    .where(fixed_ips.c.scope == sa.bindparam("scope"), fixed_ips.c.number == sa.bindparam("number"))
    .where(_IS_INTERFACE)
)


def ports_of(db: Reader, router_ids: Collection[str]) -> list[Port]:
    """Their interfaces and their gateways."""
    return resources.ports.records.values(rows_for(db, _OF_ROUTERS, router_ids))


def gateway_of(db: Reader, subnet: Subnet) -> str | None:
    """The id of the router that has the subnet's gateway address."""
    if subnet.gateway_ip is None:
        return None
    number = key_of(number_of(ip_address(subnet.gateway_ip)))
    return db.scalar(_HOLDING, scope=subnet.network_id, number=number)


def prefixes_behind(db: Reader, network_id: str, ip_version: int) -> list[tuple[str, str]]:
    """Of the interfaces of routers whose gateway is on the network, each with its router's id."""
    gateways = ports.alias()
    router_ids = sa.select(gateways.c.device_id).filter_by(
        network_id=network_id, device_owner=ROUTER_GATEWAY
    )
    query = (
        sa.select(subnets.c.cidr, ports.c.device_id)
        .join_from(ports, fixed_ips, fixed_ips.c.port_id == ports.c.id)
        .join(subnets, subnets.c.id == fixed_ips.c.subnet_id)
        .where(ports.c.device_id.in_(router_ids), _IS_INTERFACE, subnets.c.ip_version == ip_version)
    )
    return [(cidr, router_id) for cidr, router_id in db.execute(query)]
