"""Room that is kept for leases that have yet to start."""

import sys
from collections.abc import Collection, Iterable

import sqlalchemy as sa

from hostler.ledger import claims
from hostler.ledger.engine import bulk
from hostler.ledger.records import among, execute_for, rows_for
from hostler.ledger.schema import bookings
from hostler.ledger.session import Reader, Row, Transaction
from hostler.model.leases import Booking

_SELECT = sa.select(*bookings.c["lease_id", "starts_at", "ends_at", *claims.COLUMNS])
_OF_LEASES = _SELECT.where(among(bookings.c.lease_id))
_OF_SERVERS = _SELECT.where(among(bookings.c.server_id))
_ON_HOSTS = _SELECT.where(among(bookings.c.host))
_DELETE = bookings.delete().where(among(bookings.c.server_id))


def add(tx: Transaction, new: Collection[Booking]) -> None:
    rows = [
        claims.as_row(b.claim)
        | {"lease_id": b.lease_id, "starts_at": b.starts_at, "ends_at": b.ends_at}
        for b in new
    ]
    bulk.insert(tx, bookings, rows)
    _touch(tx, new)


def of_leases(db: Reader, lease_ids: Collection[str]) -> list[Booking]:
    return _from_rows(rows_for(db, _OF_LEASES, lease_ids))


def get_all(db: Reader) -> list[Booking]:
    return _from_rows(db.execute(_SELECT).all())


def on_hosts(db: Reader, names: Collection[str]) -> list[Booking]:
    return _from_rows(rows_for(db, _ON_HOSTS, names))


def drop_of_leases(tx: Transaction, lease_ids: Collection[str]) -> None:
    _drop(tx, of_leases(tx, lease_ids))


def drop_of_servers(tx: Transaction, server_ids: Collection[str]) -> None:
    _drop(tx, _from_rows(rows_for(tx, _OF_SERVERS, server_ids)))


def _from_rows(rows: Iterable[Row]) -> list[Booking]:
    return [
        Booking(sys.intern(lease_id), start, end, claims.from_row(*claim))
        for lease_id, start, end, *claim in rows
    ]


def _drop(tx: Transaction, ended: list[Booking]) -> None:
    execute_for(tx, _DELETE, [booking.claim.server_id for booking in ended])
    _touch(tx, ended)


def _touch(tx: Transaction, some: Collection[Booking]) -> None:
    tx.touch_hosts(booking.claim.host for booking in some)
    tx.touch_leases(booking.lease_id for booking in some)
