"""The scheduler's calls about leases.

They are planned on a copy of the fleet of their own, with no lock held, and give way to the placing
of plain servers as they go.
"""

import logging
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress

from msgspec.structs import replace

from hostler.ledger import claims, moves
from hostler.ledger.ledger import Ledger
from hostler.ledger.servers import placements
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import HostlerError
from hostler.model.hosts import Host
from hostler.model.leases import Estimate, Inquiry, Lease, LeaseKind, LeaseState, Served
from hostler.model.servers import Waiting
from scheduler.explain.refusals import Diagnosis
from scheduler.fleet.cache import FleetCache
from scheduler.fleet.timeline import FOREVER, Window
from scheduler.leases import arrivals, estimates, reservations
from scheduler.leases.cache import Changes, LeaseCache, claim_entries
from scheduler.leases.commit import Commit
from scheduler.leases.fitting import INSTANT, Fitter, seat_of
from scheduler.leases.plan import HANDOVER_SECONDS, LeaseContext, LeaseOptions, LeasePlan
from scheduler.leases.queue import FairShare, QueuePass
from scheduler.pacing import TimeBudget
from scheduler.placement import watchdog
from scheduler.placement.commit import record
from scheduler.placement.planner import Decision, Planner, decide
from scheduler.placement.request_specs import AffinityInfo
from scheduler.placement.watchdog import Overrun, Trial, Watchdog


def place_again(
    tx: Transaction, ctx: LeaseContext, server: Waiting, built_only: bool
) -> Decision | None:
    """None if its lease runs no more or its affinity group moves. A conductor comes back to it."""
    lease = ctx.cache.leases.get(server.lease_id or "")
    if lease is None or lease.state not in (LeaseState.RUNNING, LeaseState.VACATING):
        return None
    if lease.state is LeaseState.VACATING and lease.eviction and lease.eviction.requeue:
        return None
    planner, calendar = ctx.fitter.planner, ctx.cache.calendar
    affinity = AffinityInfo(tx, [server.group_id], [server.spec], built_only)
    req_spec = replace(
        affinity.req_spec_of([server]), uncleared=moves.uncleared_hosts(tx, server.id)
    )
    if affinity.unsettled(req_spec, planner.fleet):
        return None
    ends = lease.eviction.done_by if lease.eviction else lease.ends_at
    # A suspension leaves the disk behind, so that needs its room for good.
    if ends is None or (lease.eviction and not lease.eviction.requeue):
        ends = FOREVER
    with calendar.during(Window(ctx.now, max(ends, ctx.now + INSTANT), at_once=True)):
        decision = decide(planner, req_spec, affinity.members(req_spec), Diagnosis())
        planner.undo(decision.placed[:])
    record(tx, [([server], decision)])
    tx.touch_leases([lease.id])
    if refusal := decision.refusal:
        ctx.plan.close(lease, LeaseState.FAILED, refusal.message, refusal.detail)
    else:
        claim = replace(seat_of(decision.placed[0]).claim, server_id=server.id)
        entries = [*calendar.of_lease(lease.id), *claim_entries(lease, [claim])]
        calendar.change(lease.id, entries, [claim])
    return decision


LOG = logging.getLogger(__name__)

ROUND_SECONDS = 0.1
RETRYING_SECONDS = 0.05
# A plan to start a lease is void after this long, unless plans keep coming to nothing.
FRESH_SECONDS = 2.0
# After this many conflicts in a row, this process places no server while it plans.
_MOST_CONFLICTS = 2
_LEAST_SECONDS = 20.0  # of CPU for one lease, whose victims may be many however small it is


class _Failed(Exception):
    """A lease is to blame, and the next round will deal with it."""


