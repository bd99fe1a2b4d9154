"""Aggregates and their hosts. Whoever changes either must then set those hosts' labels."""

import uuid
from collections.abc import Collection

import sqlalchemy as sa

from hostler.ledger.records import Records, among, grouped, rows_for
from hostler.ledger.schema import aggregate_hosts, aggregates
from hostler.ledger.session import Reader, Transaction
from hostler.model.aggregates import Aggregate

_RECORDS = Records(aggregates, Aggregate)
_EXISTS = aggregates.c.name.is_not(None)
_members = aggregate_hosts.c
_HOSTS = sa.select(_members.aggregate_id, _members.host).where(among(_members.aggregate_id))
_OF_HOSTS = sa.select(_members.host, _members.aggregate_id).where(among(_members.host))

update = _RECORDS.save


def get_all(db: Reader) -> list[Aggregate]:
    """Oldest first."""
    return _RECORDS.page(db, _EXISTS)


def page(db: Reader, after_id: int, most: int) -> list[Aggregate]:
    return _RECORDS.page(db, _EXISTS, after=after_id, most=most)


def get_many(db: Reader, ids: Collection[int]) -> dict[int, Aggregate]:
    return {
        id_: each
        for id_, each in sorted(_RECORDS.get_many(db, ids).items())
        if each.name is not None
    }


def by_name(db: Reader, name: str) -> Aggregate | None:
    return _RECORDS.get(db, name=name)


def count(db: Reader) -> int:
    return db.count(aggregates, _EXISTS)


def hosts_of(db: Reader, ids: Collection[int]) -> dict[int, list[str]]:
    """Each one's hosts, sorted by name."""
    return grouped(sorted(rows_for(db, _HOSTS, ids)), ids)


def of_hosts(db: Reader, names: Collection[str]) -> dict[str, frozenset[int]]:
    """The ids of each host's aggregates."""
    found = grouped(rows_for(db, _OF_HOSTS, names), names)
    return {name: frozenset(ids) for name, ids in found.items()}


def add(tx: Transaction, name: str, metadata: dict[str, str]) -> Aggregate:
    row = {"uuid": str(uuid.uuid4()), "name": name, "metadata": metadata, "created_at": tx.now}
    tx.execute(aggregates.insert(), row)
    (added,) = _RECORDS.page(tx, name=name)
    return added


def add_host(tx: Transaction, aggregate_id: int, host: str) -> None:
    tx.execute(aggregate_hosts.insert(), {"aggregate_id": aggregate_id, "host": host})


def remove_host(tx: Transaction, aggregate_id: int, host: str) -> None:
    tx.delete(aggregate_hosts, aggregate_id=aggregate_id, host=host)


def delete(tx: Transaction, aggregate_id: int) -> None:
    tx.update(aggregates, aggregates.c.id == aggregate_id, name=None, metadata={})
