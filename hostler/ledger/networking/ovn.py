"""What the writer to OVN reads beside the resources themselves, and its status."""

import hmac
import math
from collections.abc import Collection, Iterable, Iterator
from ipaddress import ip_address
from typing import Any

import sqlalchemy as sa

from hostler.ledger.networking.ports import key_of
from hostler.ledger.networking.resources import Resources
from hostler.ledger.records import Records, among, grouped, rows_for
from hostler.ledger.schema import changes, counter, hosts
from hostler.ledger.schema.networking import (
    fixed_ips,
    group_address_pairs,
    networks,
    ovn_status,
    ports,
)
from hostler.ledger.session import Reader, Transaction
from hostler.model.networking.addresses import bare, number_of
from hostler.model.networking.ovn_status import OvnStatus

_PAGE = 2000

_STATUS = Records(ovn_status, OvnStatus)
_POSITION = sa.select(counter.c.began_at, counter.c.revision)
_COMMITTED_AT = sa.select(changes.c.committed_at).filter_by(revision=sa.bindparam("revision"))
_INVENTORIES = sa.select(hosts.c.name, hosts.c.inventory).where(among(hosts.c.name))
_PAIRS = (
    sa.select(*group_address_pairs.c["security_group_id", "ip_address"])
    .where(among(group_address_pairs.c.security_group_id))
    .distinct()
)
_SHARERS = (
    sa.select(ports.c.network_id, group_address_pairs.c.ip_address, ports.c.id)
    .join_from(group_address_pairs, ports, ports.c.id == group_address_pairs.c.port_id)
    .where(among(group_address_pairs.c.ip_address))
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


def cloud_ids(db: Reader) -> list[str]:
    """By which OVN may know this cloud: as a backup has brought it, and as this database's own."""
    key: str = db.execute(sa.select(counter.c.signing_key)).scalar_one()
    own = hmac.digest(key.encode(), b"cloud id", "sha256")[:16].hex()
    return [status(db).cloud_id or own, own]


def revision_before(db: Reader, time: float) -> int | None:
    """The last one that was made by then, if the change log reaches so far."""
    query = sa.select(changes.c.revision).where(changes.c.committed_at < time)
    revision: int | None = db.scalar(query.order_by(changes.c.revision.desc()).limit(1))
    return revision


def first_commit_after(db: Reader, revision: int) -> float:
    """The time of the next revision, or infinity."""
    time: float | None = db.scalar(_COMMITTED_AT, revision=revision + 1)
    return time or math.inf


def chassis_of(db: Reader, host_names: Collection[str]) -> dict[str, str]:
    """Of those hosts that have one."""
    rows = rows_for(db, _INVENTORIES, host_names)
    return {name: inventory.ovn_chassis for name, inventory in rows if inventory.ovn_chassis}


def address_pairs(db: Reader, group_ids: Collection[str]) -> dict[str, list[str]]:
    """By security group, the addresses of its members' allowed address pairs."""
    return grouped(rows_for(db, _PAIRS, group_ids), group_ids)


def ports_with_pairs(db: Reader, addresses: Collection[str]) -> dict[tuple[str, str], set[str]]:
    """By a network and one of these addresses, the ports in any group that have it as a pair."""
    texts = [
        each + suffix for each in addresses for suffix in ("", "/128" if ":" in each else "/32")
    ]
    found: dict[tuple[str, str], set[str]] = {}
    for network_id, text, port_id in rows_for(db, _SHARERS, texts):
        found.setdefault((network_id, bare(text)), set()).add(port_id)
    return found


def holders(db: Reader, pairs: Iterable[tuple[str, str]]) -> list[str]:
    """The ports that hold these addresses, each of which comes after its network's id."""
    found = []
    for network_id, addresses in grouped(pairs).items():
        numbers = {key_of(number_of(ip_address(bare(each)))) for each in addresses}
        query = sa.select(fixed_ips.c.port_id).filter_by(scope=network_id)
        found += [id_ for (id_,) in rows_for(db, query.where(among(fixed_ips.c.number)), numbers)]
    return found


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
