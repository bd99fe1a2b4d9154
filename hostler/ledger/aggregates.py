"""Aggregates and their hosts. Whoever changes either must then set those hosts' labels."""

import uuid
from collections import defaultdict
from collections.abc import Collection

import sqlalchemy as sa

from hostler.ledger.records import Records, among, rows_for
from hostler.ledger.schema import aggregate_hosts, aggregates
from hostler.ledger.session import Reader, Transaction
from hostler.model.aggregates import Aggregate

_RECORDS = Records(aggregates, Aggregate)
_EXISTS = aggregates.c.name.is_not(None)
_SELECT = _RECORDS.select.where(_EXISTS).order_by(aggregates.c.id)
_MEMBERS = sa.select(aggregate_hosts.c.aggregate_id, aggregate_hosts.c.host)


def get_all(db: Reader) -> list[Aggregate]:
    """Oldest first."""
    return _RECORDS.find(db, _SELECT)


def page(db: Reader, after_id: int, most: int) -> list[Aggregate]:
    return _RECORDS.find(db, _SELECT.where(aggregates.c.id > after_id).limit(most))


def get_many(db: Reader, ids: Collection[int]) -> dict[int, Aggregate]:
    found = _RECORDS.values(rows_for(db, _SELECT.where(among(aggregates.c.id)), ids))
    return {aggregate.id: aggregate for aggregate in found}


def by_name(db: Reader, name: str) -> Aggregate | None:
    return next(iter(_RECORDS.find(db, _SELECT.where(aggregates.c.name == name))), None)


def count(db: Reader) -> int:
    number: int = db.execute(sa.select(sa.func.count()).where(_EXISTS)).scalar_one()
    return number


def hosts_of(db: Reader, ids: Collection[int]) -> dict[int, list[str]]:
    """Each one's hosts, sorted by name."""
    found: dict[int, list[str]] = {aggregate_id: [] for aggregate_id in ids}
    query = _MEMBERS.where(among(aggregate_hosts.c.aggregate_id))
    for aggregate_id, host in rows_for(db, query, ids):
        found[aggregate_id].append(host)
    return {aggregate_id: sorted(names) for aggregate_id, names in found.items()}


def of_hosts(db: Reader, names: Collection[str]) -> dict[str, frozenset[int]]:
    """The ids of each host's aggregates."""
    found: defaultdict[str, list[int]] = defaultdict(list)
    for aggregate_id, host in rows_for(db, _MEMBERS.where(among(aggregate_hosts.c.host)), names):
        found[host].append(aggregate_id)
    return {name: frozenset(found[name]) for name in names}


def add(tx: Transaction, name: str, metadata: dict[str, str]) -> Aggregate:
    row = {"uuid": str(uuid.uuid4()), "name": name, "metadata": metadata, "created_at": tx.now}
    tx.execute(aggregates.insert(), row)
    (added,) = _RECORDS.find(tx, _SELECT.where(aggregates.c.name == name))
    return added


def update(tx: Transaction, aggregate: Aggregate) -> None:
    _set(
        tx,
        aggregate.id,
        name=aggregate.name,
        metadata=aggregate.metadata,
        updated_at=aggregate.updated_at,
    )


def delete(tx: Transaction, aggregate_id: int) -> None:
    _set(tx, aggregate_id, name=None, metadata={})


def add_host(tx: Transaction, aggregate_id: int, host: str) -> None:
    tx.execute(aggregate_hosts.insert(), {"aggregate_id": aggregate_id, "host": host})


def remove_host(tx: Transaction, aggregate_id: int, host: str) -> None:
    columns = aggregate_hosts.c
    tx.execute(
        aggregate_hosts.delete().where(columns.aggregate_id == aggregate_id, columns.host == host)
    )


def _set(tx: Transaction, aggregate_id: int, **values: object) -> None:
    tx.execute(aggregates.update().where(aggregates.c.id == aggregate_id).values(values))
