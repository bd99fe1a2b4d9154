"""Stores what was planned outside the write lock, if it still holds.

Others write while a scheduler plans. The cache catches up with them, beneath the plan, and only
what touches a host that they changed is judged again. A reservation that has lost some of its
room finds other room, with the lock released; any other conflict voids the plan.
"""

from itertools import islice

from msgspec.structs import replace

from hostler.ledger import change_log, leases
from hostler.ledger.ledger import Ledger
from hostler.model.leases import Lease, LeaseState
from hostler.model.servers import Fault
from scheduler.fleet.cache import FleetCache
from scheduler.fleet.timeline import FOREVER, Window
from scheduler.leases import preemption, recheck, reservations
from scheduler.leases.cache import Changes
from scheduler.leases.plan import LeaseContext
from scheduler.leases.project_limit import OverLimit
from scheduler.pacing import pages

MOST_VICTIMS = 500  # in a transaction
_MOST_HOSTS = 50  # that are judged again under the lock
_ROUNDS = 5
_MAKING_ROOM = "The leases in its way have not all been told to make room yet."


class Commit:
    def __init__(self, ledger: Ledger, fleet_cache: FleetCache, ctx: LeaseContext) -> None:
        self._ledger, self._fleet_cache, self._ctx = ledger, fleet_cache, ctx
        self._cache, self._plan = ctx.cache, ctx.plan
        self._unjudged: set[str] = set()  # hosts
        self._unfit: dict[str, set[str]] = {}  # by reservation, its hosts
        self.is_whole = True  # no change of a lease's row was given up

    def run(self, start_by: float) -> bool:
        """Whether it was stored. A lease's time runs from its plan, so that must not be too old."""
        resume = self._ctx.resume
        for _ in range(_ROUNDS):
            later = None
            with self._fleet_cache.transaction(with_calendar=True) as (tx, view):
                if not (resume(view) and self._absorb()):
                    return False
                few = len(self._unjudged) <= _MOST_HOSTS
                if (self._plan.starts and tx.now > start_by) or (few and not self._judge()):
                    return False
                if few and not self._unfit:
                    first, later = self._rows(tx.now)
                    self._plan.store(tx, first)
            if later is not None:
                self._store_victims(later, tx.revision)
                return True
            with self._fleet_cache.planning() as view:
                if not (resume(view) and self._absorb() and self._judge() and self._rebook()):
                    return False
        return False

    def _absorb(self) -> bool:
        """Take note of what the cache has read since. False if that voids the plan."""
        cache, plan = self._cache, self._plan
        if cache.changes is None:
            return False
        (names, ids), cache.changes = cache.changes, Changes(set(), set())
        if cache.calendar.uncommitted.has_lost_a_fit or not ids.isdisjoint(plan.decided):
            return False
        names = cache.calendar.affected_by(names, plan.now)
        for id_ in ids & plan.former.keys():
            del plan.former[id_]  # the cache has the ledger's row again
            self.is_whole = False
        for id_ in cache.calendar.leases_on(names) & plan.former.keys() - plan.decided:
            if _stays_longer(plan.former[id_], cache.leases[id_]):
                names |= plan.take_back(id_)
                self.is_whole = False
        self._unjudged |= names
        return True

    def _judge(self) -> bool:
        """False if anything but a reservation's booking has lost its room."""
        plan, calendar = self._plan, self._cache.calendar
        names, self._unjudged = self._unjudged, set()
        if not names:
            return True
        for id_ in sorted(plan.decided - plan.closed.keys()):
            lease, start = self._cache.leases[id_], plan.starts.get(id_)
            if start:
                claims, end = start.taken, calendar.claims_of(id_)[0].end
                window = Window(plan.now, end, at_once=True)
            elif booked := calendar.bookings_of(id_):
                claims = [entry.claim for entry in booked]
                window = Window(max(plan.now, booked[0].start), booked[0].end)
            else:
                continue
            if not recheck.depends_on_others(lease):
                claims = [claim for claim in claims if claim.host in names]
            asking = start.waiting if start else lease
            if unfit := recheck.unfit_hosts(self._ctx, asking, claims, window, bool(start)):
                if lease.state is not LeaseState.RESERVED:
                    return False
                self._unfit.setdefault(id_, set()).update(unfit)
        staying = {
            entry.claim.host
            for id_ in calendar.leases_on(names) & plan.former.keys()
            for entry in calendar.claims_of(id_)
            if entry.disk_stays and self._cache.leases[id_].ends_at is not None
        }
        return not calendar.short_of_disk(staying & names, Window(plan.now, FOREVER))

    def _rebook(self) -> bool:
        ctx, cache = self._ctx, self._cache
        for id_, names in sorted(self._unfit.items()):
            with ctx.working_on(lease := cache.leases[id_]):
                try:
                    if not reservations.rebook(ctx, lease, names):
                        return False
                except OverLimit:
                    return False
            for other in sorted(cache.calendar.leases_on(names)):
                if preemption.is_planned(lease := cache.leases[other]):
                    preemption.reconsider(ctx, lease)
        self._unfit.clear()
        return True

    def _rows(self, now: float) -> tuple[list[Lease], list[Lease]]:
        """Those to store with the decisions, and those that follow.

        A reservation with many victims is stored first, which keeps everyone out of its room. It is
        at risk until its victims are too, so after a crash the next scheduler finishes the job.
        """
        plan, current = self._plan, self._cache.leases
        victims = (
            id_
            for id_, former in plan.former.items()
            if former.state is LeaseState.RUNNING and not _stays_longer(former, current[id_])
        )
        later = {id_: current[id_] for id_ in islice(victims, MOST_VICTIMS, None)}
        first = {id_: current[id_] for id_ in plan.former if id_ not in later}
        for id_ in sorted(plan.preempting) if later else ():
            if current[id_].state is LeaseState.RESERVED:
                later[id_] = current[id_]
                first[id_] = replace(current[id_], fault=Fault(message=_MAKING_ROOM, at=now))
        return list(first.values()), list(later.values())

    def _store_victims(self, rows: list[Lease], revision: int) -> None:
        """If another has changed one of these leases meanwhile, the rest is planned afresh."""
        unstored = {lease.id for lease in rows}
        for some in pages(rows, MOST_VICTIMS, self._cache.calendar.pause):
            with self._ledger.transaction() as tx:
                change = change_log.since(tx, revision, tx.revision)
                if change is None or not unstored.isdisjoint(change.leases):
                    self.is_whole = False
                    return
                leases.save_progress(tx, some)
            unstored.difference_update(lease.id for lease in some)
            revision = tx.revision


def _stays_longer(former: Lease, lease: Lease) -> bool:
    if former.eviction is None or lease.state is not LeaseState.RUNNING:
        return False
    return lease.eviction is None or lease.eviction.done_by > former.eviction.done_by
