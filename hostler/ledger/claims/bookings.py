"""Room that is kept for leases that have yet to start."""

import sys
from collections.abc import Collection, Iterable
from functools import cache

import sqlalchemy as sa
from msgspec.structs import asdict

from hostler.ledger.engine import bulk
from hostler.ledger.records import among, execute_for, rows_for
from hostler.ledger.schema import bookings
from hostler.ledger.session import Reader, Row, Transaction
from hostler.model.allocations import Amounts, Claim
from hostler.model.leases import Booking

_SELECT = sa.select(
    *bookings.c["lease_id", "starts_at", "ends_at", "server_id", "host", "fit", "resources"],
    *bookings.c[*Amounts.__struct_fields__],
)
_OF_LEASES = _SELECT.where(among(bookings.c.lease_id))
_OF_SERVERS = _SELECT.where(among(bookings.c.server_id))
_ON_HOSTS = _SELECT.where(among(bookings.c.host))
_DELETE = bookings.delete().where(among(bookings.c.server_id))


def add(tx: Transaction, new: Collection[Booking]) -> None:
    rows = [
        {
            "lease_id": booking.lease_id,
            "starts_at": booking.starts_at,
            "ends_at": booking.ends_at,
            "server_id": booking.claim.server_id,
            "host": booking.claim.host,
            "fit": booking.claim.fit,
            "resources": booking.claim.resources or None,
            **asdict(booking.claim.amounts),
        }
        for booking in new
    ]
    bulk.insert(tx, bookings, rows)
    _touch(tx, new)


def of_leases(db: Reader, lease_ids: Collection[str]) -> list[Booking]:
    return _find(db, _OF_LEASES, lease_ids)


def get_all(db: Reader) -> list[Booking]:
    return _from_rows(db.execute(_SELECT).all())


def on_hosts(db: Reader, names: Collection[str]) -> list[Booking]:
    return _find(db, _ON_HOSTS, names)


def drop_of_leases(tx: Transaction, lease_ids: Collection[str]) -> None:
    _drop(tx, of_leases(tx, lease_ids))


def drop_of_servers(tx: Transaction, server_ids: Collection[str]) -> None:
    _drop(tx, _find(tx, _OF_SERVERS, server_ids))


def _find(db: Reader, query: sa.Executable, keys: Collection[str]) -> list[Booking]:
    return _from_rows(rows_for(db, query, keys))


def _from_rows(rows: Iterable[Row]) -> list[Booking]:
    # A scheduler keeps them all, and many have the same lease, host and size.
    size = cache(Amounts)
    return [
        Booking(
            sys.intern(lease_id),
            start,
            end,
            Claim(server_id, sys.intern(host), size(*amounts), fit, custom or ()),
        )
        for lease_id, start, end, server_id, host, fit, custom, *amounts in rows
    ]


def _drop(tx: Transaction, ended: list[Booking]) -> None:
    execute_for(tx, _DELETE, [booking.claim.server_id for booking in ended])
    _touch(tx, ended)


def _touch(tx: Transaction, some: Collection[Booking]) -> None:
    tx.touch_hosts(booking.claim.host for booking in some)
    tx.touch_leases(booking.lease_id for booking in some)
