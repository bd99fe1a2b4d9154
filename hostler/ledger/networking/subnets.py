"""Subnets, and who holds their addresses."""

from collections.abc import Collection
from ipaddress import ip_network

import sqlalchemy as sa

from hostler.ledger.networking import allocation, resources
from hostler.ledger.networking.ports import key_of
from hostler.ledger.schema.networking import fixed_ips, subnets
from hostler.ledger.session import Reader, Transaction
from hostler.model.networking.addresses import number_of
from hostler.model.networking.ports import Port
from hostler.model.networking.subnets import Subnet

_OF_POOL = sa.select(subnets.c.cidr, subnets.c.project_id).where(
    subnets.c.subnetpool_id == sa.bindparam("pool_id")
)


def delete(tx: Transaction, stored: Collection[Subnet]) -> None:
    resources.subnets.delete(tx, stored)
    owners = [(id_, one.ip_version) for one in stored for id_ in (one.id, one.network_id)]
    allocation.drop_cursors(tx, {allocation.cursor_name(*owner) for owner in owners})


def holders(db: Reader, subnet: Subnet, most: int, within: str | None = None) -> list[Port]:
    """Some of the ports with an address on a subnet of OVN, or `within` an address or prefix."""
    prefix = ip_network(within or subnet.cidr)
    numbers = fixed_ips.c.number.between(*(key_of(number_of(prefix[at])) for at in (0, -1)))
    query = sa.select(fixed_ips.c.port_id).filter_by(scope=subnet.network_id).where(numbers)
    return list(resources.ports.get_many(db, db.scalars(query.limit(most))).values())


def prefixes_of_pool(db: Reader, pool_id: str) -> dict[str, str]:
    """Those that it has given, each with the id of its subnet's project."""
    return dict(db.execute(_OF_POOL, {"pool_id": pool_id}).tuples().all())
