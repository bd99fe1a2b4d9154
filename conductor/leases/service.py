"""What the API may ask about leases, and the carrying out of what falls due."""

import logging
from collections.abc import Collection
from concurrent.futures import Future
from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from conductor.leases import change_log, server_changes
from conductor.leases import states as lease_states
from conductor.leases.backpressure import Backpressure
from conductor.lifecycle.transitions import ServerEvent, Transitions
from conductor.tasks.dispatch import Dispatcher
from hostler.ledger import leases
from hostler.ledger.ledger import Ledger
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import HostlerError, NotFound
from hostler.model.identity import Caller
from hostler.model.leases import CLOSED, Estimate, Inquiry, Lease, LeaseState
from hostler.model.servers import Server

LOG = logging.getLogger(__name__)

# A transaction changes no more servers than this. A larger lease stays due for the next.
MOST_SERVERS = 100
_MOST_TRANSACTIONS = 50


class LeaseService:
    def __init__(self, ledger: Ledger, transitions: Transitions, dispatcher: Dispatcher) -> None:
        self._ledger, self._transitions, self._dispatcher = ledger, transitions, dispatcher
        self._next_serve: Future[None] = Future()
        self._backpressure = Backpressure()
        self.is_behind = False  # it has left leases due, until more of its commands are answered

    def cancel(self, caller: Caller, lease_id: str) -> None:
        """A lease that is closed stays as it is, but loses any servers that it kept.

        Of a large lease, the guests past the first few are left for `tend`.
        """
        dismissed: set[str] = set()
        while True:
            with self._ledger.transaction() as tx:
                lease = _find(tx, lease_id)
                servers = leases.servers_of(tx, [lease])[lease_id]
                left = [s for s in servers if not dismissed or not (s.host or s.id in dismissed)]
                cancelled = lease_states.close(lease, LeaseState.CANCELLED, tx.now)
                whole = lease_states.clear(cancelled, left, tx.now, caller)
                if lease.state in CLOSED:
                    whole = lease_states.Turn(lease, whole.stimuli)
                turn = _bounded(whole, tx.now)
                waiting = self._take(tx, [turn])
            change_log.record([turn])
            self._dispatcher.drive(waiting)
            if turn is whole:
                return
            dismissed.update(turn.stimuli)

    def await_decision(self, lease_id: str, seconds: float) -> Lease:
        """The lease is still PENDING if no scheduler has decided in that time."""
        deadline = self._ledger.clock() + seconds
        while True:
            served = self._next_serve  # before the read, so that no decision falls between
            with self._ledger.read() as db:
                lease = _find(db, lease_id)
            if lease.state is not LeaseState.PENDING or seconds <= 0:
                return lease
            waited, seconds = seconds, 0
            with suppress(TimeoutError):
                served.result(waited)
                seconds = deadline - self._ledger.clock()

    def prospects(
        self, ids: Collection[str], explain: bool = False, optional: bool = False
    ) -> dict[str, Estimate]:
        """Empty if no scheduler answers."""
        try:
            return (
                self._dispatcher.scheduler.inquire(Inquiry(list(ids), explain, optional))
                if ids
                else {}
            )
        except HostlerError as error:
            LOG.warning("Leases are shown without their prospects: %s", error)
            return {}

    def note_served(self) -> None:
        """A scheduler has been through the leases. Only one thread may say so."""
        served, self._next_serve = self._next_serve, Future()
        served.set_result(None)

    def tend(self) -> None:
        """End, preempt and clear away the leases that are due. With none, it takes no lock."""
        for _ in range(_MOST_TRANSACTIONS):
            with self._ledger.read() as db:
                now = self._ledger.clock()
                self.is_behind = bool(leases.due_for_a_conductor(db, now, 1))
                if not (self.is_behind and self._backpressure.allows(db, MOST_SERVERS, now)):
                    return
            turns, waiting = self._ledger.write(self._advance_due)
            change_log.record(turns)
            self._backpressure.note(waiting, self._ledger.clock())
            self._dispatcher.drive(waiting)

    def _advance_due(self, tx: Transaction) -> tuple[list[lease_states.Turn], list[Server]]:
        due: list[Lease] = []
        room = MOST_SERVERS
        for lease in leases.due_for_a_conductor(tx, tx.now, MOST_SERVERS):
            if (room := room - max(1, lease.count)) < 0 and due:
                break
            due.append(lease)
        servers = leases.servers_of(tx, due)
        turns = [
            _bounded(lease_states.advance(each, servers[each.id], tx.now), tx.now) for each in due
        ]
        return turns, self._take(tx, turns)

    def _take(self, tx: Transaction, turns: list[lease_states.Turn]) -> list[Server]:
        """Returns the servers that have a new task."""
        server_changes.save(tx, [turn.lease for turn in turns])
        happenings = [ServerEvent(*each) for turn in turns for each in turn.stimuli.items()]
        answers = self._transitions.apply(tx, happenings)
        return [answer for answer in answers if isinstance(answer, Server)]


def _bounded(turn: lease_states.Turn, now: float) -> lease_states.Turn:
    if len(turn.stimuli) <= MOST_SERVERS:
        return turn
    first = dict(islice(turn.stimuli.items(), MOST_SERVERS))
    return lease_states.Turn(replace(turn.lease, due_at=now), first)


def _find(db: Reader, lease_id: str) -> Lease:
    if (lease := leases.get_many(db, [lease_id]).get(lease_id)) is None:
        raise NotFound(f"Lease {lease_id} could not be found.")
    return lease
