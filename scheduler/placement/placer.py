"""Settles a batch of servers.

What fits is stored in one transaction. What does not is set aside, advised on while no lock is
held, and decided again in a second: so a refusal is stored whole, and its trials stop no writer.
A large create is planned with no lock held as well, and only checked and stored under it.
"""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from random import Random
from typing import NamedTuple

from oslo_config.cfg import ConfigOpts

from hostler.ledger import claims
from hostler.ledger import moves as ledger_moves
from hostler.ledger.ledger import Ledger
from hostler.model.decisions import DryRunRequest, DryRunResult, Reason, RebuildCheck
from hostler.model.errors import Unavailable
from hostler.model.hosts import Host
from hostler.model.server_groups import Group
from hostler.model.servers import Server, Waiting
from scheduler import metrics
from scheduler.explain.booking_conflicts import ConflictFinder
from scheduler.explain.dry_run import dry_run, objections
from scheduler.explain.refusals import Diagnosis, group_unsettled, planning_failed
from scheduler.explain.suggestions import diagnose
from scheduler.fleet import Fleet
from scheduler.fleet.cache import FleetCache
from scheduler.fleet.timeline import FOREVER, Window
from scheduler.leases.plan import LeaseOptions
from scheduler.leases.service import LeaseService
from scheduler.moves.placer import MovePlacer
from scheduler.pacing import TimeBudget
from scheduler.placement import watchdog
from scheduler.placement.commit import record
from scheduler.placement.isolation import isolating
from scheduler.placement.large_creates import LargePlan, is_large
from scheduler.placement.planner import Decision, Planner, Settings, decide
from scheduler.placement.request_specs import (
    AffinityInfo,
    RequestSpec,
    end_by_themselves,
    hosts_of,
    named_by_hints,
    waiting_requests,
)
from scheduler.placement.scoring import RuleSet
from scheduler.placement.watchdog import Overrun, Trial, Watchdog
from scheduler.plans.service import MOST_SECONDS, PlanService
from scheduler.rules import Weigher

LOG = logging.getLogger(__name__)

# Reading and storing take less time than planning, so a batch lasts about 100 ms at most.
MOST_SERVERS = 500
PLANNING_SECONDS = 0.06
DIAGNOSING_SECONDS = 0.5
DRY_RUN_SECONDS = 1.0
_MOST_LARGE_PLANS = 3
_OUTSIDE_THE_LOCK = 4  # work there may take this many times as long

_NO_PLANS: Mapping[str, LargePlan] = {}

Decided = list[tuple[list[Waiting], Decision]]


class _SetAside(NamedTuple):
    servers: list[Waiting]
    req_spec: RequestSpec
    members: Counter[str]


class _Round(NamedTuple):
    decided: Decided
    set_aside: list[_SetAside]
    deferred: set[str]
    leased: list[str]  # their room is found in their leases' time
    moving: list[str]
    large: list[_SetAside]  # at most one, and those behind it are put off
    suspects: list[Trial]  # if there are any, nothing was decided


