"""Enters decisions about leases in the ledger, and in the register for those that follow."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from hostler.ledger import bookings, claims, explanations, leases, servers
from hostler.ledger.session import Transaction
from hostler.model.decisions import Explanation, Refusal
from hostler.model.leases import Booking, Eviction, Lease, LeaseState
from hostler.model.resources import Amounts, Claim
from hostler.model.servers import Fault, Server, Task
from scheduler import recording
from scheduler.leases.fitting import Seat, Slot
from scheduler.leases.register import Register, booked_pieces, held_pieces
from scheduler.leases.timeline import FOREVER

LOG = logging.getLogger(__name__)


class Entries:
    def __init__(self, tx: Transaction, register: Register) -> None:
        self._tx, self._register, self._calendar = tx, register, register.calendar
        self._changed: dict[str, Lease] = {}
        self.to_send: list[str] = []

    def store(self) -> None:
        leases.save_progress(self._tx, self._changed.values())

    def update(self, lease: Lease, **changes: Any) -> Lease:
        lease = self._register.leases[lease.id]
        if any(getattr(lease, name) != value for name, value in changes.items()):
            lease = self._changed[lease.id] = replace(lease, updated_at=self._tx.now, **changes)
            self._register.note(lease)
        return lease

    def book(self, lease: Lease, slot: Slot | None) -> None:
        """In place of what it had booked."""
        bookings.drop_of_leases(self._tx, [lease.id])
        new: list[Booking] = []
        if slot is not None:
            start, end = slot.window.start, _finite(slot.window.end)
            named = self._name(self._servers(lease), slot.seats)
            new = [Booking(lease.id, start, end, claim) for claim in named]
            bookings.add(self._tx, new)
        self._calendar.change(lease.id, [*self._calendar.claims_of(lease.id), *booked_pieces(new)])
        self._register.note(self._register.leases[lease.id])

    def start(
        self, lease: Lease, seats: Sequence[Seat], end: float, eviction: Eviction | None = None
    ) -> None:
        tx, waiting = self._tx, self._servers(lease)
        held = taken = self._name(waiting, seats)
        if self._calendar.bookings_of(lease.id):
            bookings.drop_of_leases(tx, [lease.id])
        if waking := lease.state is LeaseState.SUSPENDED:
            disk = Amounts(disk_mb=lease.spec.flavor.amounts.disk_mb)
            held = [replace(claim, amounts=claim.amounts + disk) for claim in taken]
            claims.exchange(tx, held)
        else:
            claims.add(tx, held)
        task, homes = Task.WAKING if waking else Task.SPAWNING, {c.server_id: c.host for c in held}
        begun = [_begun(s, task, homes[s.id], tx.now) for s in waiting if s.id in homes]
        servers.save_progress(tx, begun)
        self.to_send += homes
        lease = self.update(
            lease,
            state=LeaseState.RUNNING,
            started_at=lease.started_at if waking else tx.now,
            ends_at=_finite(end),
            eviction=eviction,
            due_at=eviction.begin_at if eviction else _finite(end),
            first_since=None,
            holds_until=None,
            fault=None,
        )
        self._calendar.change(lease.id, held_pieces(lease, held), taken)
        LOG.info("Lease %s %s", lease.id, "wakes" if waking else "starts")

    def evict(self, planned: Mapping[str, Eviction | None]) -> None:
        """By lease. With None, it runs to its end after all."""
        names: set[str] = set()
        for lease_id, eviction in planned.items():
            lease = self._register.leases[lease_id]
            due_at = eviction.begin_at if eviction else lease.ends_at
            lease = self.update(lease, eviction=eviction, due_at=due_at)
            held = [piece.claim for piece in self._calendar.claims_of(lease_id)]
            names |= self._calendar.put(lease_id, held_pieces(lease, held))
        self._calendar.show(names)

    def refuse(self, lease: Lease, refusal: Refusal) -> None:
        explanation = Explanation(at=self._tx.now, refusal=refusal)
        explanations.store(self._tx, {lease.reservation_id: explanation}, ())
        self.close(lease, LeaseState.REFUSED, refusal.message, refusal.detail)

    def close(self, lease: Lease, state: LeaseState, message: str, detail: str = "") -> None:
        """Servers that hold nothing end in error. A conductor sees to the others."""
        now = self._tx.now
        fault = Fault(message=message, detail=detail, at=now)
        if self._calendar.bookings_of(lease.id):
            self.book(lease, None)
        unplaced = [s for s in self._servers(lease) if s.host is None and s.holds_quota]
        recording.refuse(self._tx, dict.fromkeys((server.id for server in unplaced), fault))
        self.update(lease, state=state, fault=fault, closed_at=now, due_at=now, eviction=None)
        LOG.info("Lease %s is %s: %s %s", lease.id, state, message, detail)

    def _servers(self, lease: Lease) -> list[Server]:
        found = leases.servers_of(self._tx, [lease])[lease.id]
        return [server for server in found if server.task is not Task.DELETING]

    def _name(self, waiting: list[Server], seats: Sequence[Seat]) -> list[Claim]:
        """The seats' claims, each for a server. A new seat's ranking is its explanation."""
        if seats[0].claim.server_id:
            return [seat.claim for seat in seats]
        pairs = {server.id: seat for server, seat in zip(waiting, seats, strict=False)}
        at = self._tx.now
        explained = {id_: Explanation(at=at, ranking=seat.ranking) for id_, seat in pairs.items()}
        explanations.store(self._tx, explained, explained)
        return [replace(seat.claim, server_id=id_) for id_, seat in pairs.items()]


def _begun(server: Server, task: Task, host: str, now: float) -> Server:
    times = {"task_started_at": now, "task_sent_at": now, "updated_at": now}
    return replace(server, task=task, host=host, generation=server.generation + 1, **times)


def _finite(end: float) -> float | None:
    return None if end == FOREVER else end
