"""Bookings against their leases, and against their hosts at every instant to come."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import inf
from typing import NamedTuple

from conductor.audit import capacity as audit_capacity
from conductor.audit.violations import Violation, violation
from hostler.ledger.audit import BookingRow, ClaimRow, HostRow, Rows
from hostler.model.leases import LeaseState
from hostler.model.servers import State, Task

_MAY_BOOK = (LeaseState.RESERVED, LeaseState.QUEUED, LeaseState.SUSPENDED)


class _Stay(NamedTuple):
    claim: ClaimRow
    since: float
    until: float


def check(rows: Rows, now: float) -> Iterator[Violation]:
    yield from _check_owners(rows)
    yield from _check_coverage(rows)
    promised = _promised(rows)
    stays: defaultdict[str, list[_Stay]] = defaultdict(list)
    for booking in promised:
        if (until := _or_never(booking.ends_at)) > now:
            stays[booking.host].append(_Stay(booking.claim, max(booking.starts_at, now), until))
    booked_until = {booking.server_id: _or_never(booking.ends_at) for booking in promised}
    booked = stays.keys() & rows.hosts.keys()
    pools = {rows.hosts[name].inventory.storage for name in booked} - {None}
    concerned = booked | {h.name for h in rows.hosts.values() if h.inventory.storage in pools}
    for claim in rows.claims:
        if claim.host in concerned:
            stays[claim.host] += _stays_of(rows, claim, booked_until.get(claim.server_id, inf))
    for name in booked:
        yield from _check_future(rows.hosts[name], stays[name], now)
    yield from audit_capacity.check_future_of_pools(
        rows, (s for some in stays.values() for s in some), now
    )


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
    booked: defaultdict[str, list[str]] = defaultdict(list)
    for booking in rows.bookings:
        booked[booking.lease_id].append(booking.server_id)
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


def _stays_of(rows: Rows, claim: ClaimRow, booked_until: float) -> list[_Stay]:
    """The whole claim's first, and then that of a disk which outlasts it."""
    server = rows.servers.get(claim.server_id)
    lease = rows.leases.get(server.lease_id or "") if server else None
    if lease is None:
        return [_Stay(claim, -inf, inf)]
    if lease.closed_at is not None:
        return [_Stay(claim, -inf, lease.closed_at)]
    end, eviction = min(_or_never(lease.ends_at), booked_until), lease.eviction
    if eviction is None or eviction.begin_at >= end:
        return [_Stay(claim, -inf, end)]
    whole = _Stay(claim, -inf, min(eviction.done_by, end))
    disk = claim._replace(cpu_milli=0, memory_mb=0, fit=None, resources=None)
    return [whole] if eviction.requeue else [whole, _Stay(disk, whole.until, inf)]


def _check_future(host: HostRow, stays: Sequence[_Stay], now: float) -> Iterator[Violation]:
    """Use rises only where a stay begins. One violation, the earliest, speaks for a host."""
    for instant in sorted({stay.since for stay in stays if stay.since >= now}):
        present = [stay.claim for stay in stays if stay.since <= instant < stay.until]
        if shortage := next(_shortages(host, present), None):
            message = f"In {instant - now:.0f} s, with what is booked: {shortage}"
            owners = [claim.server_id for claim in present]
            yield violation("future-overcommitted", message, owners, [host.name])
            return


def _shortages(host: HostRow, claims: Sequence[ClaimRow]) -> Iterator[str]:
    for claimed, capacity, unit in (
        (sum(c.cpu_milli for c in claims) / 1000, host.capacity_cpu_milli / 1000, "vCPUs"),
        (sum(c.memory_mb for c in claims), host.capacity_memory_mb, "MiB of memory"),
        (sum(c.disk_mb for c in claims), host.capacity_disk_mb, "MiB of disk"),
    ):
        if claimed > capacity:
            yield (
                f"Claims on {host.name} add up to {claimed:.15g} {unit}, "
                f"and its capacity is {capacity:.15g}."
            )
    yield from audit_capacity.shortages(host, claims)


def _or_never(time: float | None) -> float:
    return inf if time is None else time