class Placer:
    def __init__(
        self,
        conf: ConfigOpts,
        ledger: Ledger,
        rules: RuleSet,
        rng: Random,
        timer: Callable[[], float] = time.monotonic,
    ) -> None:
        self._ledger, self._timer, self._rules = ledger, timer, rules
        self._built_only: bool = conf.workarounds.disable_group_policy_claims
        self._plan_seconds = min(MOST_SECONDS, conf.rpc_response_timeout / 2)
        self._default_zone: str = conf.default_availability_zone
        self._pack_cells: bool = conf.compute.packing_host_numa_cells_allocation_strategy
        settings = Settings(
            host_subset_size=conf.filter_scheduler.host_subset_size,
            pack_cells=self._pack_cells,
            count_new_members=not self._built_only,
        )

        def new_planner(hosts: list[Host], pause: Callable[[], None] = lambda: None) -> Planner:
            return Planner(Fleet(hosts, self._default_zone), self._rules, rng, settings, pause)

        self._watchdog, self._lease_options = Watchdog(), LeaseOptions.of(conf)
        self.fleet_cache = FleetCache(ledger, new_planner)
        self.leases = LeaseService(
            ledger,
            self.fleet_cache,
            new_planner,
            self._lease_options,
            self._built_only,
            self._for_seconds,
            TimeBudget(timer),
            self._watchdog,
        )
        self._moves = MovePlacer(self.fleet_cache, self._built_only, conf.allow_resize_to_same_host)

    def plan_service(self, pause: Callable[[], None] = lambda: None) -> PlanService:
        """Its plans follow the same rules, but take no host at random."""

        def new_planner() -> Planner:
            settings = Settings(pack_cells=self._pack_cells)
            return Planner(Fleet([], self._default_zone), self._rules, Random(0), settings)

        return PlanService(
            self._ledger,
            new_planner,
            lambda: self._for_seconds(self._plan_seconds),
            pause,
            self._lease_options.may_preempt,
        )

    def reweigh(self, weighers: dict[str, Weigher]) -> None:
        """From the next batch on."""
        self._rules = self._rules._replace(weighers=weighers)
        self.fleet_cache.drop()
        self.leases.fleet_cache.drop()

    def place(self, calls: Sequence[Sequence[str]]) -> list[list[str]]:
        """For each call's servers, those that await no decision any more.

        Siblings that were decided with them, and that no call named, are added once.
        """
        named = set().union(*calls)
        asked = set(sorted(named)[:MOST_SERVERS])  # ids sort by age
        decided: Decided = []
        deferred: set[str] = set()
        movers: list[str] = []
        leased: list[str] = []
        for done in isolating(self._ledger, asked, self._place_plain):
            decided += done.decided
            deferred |= done.deferred
            movers += done.moving
            leased += done.leased
        if movers:
            deferred.update(*isolating(self._ledger, movers, self._place_movers))
        for again, later in isolating(self._ledger, leased, self._place_again) if leased else ():
            decided += again
            deferred.update(later)

        settled = asked.union(movers) - deferred
        unnamed: dict[str, list[str]] = {}
        if strangers := [id_ for id_ in movers if id_ not in named and id_ in settled]:
            unnamed[min(settled & named)] = strangers
        for servers, decision in decided:
            _log(servers, decision)
            metrics.count(servers, decision)
            ids = [server.id for server in servers]
            settled.update(ids)
            if len(ids) > 1 and not named.isdisjoint(ids):
                unnamed[min(named.intersection(ids))] = [one for one in ids if one not in named]
        return [
            [one for id_ in call if id_ in settled for one in (id_, *unnamed.pop(id_, ()))]
            for call in calls
        ]

    def dry_run(self, asked: DryRunRequest) -> DryRunResult:
        spec = asked.spec
        with self._ledger.snapshot() as db:
            affinity = AffinityInfo(db, [asked.group_id], [spec], self._built_only)
        req_spec = RequestSpec(
            spec=spec,
            project_id=asked.project_id,
            count=asked.count,
            min_count=asked.count,
            group=affinity.groups.get(asked.group_id or ""),
            same_hosts=hosts_of(spec.hints.same_host, affinity.hinted_hosts),
            different_hosts=hosts_of(spec.hints.different_host, affinity.hinted_hosts),
        )
        key = _key(req_spec)
        try:
            with self.leases.trial() as (db, now, planner, cache):
                fleet, members = planner.fleet, affinity.members(req_spec)
                if not end_by_themselves(moves := affinity.unsettled(req_spec, fleet)):
                    return DryRunResult(
                        refusal=group_unsettled(fleet, req_spec, len(moves)), room=0
                    )
                if self._watchdog.suspects(key, math.inf):  # a client may be repeating it
                    self._watchdog.screen(planner, [Trial(key, req_spec, members)])
                if cause := self._watchdog.verdict(key):
                    return DryRunResult(refusal=planning_failed(len(fleet), cause), room=0)
                finder = ConflictFinder(db, planner, cache.calendar, Window(now, FOREVER, True))
                with self._limiting(key, req_spec):
                    in_time = self._for_seconds(DRY_RUN_SECONDS)
                    return dry_run(planner, req_spec, members, in_time, finder)
        except Overrun as overrun:
            return DryRunResult(refusal=planning_failed(0, str(overrun)), room=0)

    def check_rebuild(self, check: RebuildCheck) -> list[Reason]:
        key = watchdog.key_of(check.wanted, check.project_id, 1, None)
        try:
            with (
                self.fleet_cache.trial() as planner,
                self._watchdog.limiting(key, watchdog.seconds_for(1)),
            ):
                return objections(planner, check)
        except Overrun as overrun:
            raise Unavailable(f"The image could not be checked, since {overrun}.") from None

    def _place_plain(self, asked: Collection[str]) -> _Round:
        """A request that overruns gets a verdict, by which the next try refuses it."""
        try:
            return self._place_in_rounds(asked)
        except Overrun:
            return self._place_in_rounds(asked)

    def _place_in_rounds(self, asked: Collection[str]) -> _Round:
        done = self._settle(asked, None)
        if set_aside := done.set_aside:
            diagnosis = self._diagnose(set_aside)
            second = self._settle(diagnosis, diagnosis)
            done.decided.extend(second.decided)
            done.deferred.update(
                second.deferred, _ids(second.large), _ids(set_aside[len(diagnosis) :])
            )
        for _ in range(_MOST_LARGE_PLANS):
            if not done.large:
                break
            servers, req_spec, members = done.large.pop()
            plans = {servers[0].id: self._plan_large(servers, req_spec, members)}
            later = self._settle(plans, None, plans)
            done.decided.extend(later.decided)
            done.deferred.update(later.deferred, _ids(later.set_aside))
            done.large.extend(later.large)
        done.deferred.update(_ids(done.large))
        return done

    def _place_movers(self, ids: Collection[str]) -> set[str]:
        self._screen_movers(ids)
        planning = partial(self._for_seconds, PLANNING_SECONDS)
        diagnosing = partial(self._for_seconds, DIAGNOSING_SECONDS)
        with self._watchdog.limiting(None, watchdog.seconds_for(len(ids))):
            return self._moves.place(ids, planning, diagnosing)

    def _screen_movers(self, ids: Collection[str]) -> None:
        """Raises `Overrun` if one of them would harm the scheduler."""
        with self._ledger.read() as db:
            keyed = [(_key_of_move(server), server) for server in ledger_moves.waiting(db, ids)]
        now = self._ledger.clock()
        suspects = {
            key: server
            for key, server in keyed
            if self._watchdog.suspects(key, now - (server.task_started_at or 0.0))
        }
        if suspects:
            trials = self._moves.trials(suspects)
            with self.fleet_cache.trial() as planner:
                self._watchdog.screen(planner, trials)
        for key, _ in keyed:
            if cause := self._watchdog.verdict(key):
                raise Overrun(cause)

    def _place_again(self, ids: Collection[str]) -> tuple[Decided, list[str]]:
        with self._watchdog.limiting(None, watchdog.seconds_for(1)):
            return self.leases.place_again(set(ids))

    def _settle(
        self,
        asked: Collection[str],
        diagnosis: dict[str, Diagnosis] | None,
        plans: Mapping[str, LargePlan] = _NO_PLANS,
    ) -> _Round:
        try:
            done = self._transact(asked, diagnosis, plans, screened=False)
            if done.suspects:
                with self.fleet_cache.trial() as planner:
                    self._watchdog.screen(planner, done.suspects)
                done = self._transact(asked, diagnosis, plans, screened=True)
        except claims.Overcommit as error:
            LOG.error("The view of one of %s was wrong; planning again from the ledger", error)
            done = self._transact(asked, diagnosis, plans, screened=True)
        return done

    def _transact(
        self,
        asked: Collection[str],
        diagnosis: dict[str, Diagnosis] | None,
        plans: Mapping[str, LargePlan],
        screened: bool,
    ) -> _Round:
        """Advice and drafts are by each demand's first server.

        With advice, a demand that falls short is refused.
        """
        done = _Round([], [], set(), [], [], [], [])
        with self.fleet_cache.transaction() as (tx, planner):
            waiting = waiting_requests(tx, asked)
            others = set(asked).difference(server.id for some in waiting for server in some)
            done.moving.extend(server.id for server in ledger_moves.waiting(tx, others))
            group_ids, specs = (s[0].group_id for s in waiting), (s[0].spec for s in waiting)
            affinity = AffinityInfo(tx, group_ids, specs, self._built_only)
            keys = _keys(waiting, affinity.groups)
            if not screened:
                done.suspects.extend(self._suspects(waiting, keys, affinity, tx.now))
            undecided: set[str] = set()
            holds_its_turn = False
            previous: tuple[RequestSpec, Diagnosis] | None = None
            for servers in self._while_in_time([] if done.suspects else waiting, done.deferred):
                if servers[0].lease_id:
                    done.leased.extend(server.id for server in servers)
                    continue
                if holds_its_turn:
                    done.deferred.update(server.id for server in servers)
                    continue
                req_spec, key = affinity.req_spec_of(servers), keys[servers[0].id]
                members = affinity.members(req_spec)
                decision: Decision | None
                if cause := self._watchdog.verdict(key):
                    decision, previous = (
                        Decision([], planning_failed(len(planner.fleet), cause)),
                        None,
                    )
                elif unsettled := affinity.unsettled(req_spec, planner.fleet):
                    if end_by_themselves(unsettled):
                        done.deferred.update(server.id for server in servers)
                        continue
                    decision = Decision(
                        [], group_unsettled(planner.fleet, req_spec, len(unsettled))
                    )
                    previous = None
                elif is_large(servers):
                    plan = plans.get(servers[0].id)
                    if not (decision := plan and plan.claim(planner, req_spec, members)):
                        done.large.append(_SetAside(servers, req_spec, members))
                        holds_its_turn = True
                        continue
                elif diagnosis is not None:
                    given = diagnosis.get(servers[0].id, Diagnosis())
                    if previous == (req_spec, given) and not done.decided[-1][1].placed:
                        decision = done.decided[-1][1]  # the same question, of the same fleet
                    else:
                        with self._watchdog.limiting(key, watchdog.seconds_for(1)):
                            decision = decide(planner, req_spec, members, given)
                    previous = req_spec, given
                elif undecided and undecided & named_by_hints([req_spec.spec]):
                    decision = None
                else:
                    with self._watchdog.limiting(key, watchdog.seconds_for(1)):
                        decision, holds_its_turn = _first_try(planner, req_spec, members)
                if decision is None:
                    done.set_aside.append(_SetAside(servers, req_spec, members))
                    undecided.update(server.id for server in servers)
                else:
                    affinity.note(servers, req_spec, decision.hosts)
                    done.decided.append((servers, decision))
            record(tx, done.decided)
        return done

    def _suspects(
        self,
        waiting: list[list[Waiting]],
        keys: Mapping[str, int],
        affinity: AffinityInfo,
        now: float,
    ) -> list[Trial]:
        oldest = {keys[some[0].id]: some for some in reversed(waiting) if not some[0].lease_id}
        return [
            Trial(key, req_spec := affinity.req_spec_of(some), affinity.members(req_spec))
            for key, some in oldest.items()
            if self._watchdog.suspects(key, now - some[0].created_at)
        ]

    def _plan_large(
        self, servers: list[Waiting], req_spec: RequestSpec, members: Counter[str]
    ) -> LargePlan:
        key = _key(req_spec)
        with self.fleet_cache.trial() as planner, self._limiting(key, req_spec):
            if decision := _first_try(planner, req_spec, members)[0]:
                return LargePlan.of(planner, req_spec, members, decision)
        diagnosis = self._diagnose([_SetAside(servers, req_spec, members)])[servers[0].id]
        with self.fleet_cache.trial() as planner, self._limiting(key, req_spec):
            return LargePlan.of(
                planner, req_spec, members, decide(planner, req_spec, members, diagnosis)
            )

    def _limiting(self, key: int, req_spec: RequestSpec) -> AbstractContextManager[None]:
        seconds = max(
            _OUTSIDE_THE_LOCK * watchdog.seconds_for(1), watchdog.seconds_for(req_spec.count)
        )
        return self._watchdog.limiting(key, seconds)

    def _while_in_time(
        self, waiting: list[list[Waiting]], deferred: set[str]
    ) -> Iterator[list[Waiting]]:
        in_time, count = self._for_seconds(PLANNING_SECONDS), 0
        for servers in waiting:
            if count == 0 or (count < MOST_SERVERS and in_time()):
                yield servers
                count += len(servers)
            else:
                deferred.update(server.id for server in servers)

    def _diagnose(self, set_aside: list[_SetAside]) -> dict[str, Diagnosis]:
        """For as many of the demands, from the first, as there is time for."""
        diagnosis: dict[str, Diagnosis] = {}
        known: list[tuple[RequestSpec, Diagnosis]] = []
        with self.fleet_cache.lease_trial() as (db, now, planner, cache):
            finder = ConflictFinder(db, planner, cache.calendar, Window(now, FOREVER, True))
            planner.vacant()  # made once, and not at the cost of the first refusal's suggestion
            in_time = self._for_seconds(DIAGNOSING_SECONDS)
            for servers, req_spec, members in set_aside:
                given = next((given for alike, given in known if alike == req_spec), None)
                if given is None:
                    if known and not in_time():
                        break
                    own_time = self._for_seconds(DIAGNOSING_SECONDS)
                    with self._limiting(_key(req_spec), req_spec):
                        booking = finder.find(req_spec, members, own_time)
                        given = diagnose(planner, req_spec, members, own_time, booking=booking)
                    known.append((req_spec, given))
                diagnosis[servers[0].id] = given
        return diagnosis

    def _for_seconds(self, seconds: float) -> Callable[[], bool]:
        deadline = self._timer() + seconds
        return lambda: self._timer() < deadline


