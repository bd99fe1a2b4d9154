"""The lookups of `hostler reach`. Each reads by a key, or within one project or group."""

from collections.abc import Collection

import sqlalchemy as sa

from hostler.ledger.networking import resources
from hostler.ledger.networking.ports import key_of, scope_of
from hostler.ledger.networking.resources import R, Resources
from hostler.ledger.records import among, rows_for
from hostler.ledger.schema.networking import fixed_ips, port_security_groups, ports
from hostler.ledger.session import Reader
from hostler.model.networking.addresses import Address, number_of
from hostler.model.networking.networks import Network
from hostler.model.networking.ports import Port


def first_having(db: Reader, table: Resources[R], column: str, value: str, most: int) -> list[R]:
    found = table.records.select.where(table.table.c[column] == value)
    return table.records.values(db.execute(found.order_by(table.table.c.id).limit(most)).all())


def holder(db: Reader, network: Network, address: Address) -> str | None:
    """A port's id. Declared networks share their addresses, so it may be on another of them."""
    held = sa.select(fixed_ips.c.port_id).filter_by(scope=scope_of(network), number=_key(address))
    return db.execute(held).scalar()


def holders_in_project(db: Reader, project_id: str, address: Address, most: int) -> list[str]:
    found = sa.select(ports.c.id).where(ports.c.project_id == project_id, _has(ports.c.id, address))
    return list(db.execute(found.order_by(ports.c.id).limit(most)).scalars())


def ports_with_pairs(db: Reader, project_id: str, network_id: str, most: int) -> list[Port]:
    records = resources.ports.records
    found = records.select.where(
        ports.c.project_id == project_id,
        ports.c.network_id == network_id,
        ports.c.allowed_address_pairs != (),
    )
    return records.values(db.execute(found.order_by(ports.c.id).limit(most)).all())


def groups_with(db: Reader, address: Address, group_ids: Collection[str]) -> set[str]:
    members = port_security_groups.c
    found = sa.select(members.security_group_id).where(
        among(members.security_group_id), _has(members.port_id, address)
    )
    return {id_ for (id_,) in rows_for(db, found.distinct(), group_ids)}


def members_with_pairs(db: Reader, group_id: str, most: int) -> list[Port]:
    records, members = resources.ports.records, port_security_groups.c
    found = records.select.where(
        ports.c.id.in_(sa.select(members.port_id).filter_by(security_group_id=group_id)),
        ports.c.allowed_address_pairs != (),
    )
    return records.values(db.execute(found.limit(most)).all())


def _has(port_id: sa.ColumnElement[str], address: Address) -> sa.Exists:
    return sa.exists().where(fixed_ips.c.port_id == port_id, fixed_ips.c.number == _key(address))


def _key(address: Address) -> str:
    return key_of(number_of(address))
