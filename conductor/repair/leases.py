"""Bringing a lease, with all its servers at once, into line with their guests."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from conductor.leases import states
from conductor.repair.evidence import Evidence, lease_of, reporting, require_all_back
from conductor.repair.servers import ServerRepair
from conductor.repair.steps import RepairAction, RepairStep, Unsafe
from hostler.ledger import leases
from hostler.ledger.claims import bookings
from hostler.ledger.session import Transaction
from hostler.model.guests import Power
from hostler.model.leases import IN_LINE, Lease, LeaseKind, LeaseState
from hostler.model.servers import Fault, Server, State

_UNSTARTED = (LeaseState.PENDING, LeaseState.QUEUED, LeaseState.RESERVED)
_LOST_GUESTS = "No host has a guest for any of its servers."
_LOST_ROOM = "The record of its room was lost, and it has yet to be placed again."


class LeaseRepair:
    def __init__(self, evidence: Evidence, server_repair: ServerRepair) -> None:
        self._evidence, self._servers = evidence, server_repair

    def settle(self, tx: Transaction, subject: str) -> list[RepairStep]:
        """The subject is a lease or any server."""
        if (lease := lease_of(tx, subject)) is None:
            return self._servers.settle(tx, subject)
        members = leases.servers_of(tx, [lease])[lease.id]
        if lease.state is LeaseState.VACATING or any(server.task for server in members):
            raise Unsafe(
                "Its lease has a step under way. Run the repair again when that has ended."
            )
        if lease.closed_at is not None:
            if any(server.state is not State.ERROR for server in members):
                raise Unsafe(
                    "Its lease has closed. Delete the server, if it does not go by itself."
                )
            return [done for server in members for done in self._servers.settle(tx, server.id)]

        powers = self._powers(tx, members)
        if not powers and _may_wait(lease, members):
            steps = [done for server in members for done in self._servers.keep_waiting(tx, server)]
            settled = lease
            if lease.state not in _UNSTARTED:
                require_all_back(tx)
                settled = replace(states.waiting(lease, LeaseState.QUEUED, tx.now), remaining=None)
        else:
            suspended = _is_suspended(lease, members, powers)
            steps = [done for s in members for done in self._servers.settle(tx, s.id, suspended)]
            members = leases.servers_of(tx, [lease])[lease.id]
            if not powers:
                settled = _closed(lease, members, tx.now)
            else:
                settled = _suspended(lease, tx.now) if suspended else _running(lease, tx.now)
        settled = replace(settled, count=len(members))
        if settled.state is not lease.state:
            bookings.drop_of_leases(tx, [lease.id])
        if steps or settled != lease:
            leases.save_progress(tx, [replace(settled, updated_at=tx.now)])
        if settled != lease:
            message = f"Lease {lease.id} is now {settled.state}, with {len(members)} servers."
            steps += RepairAction.SETTLE_LEASE.done(message, [server.id for server in members])
        return steps

    def settle_together(self, tx: Transaction, server_ids: Sequence[str]) -> list[RepairStep]:
        """For guests that have swapped hosts, where each needs the room that another holds."""
        self._servers.release_left_hosts(tx, server_ids)
        # A lease's second server has been changed by the step of its first.
        subjects = (lease.id if (lease := lease_of(tx, id_)) else id_ for id_ in server_ids)
        return [done for subject in dict.fromkeys(subjects) for done in self.settle(tx, subject)]

    def _powers(self, tx: Transaction, members: Sequence[Server]) -> dict[str, Power | None]:
        return {
            server.id: self._evidence.of(host, server.id, server).power
            for server in members
            for host in reporting(tx, server.id)
        }


def repair_bookings(tx: Transaction, lease_id: str) -> list[RepairStep]:
    """Leaves it all of them or none. Only a scheduler may book, so it is asked to."""
    lease = leases.get_many(tx, [lease_id]).get(lease_id)
    booked = {booking.claim.server_id for booking in bookings.of_leases(tx, [lease_id])}
    wanted: set[str] = set()
    if lease and lease.state in (LeaseState.RESERVED, *IN_LINE):
        wanted = {s.id for s in leases.servers_of(tx, [lease])[lease_id] if s.task is None}
    dropped = booked - wanted if wanted <= booked else booked
    bookings.drop_of_servers(tx, dropped)
    message = f"Gave back the room that lease {lease_id} had booked for {len(dropped)} servers."
    steps = RepairAction.RELEASE.done(message, sorted(dropped)) if dropped else []
    if lease and lease.state is LeaseState.RESERVED and not lease.fault and wanted - booked:
        fault = Fault(message=_LOST_ROOM, at=tx.now)
        leases.save_progress(tx, [replace(lease, fault=fault, due_at=tx.now, updated_at=tx.now)])
        message = f"Lease {lease_id} is at risk, until a scheduler has placed it again."
        steps += RepairAction.SETTLE_LEASE.done(message, sorted(wanted))
    return steps


def _may_wait(lease: Lease, members: Sequence[Server]) -> bool:
    unbuilt = {server.state for server in members} == {State.BUILDING}
    return unbuilt and (lease.state in _UNSTARTED or lease.terms.kind is LeaseKind.BEST_EFFORT)


def _is_suspended(
    lease: Lease, members: Sequence[Server], powers: Mapping[str, Power | None]
) -> bool:
    """If only some are saved, the lease runs, and their owner may start those."""
    failed = (
        s.state is State.ERROR or (s.state is State.BUILDING and s.id not in powers)
        for s in members
    )
    awake = set(powers.values()) - {Power.SUSPENDED, Power.OFF, Power.CRASHED}
    if awake or any(failed) or not lease.terms.preemptible:
        return False
    unasked = (powers.get(s.id) for s in members if s.state is not State.SAVED)
    return lease.state is LeaseState.SUSPENDED or Power.SUSPENDED in unasked


def _running(lease: Lease, now: float) -> Lease:
    if lease.state is LeaseState.RUNNING:
        return lease
    start = now if lease.terms.start is None else lease.terms.start
    end = None if lease.time_left is None else start + lease.time_left
    running = replace(lease, state=LeaseState.RUNNING, started_at=lease.started_at or now)
    return replace(running, ends_at=end, due_at=end, fault=None, first_since=None, holds_until=None)


def _suspended(lease: Lease, now: float) -> Lease:
    if lease.state is LeaseState.SUSPENDED:
        return lease
    return replace(
        states.waiting(lease, LeaseState.SUSPENDED, now),
        remaining=lease.time_left if lease.ends_at is None else max(lease.ends_at - now, 1.0),
        started_at=lease.started_at or now,
        preemptions=lease.preemptions + 1,
    )


def _closed(lease: Lease, members: Sequence[Server], now: float) -> Lease:
    closed = replace(lease, eviction=None, closed_at=now)
    if not members:
        return replace(closed, state=LeaseState.ENDED, due_at=None)
    fault = Fault(message=_LOST_GUESTS, at=now)
    return replace(closed, state=LeaseState.FAILED, fault=fault, due_at=now)