def _ids(set_aside: list[_SetAside]) -> list[str]:
    return [server.id for each in set_aside for server in each.servers]


def _key(req_spec: RequestSpec) -> int:
    return watchdog.key_of(
        req_spec.spec, req_spec.project_id, req_spec.count, _rule_of(req_spec.group)
    )


def _key_of_move(server: Server) -> int:
    assert server.move is not None
    return watchdog.key_of(server.move.wanted, server.project_id, 1, server.move.wish.kind)


def _rule_of(group: Group | None) -> Hashable:
    return group and (group.policy, group.scope)


def _keys(waiting: list[list[Waiting]], groups: Mapping[str, Group]) -> dict[str, int]:
    """By each demand's first server. Equal specs are read from the ledger as one object."""
    known: dict[tuple[int, str, int, Hashable], int] = {}
    keys = {}
    for servers in waiting:
        first = servers[0]
        rest = first.project_id, len(servers), _rule_of(groups.get(first.group_id or ""))
        if (key := known.get(alike := (id(first.spec), *rest))) is None:
            key = known[alike] = watchdog.key_of(first.spec, *rest)
        keys[first.id] = key
    return keys


def _first_try(
    planner: Planner, req_spec: RequestSpec, members: Counter[str]
) -> tuple[Decision | None, bool]:
    """A decision that needs no advice; or else whether later demands could take this one's room."""
    try:
        placed = planner.plan(req_spec, members)
    except Exception:
        return decide(planner, req_spec, members, Diagnosis()), False  # it reports the failing rule
    if len(placed) == req_spec.count:
        return Decision(placed), False
    partly_fits = bool(placed)
    planner.undo(placed)
    return None, partly_fits


def _log(servers: list[Waiting], decision: Decision) -> None:
    if decision.placed:
        more = len(decision.placed) - 1
        LOG.info(
            "[%s] Placed server %s on %s%s",
            servers[0].request_id,
            servers[0].id,
            decision.placed[0].host,
            f", and {more} more" if more else "",
        )
    if decision.refusal is None:
        return
    first, *others = servers[len(decision.placed) :]
    LOG.info(
        "[%s] Refused server %s%s: %s %s",
        first.request_id,
        first.id,
        f" and {len(others)} more" if others else "",
        decision.refusal.message,
        decision.refusal.detail,
    )
