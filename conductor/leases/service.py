"""What the API may ask about leases, and the carrying out of what falls due."""

import json
import logging
import math
from collections.abc import Collection, Iterable
from concurrent.futures import Future
from contextlib import suppress
from itertools import chain, islice

from msgspec.structs import replace

from conductor.leases import saved_memory, server_changes, states
from conductor.leases.states import LeaseTransition
from conductor.lifecycle.events import (
    DeletedByLease,
    Event,
    MoveDecided,
    Preempted,
    ResizePreempted,
)
from conductor.lifecycle.transitions import ServerEvent, Transitions
from conductor.tasks.dispatch import Dispatcher
from conductor.trigger import Trigger
from hostler.ledger import change_log, leases, servers
from hostler.ledger.ledger import Ledger
from hostler.ledger.session import Change, Reader, Transaction
from hostler.model.errors import HostlerError, NotFound
from hostler.model.identity import Caller
from hostler.model.leases import (
    CLOSED,
    COMMANDS_A_SECOND,
    Estimate,
    EstimateRequest,
    Lease,
    LeaseState,
)
from hostler.model.servers import Action, Server

LOG = logging.getLogger(__name__)

_LINE = "[%s] user=%s project=%s action=%s cause=%s target=%s lease=%s"
_PREEMPTED = "Its lease was preempted."
# A host that takes longer is at work on its guest, and others need not wait for it.
_BACKPRESSURE_SECONDS = 1.0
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

        Of a large lease, the guests past the first few are left for `run_due`.
        """
        deleted: set[str] = set()
        while True:
            with self._ledger.transaction() as tx:
                lease = _find(tx, lease_id)
                members = leases.servers_of(tx, [lease])[lease_id]
                left = [s for s in members if not deleted or not (s.host or s.id in deleted)]
                cancelled = states.close(lease, LeaseState.CANCELLED, tx.now)
                whole = states.delete_servers(cancelled, left, tx.now, caller)
                if lease.state in CLOSED:
                    whole = LeaseTransition(lease, whole.events)
                transition = _bounded(whole, tx.now)
                waiting = self._take(tx, [transition])
            _log_changes([transition])
            self._dispatcher.drive(waiting)
            if transition is whole:
                return
            deleted.update(transition.events)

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

    def estimates(
        self, ids: Collection[str], explain: bool = False, optional: bool = False
    ) -> dict[str, Estimate]:
        """Empty if no scheduler answers."""
        inquiry = EstimateRequest(list(ids), explain, optional)
        try:
            return self._dispatcher.scheduler.inquire(inquiry) if ids else {}
        except HostlerError as error:
            LOG.warning("Leases are shown without their estimates: %s", error)
            return {}

    def note_served(self) -> None:
        """A scheduler has been through the leases. Only one thread may say so."""
        served, self._next_serve = self._next_serve, Future()
        served.set_result(None)

    def run_due(self) -> None:
        """End, preempt and clear away the leases that are due. With none, it takes no lock."""
        for _ in range(_MOST_TRANSACTIONS):
            with self._ledger.read() as db:
                now = self._ledger.clock()
                self.is_behind = bool(leases.due_for_a_conductor(db, now, 1))
                if not (self.is_behind and self._backpressure.allows(db, MOST_SERVERS, now)):
                    return
            transitions, waiting = self._ledger.write(self._advance_due)
            _log_changes(transitions)
            self._backpressure.note(waiting, self._ledger.clock())
            self._dispatcher.drive(waiting)

    def _advance_due(self, tx: Transaction) -> tuple[list[LeaseTransition], list[Server]]:
        due: list[Lease] = []
        room = MOST_SERVERS
        for lease in leases.due_for_a_conductor(tx, tx.now, MOST_SERVERS):
            if (room := room - max(1, lease.count)) < 0 and due:
                break
            due.append(lease)
        members = leases.servers_of(tx, due)
        transitions = [
            _bounded(states.advance(each, members[each.id], tx.now), tx.now) for each in due
        ]
        transitions = saved_memory.within_free_disk(tx, transitions, chain(*members.values()))
        return transitions, self._take(tx, transitions)

    def _take(self, tx: Transaction, transitions: list[LeaseTransition]) -> list[Server]:
        """Returns the servers that have a new task."""
        server_changes.save(tx, [each.lease for each in transitions])
        events = [ServerEvent(*pair) for each in transitions for pair in each.events.items()]
        return self._transitions.apply_all(tx, events)


class LeaseTrigger(Trigger):
    """This conductor's commits wake it at once, and `tick` at the times that it knows of."""

    def __init__(
        self, ledger: Ledger, service: LeaseService, dispatcher: Dispatcher, look_interval: float
    ) -> None:
        self._service, self._dispatcher = service, dispatcher
        self._next_due = math.inf
        self._times_changed = False
        self._served_revision: int | None = None  # no change up to this one is owed a wake
        super().__init__("leases", "Serving leases", ledger, look_interval)

    def tick(self) -> None:
        """Most ticks read nothing but the clock."""
        now = self._ledger.clock()
        routine = self._time_to_look(now)
        if not (routine or self._times_changed or self._next_due <= now):
            return
        self._times_changed = False
        with self._ledger.read() as db:
            due_at = leases.next_due(db)
            missed = routine and self._has_missed_a_change(db)
        self._next_due = math.inf if due_at is None else due_at
        if self._next_due <= now:
            self._service.run_due()  # here, since a run may wait for a scheduler that is away
        if missed or self._next_due <= now:
            self.wake()

    def _committed(self, tx: Transaction) -> None:
        if tx.changed_leases:
            self._times_changed = True
        if (
            tx.changed_hosts
            or tx.changed_leases
            or tx.changed_blockers
            or not tx.changed_networking
        ):
            self.wake()

    def _has_missed_a_change(self, db: Reader) -> bool:
        """No lease cares for one that is only of networking."""
        served, revision = self._served_revision, change_log.revision(db)
        if served is None or change_log.since(db, served, revision) != Change():
            return True
        self._served_revision = revision
        return False

    def _run(self) -> None:
        with self._ledger.read() as db:
            revision, more = change_log.revision(db), leases.any_for_a_scheduler(db)
        if more or self._service.is_behind:
            self._service.run_due()
        while more and not self._stopping:
            more = self._ask_scheduler()
            self._times_changed = True
            self._service.note_served()
            self._service.run_due()
        self._service.note_served()  # another conductor's wake may have settled them all
        self._served_revision = revision

    def _ask_scheduler(self) -> bool:
        """Returns whether it has more to do."""
        served = self._dispatcher.scheduler.serve_leases()
        if served.server_ids:
            with self._ledger.read() as db:
                started = servers.get_many(db, served.server_ids)
            self._dispatcher.drive(started.values())
        return served.more


