"""Each lease against its servers and the clock, and its bookings against their hosts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import inf

from conductor.audit.hosts import Stay, check_future
from conductor.audit.servers import stays_suspended
from conductor.audit.violations import Violation, grouped, is_away, violation
from hostler.ledger.audit import BookingRow, ClaimRow, LeaseRow, Rows, ServerRow
from hostler.model.guests import Power
from hostler.model.leases import LeaseState
from hostler.model.servers import State, Task

_UNSTARTED = (LeaseState.PENDING, LeaseState.QUEUED, LeaseState.RESERVED)
_VACATING = (Task.SUSPENDING, Task.SHUTTING_DOWN, Task.REQUEUEING)
_MAY_BOOK = (LeaseState.RESERVED, LeaseState.QUEUED, LeaseState.SUSPENDED)


def check(rows: Rows, now: float, overdue_after: float) -> Iterator[Violation]:
    members: defaultdict[str, list[ServerRow]] = defaultdict(list)
    for server in rows.servers.values():
        if server.state is State.DELETED or server.task is Task.DELETING:
            continue
        if server.lease_id and server.lease_id in rows.leases:
            members[server.lease_id].append(server)
        elif server.state is State.SUSPENDED:
            message = f"Server {server.id} is suspended, and has no lease to wake it."
            yield violation("lease-split", message, [server.id], [server.host])
    for lease in rows.leases.values():
        # A server may fail by itself, as in a rebuild or a delete.
        sound = [server for server in members[lease.id] if server.state is not State.ERROR]
        if why := _disagreement(rows, lease, sound, len(members[lease.id])):
            yield _about(lease, sound, "lease-split", f"yet {why}")
        for what, due in _deadlines(rows, lease, sound):
            if due is not None and now - due > overdue_after:
                late = f"and was due {what} {now - due:.0f} s ago; {overdue_after:g} s are allowed"
                yield _about(lease, sound, "lease-overdue", late)
                break


def check_bookings(rows: Rows, now: float) -> Iterator[Violation]:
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


def _disagreement(rows: Rows, lease: LeaseRow, sound: Sequence[ServerRow], live: int) -> str | None:
    if lease.closed_at is not None:
        forgotten = [server for server in sound if server.task is None and lease.due_at is None]
        return f"{len(forgotten)} of its servers are not being deleted" if forgotten else None
    if not max(len(sound), 1) <= lease.count <= live:
        return f"counts {lease.count} servers and has {live}"
    for server in sound:
        if not _suits(lease.state, server):
            task = f" ({server.task.label})" if server.task else ""
            where = f" on {server.host}" if server.host else ""
            return f"its server {server.id} is {server.state}{task}{where}"
    if lease.state is LeaseState.RUNNING and lease.terms.preemptible and len(sound) == live:
        return "its guests are saved" if _missed_a_preemption(rows, sound) else None
    return None


def _missed_a_preemption(rows: Rows, servers: Sequence[ServerRow]) -> bool:
    """Only a ledger that has gone back in time can have, and its hosts are then on hold.

    At any other time a stopped server may have saved memory, as after a wake that failed.
    """
    if not any(host.on_hold for s in servers if (host := rows.hosts.get(s.host or ""))):
        return False
    powers = {
        None if s.task or s.state is State.SAVED else rows.powers.get((s.id, s.host or ""))
        for s in servers
    }
    return powers - {Power.OFF} == {Power.SUSPENDED}


def _suits(state: LeaseState, server: ServerRow) -> bool:
    suspended = stays_suspended(server)
    if state in _UNSTARTED:
        return (server.state, server.task, server.host) == (State.BUILDING, None, None)
    if state is LeaseState.SUSPENDED:
        return suspended
    if state is LeaseState.RUNNING:
        return not suspended and server.task not in _VACATING
    return True


def _deadlines(
    rows: Rows, lease: LeaseRow, sound: Sequence[ServerRow]
) -> Iterator[tuple[str, float | None]]:
    terms, eviction = lease.terms, lease.eviction
    awaits_a_host = any(s.task and is_away(rows.hosts.get(s.host or "")) for s in sound)
    match lease.state:
        case LeaseState.PENDING:
            yield "to be decided", lease.created_at
        case LeaseState.QUEUED | LeaseState.SUSPENDED:
            yield "to be looked at", lease.due_at
        case LeaseState.RESERVED if lease.fault is None:
            yield "to start", terms.start
        case LeaseState.RESERVED if terms.start is not None and terms.duration is not None:
            yield "to be given up", terms.start + terms.duration
        case LeaseState.RUNNING:
            yield "to end", lease.ends_at
            yield "to be preempted", eviction.begin_at if eviction else None
        case LeaseState.VACATING if not awaits_a_host:
            yield "to have left its hosts", eviction.done_by if eviction else lease.due_at
        case _ if lease.closed_at is not None and any(server.task is None for server in sound):
            yield "to have its servers deleted", lease.due_at


def _about(lease: LeaseRow, servers: Sequence[ServerRow], code: str, rest: str) -> Violation:
    return violation(
        code,
        f"Lease {lease.id} is {lease.state}, {rest}.",
        [server.id for server in servers],
        [server.host for server in servers],
        project=lease.project_id,
        lease=lease.id,
    )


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
    disk = ClaimRow(claim.server_id, claim.host, 0, 0, claim.disk_mb)
    return [whole] if eviction.requeue else [whole, Stay(disk, whole.until, inf)]


def _or_never(time: float | None) -> float:
    return inf if time is None else time
