"""Stores what was planned outside the write lock, if it still holds.

Others write while a scheduler plans. The register catches up with them, beneath the plan, and only
what touches a host that they changed is judged again. A reservation that has lost some of its
room finds other room, with the lock released; any other conflict voids the plan.
"""

from collections.abc import Callable, Collection
from itertools import islice

from msgspec.structs import replace

from hostler.ledger import change_log, leases
from hostler.ledger.ledger import Ledger
from hostler.ledger.session import Reader, Transaction
from hostler.model.leases import Lease, LeaseState
from hostler.model.servers import Fault
from scheduler.fleet.cache import FleetCache
from scheduler.leases import preemption, recheck, reservations
from scheduler.leases.cache import Changes, LeaseCache
from scheduler.leases.plan import Context, LeasePlan
from scheduler.leases.project_limit import OverLimit
from scheduler.leases.timeline import FOREVER, Window
from scheduler.placement.planner import Planner

MOST_VICTIMS = 500  # in a transaction
_MOST_HOSTS = 50  # that are judged again under the lock
_ROUNDS = 5
_MAKING_ROOM = "The leases in its way have not all been told to make room yet."


class Commit:
    def __init__(
        self,
        ledger: Ledger,
        mirror: FleetCache,
        planned: Context,
        resume: Callable[[Reader, Planner, LeaseCache], Context],
    ) -> None:
        self._ledger, self._mirror, self._resume = ledger, mirror, resume
        self._register: LeaseCache = planned.register
        self._entries: LeasePlan = planned.entries
        self._unjudged: set[str] = set()  # hosts
        self._unfit: dict[str, set[str]] = {}  # by reservation, its hosts
        self.is_whole = True  # no change of a lease's row was given up

    def run(self, start_by: float) -> bool:
        """Whether it was stored. A lease's time runs from its plan, so that must not be too old."""
        entries = self._entries
        for _ in range(_ROUNDS):
            revision = None
            with self._mirror.lease_transaction() as (tx, planner, register):
                at = self._resume(tx, planner, register)
                if not self._absorb(at) or (entries.starts and tx.now > start_by):
                    return False
                if len(self._unjudged) <= _MOST_HOSTS:
                    if not self._judge(at):
                        return False
                    if not self._unfit:
                        first, later = self._rows(tx.now)
                        entries.store(tx, first)
                        revision = tx.revision
            if revision is not None:
                self._store_victims(later, tx.revision)
                return True
            with self._mirror.planning() as (db, _now, planner, register):
                at = self._resume(db, planner, register)
                if not (self._absorb(at) and self._judge(at) and self._mend(at)):
                    return False
        return False

    def _absorb(self, at: Context) -> bool:
        """Take note of what the register has read since. False if that voids the plan."""
        register, entries = self._register, self._entries
        if at.register is not register or register.changes is None:
            return False
        (names, ids), register.changes = register.changes, Changes(set(), set())
        if register.calendar.uncommitted.has_lost_pins or not ids.isdisjoint(entries.decided):
            return False
        names = register.calendar.affected_by(names, entries.now)
        for id_ in ids & entries.former.keys():
            del entries.former[id_]  # the register has the ledger's row again
            self.is_whole = False
        for id_ in register.calendar.leases_on(names) & entries.former.keys() - entries.decided:
            if _stays_longer(entries.former[id_], register.leases[id_]):
                names |= entries.take_back(id_)
                self.is_whole = False
        self._unjudged |= names
        return True

    def _judge(self, at: Context) -> bool:
        """False if anything but a reservation's booking has lost its room."""
        entries, calendar = self._entries, self._register.calendar
        names, self._unjudged = self._unjudged, set()
        if not names:
            return True
        for id_ in sorted(entries.decided - entries.closed.keys()):
            lease, start = self._register.leases[id_], entries.starts.get(id_)
            if start:
                claims, end = start.taken, calendar.claims_of(id_)[0].end
                window = Window(entries.now, end, at_once=True)
            elif booked := calendar.bookings_of(id_):
                claims = [piece.claim for piece in booked]
                window = Window(max(entries.now, booked[0].start), booked[0].end)
            else:
                continue
            if not recheck.depends_on_others(lease):
                claims = [claim for claim in claims if claim.host in names]
            asking = start.waiting if start else lease
            if unfit := recheck.unfit_hosts(at.fitter, asking, claims, window, bool(start)):
                if lease.state is not LeaseState.RESERVED:
                    return False
                self._unfit.setdefault(id_, set()).update(unfit)
        staying = {
            piece.claim.host
            for id_ in calendar.leases_on(names) & entries.former.keys()
            for piece in calendar.claims_of(id_)
            if piece.disk_stays and self._register.leases[id_].ends_at is not None
        }
        return not calendar.short_of_disk(staying & names, Window(entries.now, FOREVER))

    def _mend(self, at: Context) -> bool:
        register = self._register
        for id_, names in sorted(self._unfit.items()):
            with at.fitter.working_on(lease := register.leases[id_]):
                try:
                    if not reservations.rebook(at, lease, names):
                        return False
                except OverLimit:
                    return False
            for other in sorted(register.calendar.leases_on(names)):
                if preemption.is_planned(lease := register.leases[other]):
                    preemption.reconsider(at, lease)
        self._unfit.clear()
        return True

    def _rows(self, now: float) -> tuple[list[Lease], list[Lease]]:
        """Those to store with the decisions, and those that follow.

        A reservation with many victims is stored first, which keeps everyone out of its room. It is
        at risk until its victims are too, so after a crash the next scheduler finishes the job.
        """
        entries, current = self._entries, self._register.leases
        victims = (
            id_
            for id_, former in entries.former.items()
            if former.state is LeaseState.RUNNING and not _stays_longer(former, current[id_])
        )
        later = {id_: current[id_] for id_ in islice(victims, MOST_VICTIMS, None)}
        first = {id_: current[id_] for id_ in entries.former if id_ not in later}
        for id_ in sorted(entries.preempting) if later else ():
            if current[id_].state is LeaseState.RESERVED:
                later[id_] = current[id_]
                first[id_] = replace(current[id_], fault=Fault(message=_MAKING_ROOM, at=now))
        return list(first.values()), list(later.values())

    def _store_victims(self, rows: list[Lease], revision: int) -> None:
        """If another has changed one of these leases meanwhile, the rest is planned afresh."""
        unstored = {lease.id for lease in rows}
        for start in range(0, len(rows), MOST_VICTIMS):
            self._register.calendar.pause()
            with self._ledger.transaction() as tx:
                if _has_changed(tx, revision, unstored):
                    self.is_whole = False
                    return
                leases.save_progress(tx, some := rows[start : start + MOST_VICTIMS])
            unstored.difference_update(lease.id for lease in some)
            revision = tx.revision


def _has_changed(tx: Transaction, since: int, ids: Collection[str]) -> bool:
    change = change_log.since(tx, since, tx.revision)
    return change is None or any(id_ in ids for id_ in change.leases)


def _stays_longer(former: Lease, lease: Lease) -> bool:
    if former.eviction is None or lease.state is not LeaseState.RUNNING:
        return False
    return lease.eviction is None or lease.eviction.done_by > former.eviction.done_by
