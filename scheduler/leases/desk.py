"""The scheduler's calls about leases."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from hostler.ledger import placements
from hostler.ledger.session import Transaction
from hostler.model.leases import Inquiry, Kind, LeaseState, Prospect, Served
from hostler.model.servers import Waiting
from scheduler.decisions import Decision
from scheduler.leases import arrivals, blocked, prospects, reservations, retries
from scheduler.leases.allowance import Allowance
from scheduler.leases.entries import Entries
from scheduler.leases.fitting import Fitter
from scheduler.leases.policy import Policy
from scheduler.leases.queue import Queue
from scheduler.leases.shares import Shares
from scheduler.leases.sitting import Sitting
from scheduler.mirror import Mirror

SITTING_SECONDS = 0.1


class Desk:
    def __init__(
        self,
        mirror: Mirror,
        policy: Policy,
        built_only: bool,
        for_seconds: Callable[[float], Callable[[], bool]],
        allowance: Allowance,
    ) -> None:
        self._allowance = allowance
        self._mirror, self._policy = mirror, policy
        self._built_only, self._for_seconds = built_only, for_seconds

    def serve(self) -> Served:
        with self._sitting() as (tx, at):
            done = self._serve(tx, at)
        return Served(at.entries.to_send, more=not done)

    def place_again(self, ids: Collection[str]) -> list[tuple[list[Waiting], Decision]]:
        decided = []
        with self._sitting() as (tx, at):
            for server in sorted(placements.waiting(tx, ids), key=lambda server: server.id):
                if decision := retries.place_again(tx, at, server, self._built_only):
                    decided.append(([server], decision))
        return decided

    def inquire(self, inquiry: Inquiry) -> dict[str, Prospect]:
        with (
            self._mirror.lease_trial() as (db, now, planner, register),
            self._allowance.spending() as in_time,
        ):
            if inquiry.optional and not in_time():
                return {}
            policy = self._policy
            fitter = Fitter(db, planner, register.calendar, now, self._built_only)
            shares = Shares(db, planner.fleet, policy, register.lines.by_project, now)
            found = prospects.of_leases(
                register, fitter, shares, inquiry.lease_ids, policy.backfill, in_time
            )
            if inquiry.explain:
                return {i: prospects.explained(fitter, register.leases[i], found[i]) for i in found}
            return found

    def _serve(self, tx: Transaction, at: Sitting) -> bool:
        """Promises come first, then those who have waited, and then newcomers."""
        if not blocked.review(at):
            return False
        reservations.review(at)
        if not reservations.start_due(at):
            return False
        pending = at.register.in_state[LeaseState.PENDING].values()
        contested = any(lease.terms.kind is not Kind.BEST_EFFORT for lease in pending)
        if contested and not self._serve_queue(tx, at):
            return False
        return (
            arrivals.decide_pending(at)
            and (not contested or reservations.start_due(at))
            and self._serve_queue(tx, at)
        )

    def _serve_queue(self, tx: Transaction, at: Sitting) -> bool:
        projects = at.register.lines.by_project
        shares = Shares(tx, at.fitter.planner.fleet, at.policy, projects, at.now)
        return not projects or Queue(at, shares).serve()

    @contextmanager
    def _sitting(self) -> Iterator[tuple[Transaction, Sitting]]:
        with self._mirror.lease_transaction() as (tx, planner, register):
            fitter = Fitter(tx, planner, register.calendar, tx.now, self._built_only)
            entries, in_time = Entries(tx, register), self._for_seconds(SITTING_SECONDS)
            yield tx, Sitting(tx.now, register, fitter, entries, self._policy, in_time)
            entries.store()
