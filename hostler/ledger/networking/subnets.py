"""Subnets, who holds their addresses, and what their pools have given."""

from collections.abc import Collection
from ipaddress import ip_network

import sqlalchemy as sa

from hostler.ledger.networking import allocation, networks, resources
from hostler.ledger.networking.ports import key_of
from hostler.ledger.records import among, rows_for
from hostler.ledger.schema import networking as schema
from hostler.ledger.schema.networking import fixed_ips, subnets
from hostler.ledger.session import Condition, Reader, Transaction
from hostler.model.networking.addresses import number_of
from hostler.model.networking.networks import Access
from hostler.model.networking.ports import Port
from hostler.model.networking.subnets import Subnet

_OF_POOL = sa.select(subnets.c.cidr, subnets.c.project_id).where(among(subnets.c.subnetpool_id))


def delete(tx: Transaction, stored: Collection[Subnet]) -> None:
    resources.subnets.delete(tx, stored)
    owners = [(id_, one.ip_version) for one in stored for id_ in (one.id, one.network_id)]
    allocation.drop_cursors(tx, {allocation.cursor_name(*owner) for owner in owners})


def holders(db: Reader, subnet: Subnet, most: int, within: str | None = None) -> list[Port]:
    """Some of the ports with an address on a subnet of OVN, or `within` an address or prefix."""
    prefix = ip_network(within or subnet.cidr)
    numbers = fixed_ips.c.number.between(
        key_of(number_of(prefix[0])), key_of(number_of(prefix[-1]))
    )
    query = sa.select(fixed_ips.c.port_id).filter_by(scope=subnet.network_id).where(numbers)
    return list(resources.ports.get_many(db, db.scalars(query.limit(most))).values())


def prefixes_of_pool(db: Reader, pool_id: str) -> dict[str, str]:
    """Those that it has given, each with the id of its subnet's project."""
    return dict(rows_for(db, _OF_POOL, [pool_id]))


def on_open_networks(project_id: str) -> list[Condition]:
    """A subnet that meets any of them is on a network that the project may see."""
    own = sa.select(schema.networks.c.id).filter_by(project_id=project_id)
    return [
        networks.on_open_network(subnets.c.network_id, project_id),
        subnets.c.network_id.in_(own),
    ]


def has_access(project_id: str, access: Access, wanted: Collection[bool]) -> Condition:
    """Whether its network's being open to the project is one of these truths."""
    is_open = networks.on_open_network(subnets.c.network_id, project_id, [access])
    return sa.or_(*(is_open if each else ~is_open for each in set(wanted)))


def open_pools() -> Condition:
    return schema.subnet_pools.c.shared == sa.true()