class LeaseService:
    def __init__(
        self,
        ledger: Ledger,
        placing: FleetCache,
        new_planner: Callable[[list[Host], Callable[[], None]], Planner],
        options: LeaseOptions,
        built_only: bool,
        for_seconds: Callable[[float], Callable[[], bool]],
        budget: TimeBudget,
        limits: Watchdog,
    ) -> None:
        self._ledger, self._placing, self._options = ledger, placing, options
        self._built_only, self._for_seconds = built_only, for_seconds
        self._budget, self._watchdog = budget, limits
        self.fleet_cache: FleetCache = FleetCache(
            ledger, lambda hosts: new_planner(hosts, self.fleet_cache.pacer)
        )
        self._lock = threading.Lock()
        self._callers = self._conflicts = 0
        self._last_started: list[str] = []
        self._failed: dict[str, tuple[str, float]] = {}  # by lease, the cause and the time
        self._singly = False  # to find the lease that a commit failed on

    def serve(self) -> Served:
        # A conductor that tires of waiting asks again, and hears no answer to its first call.
        repeated, self._callers = self._callers > 0, self._callers + 1
        try:
            with self._lock:
                unheard = self._last_started if repeated else []
                self._last_started, more = self._serve_once()
                return Served([*unheard, *self._last_started], more)
        finally:
            self._callers -= 1

    def place_again(
        self, ids: Collection[str]
    ) -> tuple[list[tuple[list[Waiting], Decision]], list[str]]:
        """Single servers, so they are placed as boots are. Also returns those that were put off."""
        decided, deferred = [], []
        with self._placing.lease_transaction() as (tx, planner, cache):
            fitter = Fitter(tx, planner, cache.calendar, tx.now, self._built_only)
            plan, in_time = LeasePlan(tx, cache, tx.now), self._for_seconds(RETRYING_SECONDS)
            ctx = LeaseContext(tx.now, cache, fitter, plan, self._options, in_time)
            asked = (server for server in placements.waiting(tx, ids) if server.id in ids)
            for number, server in enumerate(sorted(asked, key=lambda server: server.id)):
                if number and (plan.is_full or not in_time()):
                    deferred.append(server.id)
                elif decision := place_again(tx, ctx, server, self._built_only):
                    decided.append(([server], decision))
            plan.store(tx, [cache.leases[id_] for id_ in plan.former])
            plan.log()
        return decided, deferred

    def inquire(self, inquiry: Inquiry) -> dict[str, Estimate]:
        with (
            suppress(_Failed),
            self._blaming() as suspect,
            self._lock,
            self.fleet_cache.planning() as (db, now, planner, cache),
            self._budget.spending() as in_time,
        ):
            if inquiry.optional and not in_time():
                return {}
            options, fitter = self._options, self._fitter(db, planner, cache, now, suspect)
            shares = FairShare(db, planner.fleet, options, cache.queues.by_project, now)
            found = estimates.of_leases(
                cache, fitter, shares, inquiry.lease_ids, options.backfill, in_time
            )
            for id_ in found if inquiry.explain else ():
                with fitter.working_on(cache.leases[id_]):
                    found[id_] = estimates.explained(fitter, cache.leases[id_], found[id_])
            return found
        return {}

    @contextmanager
    def trial(self) -> Iterator[tuple[Reader, float, Planner, LeaseCache]]:
        """For other long work that writes nothing. The caller undoes all that it plans."""
        with self._lock, self.fleet_cache.planning() as parts:
            yield parts

    def _serve_once(self) -> tuple[list[str], bool]:
        """The servers that have a new task, and whether there is more to do."""
        try:
            with self._blaming() as suspect, ExitStack() as alone:
                if self._conflicts >= _MOST_CONFLICTS:
                    alone.enter_context(self._placing.unused())
                    alone.enter_context(self.fleet_cache.pacer.uninterrupted())
                return self._plan_and_commit(suspect)
        except _Failed:
            return [], True
        except claims.Overcommit as error:
            if (conflicts := self._conflicts) > _MOST_CONFLICTS:
                self._conflicts = 0
                raise
            LOG.error("The view of one of %s was wrong; planning again from the ledger", error)
            self._conflicts = conflicts + 1
            return [], True

    def _plan_and_commit(self, suspect: list[Lease]) -> tuple[list[str], bool]:
        def context(db: Reader, planner: Planner, cache: LeaseCache) -> LeaseContext:
            plan.db = db
            fitter = self._fitter(db, planner, cache, now, suspect)
            return LeaseContext(now, cache, fitter, plan, self._options, in_time)

        def in_time() -> bool:
            return not (plan.is_full or (singly and plan)) and has_time()

        singly = self._singly
        with self.fleet_cache.planning() as (db, now, planner, cache):
            plan, has_time = LeasePlan(db, cache, now), self._for_seconds(ROUND_SECONDS)
            ctx, cache.changes = context(db, planner, cache), Changes(set(), set())
            done = _serve(ctx)
        commit = Commit(self._ledger, self.fleet_cache, ctx, context)
        fresh_for = FRESH_SECONDS if self._conflicts < _MOST_CONFLICTS else HANDOVER_SECONDS
        stored = False
        try:
            stored = not plan or commit.run(start_by=now + fresh_for)
        except Exception as error:
            if not (suspect or isinstance(error, HostlerError | claims.Overcommit)):
                decided = [plan.former[id_] for id_ in plan.decided & plan.former.keys()]
                if len(decided) == 1:
                    suspect += decided
                elif not singly:
                    LOG.exception("Storing a plan failed; leases are planned one at a time")
                    self._singly = True
                    raise _Failed from error
            raise
        finally:
            cache.changes = None
            plan.release()
            if not stored:
                cache.unjudged |= dict.fromkeys(plan.former.keys() | plan.decided)
        self._conflicts = 0 if stored else self._conflicts + 1
        if not stored:
            return [], True
        plan.log()
        self._singly &= not done
        return plan.to_send, not (done and commit.is_whole)

    def _fitter(
        self, db: Reader, planner: Planner, cache: LeaseCache, now: float, suspect: list[Lease]
    ) -> Fitter:
        """Leases that have failed are hidden from it, and one that is failing is the `suspect`."""
        for id_, (cause, since) in list(self._failed.items()):
            if now - since > watchdog.VERDICT_SECONDS:
                del self._failed[id_]
                cache.stale.add(id_)
            else:
                cache.block(id_, cause)

        @contextmanager
        def working_on(lease: Lease) -> Iterator[None]:
            suspect.append(lease)
            key = watchdog.key_of(lease.spec, lease.project_id, lease.count, lease.group_id)
            if self._watchdog.suspects(key, self._ledger.clock() - lease.created_at):
                self._watchdog.screen(planner, [Trial(key, *fitter.req_spec(lease))])
            if cause := self._watchdog.verdict(key):
                raise Overrun(cause)
            with self._watchdog.limiting(
                key, max(_LEAST_SECONDS, watchdog.seconds_for(lease.count))
            ):
                yield
            suspect.pop()

        fitter = Fitter(db, planner, cache.calendar, now, self._built_only, working_on)
        return fitter

    @contextmanager
    def _blaming(self) -> Iterator[list[Lease]]:
        """An outage is no lease's fault."""
        suspect: list[Lease] = []
        try:
            yield suspect
        except (Exception, Overrun) as error:
            if not suspect or isinstance(error, HostlerError | _Failed):
                raise
            lease = suspect[-1]
            LOG.exception("Planning lease %s failed", lease.id)
            cause = str(error) if isinstance(error, Overrun) else watchdog.RAISED
            if lease.id in self._failed:
                raise RuntimeError(f"lease {lease.id} has failed again") from error
            self._failed[lease.id] = cause, self._ledger.clock()
            raise _Failed from error


def _serve(ctx: LeaseContext) -> bool:
    """Promises come first, then those who have waited, and then newcomers. False if some wait."""
    if not (arrivals.review_blocked(ctx) and reservations.start_due(ctx)):
        return False
    # A review that runs out of time must not keep the others waiting, however often it does.
    reviewed = reservations.review(ctx)
    if ctx.plan.is_full or (ctx.plan and not reservations.start_due(ctx)):
        return False
    pending = ctx.cache.in_state[LeaseState.PENDING].values()
    contested = any(lease.terms.kind is not LeaseKind.BEST_EFFORT for lease in pending)
    return (
        (not contested or _serve_queue(ctx))
        and arrivals.decide_pending(ctx)
        and (not contested or reservations.start_due(ctx))
        and _serve_queue(ctx)
        and reviewed
    )


def _serve_queue(ctx: LeaseContext) -> bool:
    if not (projects := ctx.cache.queues.by_project):
        return True
    plan, fleet = ctx.plan, ctx.fitter.planner.fleet
    shares = FairShare(plan.db, fleet, ctx.options, projects, ctx.now, plan.started)
    return not ctx.plan.is_full and QueuePass(ctx, shares).serve()