class Backpressure:
    """Keeps the commands of a mass ending or preemption from flooding the conductors with results.

    Results share one queue, so a flood of them would delay every other project's boots.
    """

    def __init__(self) -> None:
        self._sent: dict[str, tuple[int, float]] = {}  # by server, its generation and the time

    def note(self, sent: Iterable[Server], now: float) -> None:
        self._sent.update((server.id, (server.generation, now)) for server in sent)

    def allows(self, db: Reader, more: int, now: float) -> bool:
        """Whether so many more may go out, beside those that have yet to be answered."""
        self._sent = {
            id_: each
            for id_, each in list(self._sent.items())
            if 0 <= now - each[1] < _BACKPRESSURE_SECONDS
        }
        if len(self._sent) + more > COMMANDS_A_SECOND:
            sent = list(self._sent.items())
            awaited = servers.awaited(db, [id_ for id_, _ in sent])
            for id_, (generation, _) in sent:
                if (id_, generation) not in awaited:
                    self._sent.pop(id_, None)
        return len(self._sent) + more <= COMMANDS_A_SECOND


def _log_changes(transitions: Iterable[LeaseTransition]) -> None:
    """A line for each server that a lease takes with it. Call it once they are committed."""
    for transition in transitions:
        for server_id, event in transition.events.items():
            LOG.info(_LINE, *_log_fields(event), server_id, transition.lease.id)


def _log_fields(event: Event) -> tuple[str, str, str, str, str]:
    match event:
        case DeletedByLease(request_id, cause, caller):
            who = (caller.user_id, caller.project_id) if caller else ("-", "-")
            return request_id, *who, "delete", json.dumps(cause)
        case Preempted(requeue=True):
            action = "requeue"
        case Preempted(suspend):
            action = "suspend" if suspend else "shut-down"
        case ResizePreempted():
            action = "cancel-resize"
        case MoveDecided(Action.REVERT_RESIZE):
            action = "revert-resize"
        case _:  # a resize must end before its server can be suspended
            action = "confirm-resize"
    return "-", "-", "-", action, json.dumps(_PREEMPTED)


def _bounded(transition: LeaseTransition, now: float) -> LeaseTransition:
    if len(transition.events) <= MOST_SERVERS:
        return transition
    first = dict(islice(transition.events.items(), MOST_SERVERS))
    return LeaseTransition(replace(transition.lease, due_at=now), first)


def _find(db: Reader, lease_id: str) -> Lease:
    if (lease := leases.get_many(db, [lease_id]).get(lease_id)) is None:
        raise NotFound(f"Lease {lease_id} could not be found.")
    return lease
