"""Bookings against their leases, and against their hosts at every instant to come."""

from collections.abc import Iterator
from math import inf

from conductor.audit.capacity import Stay, check_future
from conductor.audit.violations import Violation, grouped, violation
from hostler.ledger.audit import BookingRow, ClaimRow, Rows
from hostler.model.leases import LeaseState
from hostler.model.servers import State, Task

_MAY_BOOK = (LeaseState.RESERVED, LeaseState.QUEUED, LeaseState.SUSPENDED)


def check(rows: Rows, now: float) -> Iterator[Violation]:
    yield from _check_owners(rows)
    yield from _check_coverage(rows)
    promised = _promised(rows)
    stays = [
        Stay(booking.claim, max(booking.starts_at, now), until)
        for booking in promised
        if (until := _or_never(booking.ends_at)) > now
    ]
    booked_until = {booking.server_id: _or_never(booking.ends_at) for booking in promised}
    booked = {stay.claim.host for stay in stays} & rows.hosts.keys()
    pools = {rows.hosts[name].inventory.storage for name in booked} - {None}
    concerned = booked | {h.name for h in rows.hosts.values() if h.inventory.storage in pools}
    for claim in rows.claims:
        if claim.host in concerned:
            stays += _stays_of(rows, claim, booked_until.get(claim.server_id, inf))
    yield from check_future(rows, stays, booked, now)


def with_lasting_claims(rows: Rows) -> list[ClaimRow]:
    """The bookings that are promised, if any, and the claims that no lease will end."""
    if not (booked := [booking.claim for booking in _promised(rows)]):
        return []
    return booked + [c for c in rows.claims if _stays_of(rows, c, inf)[0].until == inf]


def _promised(rows: Rows) -> list[BookingRow]:
    """The owner of a reservation that is at risk has been told that it may not fit."""
    return [
        booking
        for booking in rows.bookings
        if (lease := rows.leases.get(booking.lease_id))
        and not (lease.state is LeaseState.RESERVED and lease.fault)
    ]


def _check_owners(rows: Rows) -> Iterator[Violation]:
    for booking in rows.bookings:
        lease, server = rows.leases.get(booking.lease_id), rows.servers.get(booking.server_id)
        if lease is None or lease.state not in _MAY_BOOK:
            why = f"its lease {booking.lease_id} is {lease.state if lease else 'unknown'}"
        elif server is None or server.state is State.DELETED or server.task is Task.DELETING:
            why = "it is deleted"
        elif server.lease_id != lease.id:
            why = f"it is not of the lease {lease.id}"
        else:
            continue
        message = f"Server {booking.server_id} has room booked on {booking.host}, yet {why}."
        yield violation(
            "booking-leaked", message, [booking.server_id], [booking.host], lease=booking.lease_id
        )


def _check_coverage(rows: Rows) -> Iterator[Violation]:
    booked = grouped((booking.lease_id, booking.server_id) for booking in rows.bookings)
    for lease in rows.leases.values():
        has = booked.get(lease.id, [])
        if lease.state is LeaseState.RESERVED:
            needs_all = lease.fault is None
        else:
            needs_all = bool(has) and lease.state in _MAY_BOOK
        if needs_all and len(has) < lease.count:
            message = (
                f"Lease {lease.id} is {lease.state}, and has room booked for "
                f"{len(has)} of its {lease.count} servers."
            )
            yield violation(
                "booking-missing", message, has, project=lease.project_id, lease=lease.id
            )


def _stays_of(rows: Rows, claim: ClaimRow, booked_until: float) -> list[Stay]:
    """The whole claim's first, and then that of a disk which outlasts it."""
    server = rows.servers.get(claim.server_id)
    lease = rows.leases.get(server.lease_id or "") if server else None
    if lease is None:
        return [Stay(claim)]
    if lease.closed_at is not None:
        return [Stay(claim, -inf, lease.closed_at)]
    end, eviction = min(_or_never(lease.ends_at), booked_until), lease.eviction
    if eviction is None or eviction.begin_at >= end:
        return [Stay(claim, -inf, end)]
    whole = Stay(claim, -inf, min(eviction.done_by, end))
    disk = claim._replace(cpu_milli=0, memory_mb=0, fit=None, resources=None)
    return [whole] if eviction.requeue else [whole, Stay(disk, whole.until, inf)]


def _or_never(time: float | None) -> float:
    return inf if time is None else time
