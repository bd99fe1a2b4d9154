"""Writing ports, together with the rows of their addresses and their security groups."""

from collections.abc import Collection, Mapping
from ipaddress import ip_address
from operator import attrgetter

import sqlalchemy as sa

from hostler.ledger.engine import bulk
from hostler.ledger.networking import resources
from hostler.ledger.records import among, execute_for
from hostler.ledger.schema.networking import fixed_ips, group_address_pairs, port_security_groups
from hostler.ledger.session import Reader, Transaction
from hostler.model.networking.addresses import number_of
from hostler.model.networking.networks import Network
from hostler.model.networking.ports import Port

_SECURITY = attrgetter("security_group_ids", "allowed_address_pairs")
_FREE_ADDRESSES = fixed_ips.delete().where(among(fixed_ips.c.port_id))
_DROP_PAIRS = group_address_pairs.delete().where(among(group_address_pairs.c.port_id))
_LEAVE_GROUP = port_security_groups.delete().filter_by(
    security_group_id=sa.bindparam("group"), port_id=sa.bindparam("port")
)


def add(tx: Transaction, new: Collection[Port], networks: Mapping[str, Network]) -> None:
    """A key refuses an address that is already held."""
    resources.ports.add(tx, new)
    index(tx, new, networks)


def save(tx: Transaction, stored: Port, changed: Port, network: Network) -> None:
    save_many(tx, [stored], [changed], network)


def save_many(
    tx: Transaction, stored: Collection[Port], changed: Collection[Port], network: Network
) -> None:
    """The two are in the same order."""
    resources.ports.save(tx, changed)
    _free_addresses(tx, stored)
    _hold_addresses(tx, changed, {network.id: network})
    regrouped = [
        (a, b) for a, b in zip(stored, changed, strict=True) if _SECURITY(a) != _SECURITY(b)
    ]
    _leave_groups(tx, [before for before, _ in regrouped])
    _join_groups(tx, [after for _, after in regrouped])


def delete(tx: Transaction, stored: Collection[Port]) -> None:
    """With all that hangs on them. Projects keep the floating IPs that pointed at them."""
    resources.ports.delete(tx, stored)
    _free_addresses(tx, stored)
    _leave_groups(tx, stored)
    freed = [
        floating_ip.revised(tx.now, port_id=None, fixed_ip_address=None, router_id=None)
        for floating_ip in resources.floating_ips.having(tx, "port_id", [p.id for p in stored])
    ]
    resources.floating_ips.save(tx, freed)


def scope_of(network: Network) -> str:
    return "" if network.is_declared else network.id


def key_of(number: int) -> str:
    return f"{number:032x}"


def holder_of(db: Reader, network: Network, address: str) -> str | None:
    """The id of the port that holds it."""
    key = {"scope": scope_of(network), "number": key_of(number_of(ip_address(address)))}
    return db.scalar(sa.select(fixed_ips.c.port_id).filter_by(**key))


def unindex(tx: Transaction, port_id: str) -> None:
    """For a repair, which cannot trust the port to name its rows."""
    for table in fixed_ips, port_security_groups, group_address_pairs:
        tx.delete(table, port_id=port_id)


def index(tx: Transaction, some: Collection[Port], networks: Mapping[str, Network]) -> None:
    """Add the rows of their addresses and their groups."""
    _hold_addresses(tx, some, networks)
    _join_groups(tx, some)


def _hold_addresses(
    tx: Transaction, some: Collection[Port], networks: Mapping[str, Network]
) -> None:
    addresses = [
        {
            "scope": scope_of(networks[port.network_id]),
            "number": key_of(number_of(ip_address(fixed.ip_address))),
            "subnet_id": fixed.subnet_id,
            "port_id": port.id,
        }
        for port in some
        for fixed in port.fixed_ips
    ]
    bulk.insert(tx, fixed_ips, addresses)


def _join_groups(tx: Transaction, some: Collection[Port]) -> None:
    memberships = [
        {"security_group_id": group_id, "port_id": port.id}
        for port in some
        for group_id in port.security_group_ids
    ]
    pairs = [
        {"security_group_id": group_id, "ip_address": address, "port_id": port.id}
        for port in some
        for address in sorted({pair.ip_address for pair in port.allowed_address_pairs})
        for group_id in port.security_group_ids
    ]
    bulk.insert(tx, group_address_pairs, pairs)
    bulk.insert(tx, port_security_groups, memberships)


def _free_addresses(tx: Transaction, some: Collection[Port]) -> None:
    execute_for(tx, _FREE_ADDRESSES, [port.id for port in some if port.fixed_ips])


def _leave_groups(tx: Transaction, some: Collection[Port]) -> None:
    execute_for(tx, _DROP_PAIRS, [port.id for port in some if port.allowed_address_pairs])
    tx.execute_many(
        _LEAVE_GROUP,
        [{"group": id_, "port": port.id} for port in some for id_ in port.security_group_ids],
    )
