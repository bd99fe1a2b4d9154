"""What the writer to OVN reads beside the resources themselves, and its status."""

from collections.abc import Collection, Iterator
from typing import Any

import sqlalchemy as sa

from hostler.ledger.networking.resources import Resources
from hostler.ledger.records import Records, among, grouped, rows_for
from hostler.ledger.schema import counter, hosts
from hostler.ledger.schema.networking import group_address_pairs, networks, ovn_status
from hostler.ledger.session import Reader, Transaction
from hostler.model.networking.ovn_status import OvnStatus

_PAGE = 2000

_STATUS = Records(ovn_status, OvnStatus)
_POSITION = sa.select(counter.c.began_at, counter.c.revision)
_INVENTORIES = sa.select(hosts.c.name, hosts.c.inventory).where(among(hosts.c.name))
_PAIRS = (
    sa.select(*group_address_pairs.c["security_group_id", "ip_address"])
    .where(among(group_address_pairs.c.security_group_id))
    .distinct()
)


def status(db: Reader) -> OvnStatus:
    return _STATUS.get_many(db, [1]).get(1) or OvnStatus()


def save_status(tx: Transaction, value: OvnStatus) -> None:
    _STATUS.delete(tx)
    _STATUS.add(tx, value)


def position(db: Reader) -> tuple[float | None, int]:
    """When the ledger's present history began, and its revision. A restore begins another."""
    began_at, revision = db.execute(_POSITION).one()
    return began_at, revision


def chassis_of(db: Reader, host_names: Collection[str]) -> dict[str, str]:
    """Of those hosts that have one."""
    rows = rows_for(db, _INVENTORIES, host_names)
    return {name: inventory.ovn_chassis for name, inventory in rows if inventory.ovn_chassis}


def address_pairs(db: Reader, group_ids: Collection[str]) -> dict[str, list[str]]:
    """By security group, the addresses of its members' allowed address pairs."""
    return grouped(rows_for(db, _PAIRS, group_ids), group_ids)


def external_physical_networks(db: Reader) -> list[str]:
    name = networks.c.physical_network
    return sorted(
        db.scalars(sa.select(name).where(networks.c.external, name.is_not(None)).distinct())
    )


def owners(db: Reader, of: Resources[Any], ids: Collection[str]) -> dict[str, str]:
    """The project of each that exists."""
    query = sa.select(of.table.c.id, of.table.c.project_id).where(among(of.table.c.id))
    return dict(rows_for(db, query, ids))


def all_ids(db: Reader, of: Resources[Any]) -> Iterator[str]:
    query = sa.select(of.table.c.id).order_by(of.table.c.id).limit(_PAGE)
    page = db.scalars(query)
    while page:
        yield from page
        page = db.scalars(query.where(of.table.c.id > page[-1]))
