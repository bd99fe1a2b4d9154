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
from hostler.ledger.ledger import Ledger
from hostler.ledger.moves import scheduling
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
from scheduler.leases.plan import LeaseOptions
from scheduler.leases.service import LeaseService
from scheduler.leases.timeline import FOREVER, Window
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
_MOST_DRAFTS = 3
_OUTSIDE_THE_LOCK = 4  # work there may take this many times as long

_NO_DRAFTS: Mapping[str, LargePlan] = {}

Decided = list[tuple[list[Waiting], Decision]]


class _SetAside(NamedTuple):
    servers: list[Waiting]
    demand: RequestSpec
    members: Counter[str]


class _Round(NamedTuple):
    decided: Decided
    set_aside: list[_SetAside]
    put_off: set[str]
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

        self._guard, self._policy = Watchdog(), LeaseOptions.of(conf)
        self.mirror = FleetCache(ledger, new_planner)
        self.leases = LeaseService(
            ledger,
            self.mirror,
            new_planner,
            self._policy,
            self._built_only,
            self._for_seconds,
            TimeBudget(timer),
            self._guard,
        )
        self._moves = MovePlacer(self.mirror, self._built_only, conf.allow_resize_to_same_host)

    def surveyor(self, pause: Callable[[], None] = lambda: None) -> PlanService:
        """Its plans follow the same rules, but take no host at random."""

        def new_planner() -> Planner:
            settings = Settings(pack_cells=self._pack_cells)
            return Planner(Fleet([], self._default_zone), self._rules, Random(0), settings)

        return PlanService(
            self._ledger,
            new_planner,
            lambda: self._for_seconds(self._plan_seconds),
            pause,
            self._policy.may_preempt,
        )

    def reweigh(self, weighers: dict[str, Weigher]) -> None:
        """From the next batch on."""
        self._rules = self._rules._replace(weighers=weighers)
        self.mirror.drop()
        self.leases.mirror.drop()

    def place(self, calls: Sequence[Sequence[str]]) -> list[list[str]]:
        """For each call's servers, those that await no decision any more.

        Siblings that were decided with them, and that no call named, are added once.
        """
        named = set().union(*calls)
        asked = set(sorted(named)[:MOST_SERVERS])  # ids sort by age
        decided: Decided = []
        put_off: set[str] = set()
        movers: list[str] = []
        leased: list[str] = []
        for done in isolating(self._ledger, asked, self._place_plain):
            decided += done.decided
            put_off |= done.put_off
            movers += done.moving
            leased += done.leased
        if movers:
            put_off.update(*isolating(self._ledger, movers, self._place_movers))
        for again, later in isolating(self._ledger, leased, self._place_again) if leased else ():
            decided += again
            put_off.update(later)

        settled = asked.union(movers) - put_off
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

    def dry_run(self, rehearsal: DryRunRequest) -> DryRunResult:
        spec = rehearsal.spec
        with self._ledger.snapshot() as db:
            around = AffinityInfo(db, [rehearsal.group_id], [spec], self._built_only)
        demand = RequestSpec(
            spec=spec,
            project_id=rehearsal.project_id,
            count=rehearsal.count,
            min_count=rehearsal.count,
            group=around.groups.get(rehearsal.group_id or ""),
            same_hosts=hosts_of(spec.hints.same_host, around.whereabouts),
            different_hosts=hosts_of(spec.hints.different_host, around.whereabouts),
        )
        key = _key(demand)
        try:
            with self.leases.trial() as (db, now, planner, register):
                fleet, members = planner.fleet, around.members(demand)
                if not end_by_themselves(moves := around.unsettled(demand, fleet)):
                    return DryRunResult(refusal=group_unsettled(fleet, demand, len(moves)), room=0)
                if self._guard.suspects(key, math.inf):  # a client may be repeating it
                    self._guard.screen(planner, [Trial(key, demand, members)])
                if cause := self._guard.verdict(key):
                    return DryRunResult(refusal=planning_failed(len(fleet), cause), room=0)
                finder = ConflictFinder(db, planner, register.calendar, Window(now, FOREVER, True))
                with self._limiting(key, demand):
                    in_time = self._for_seconds(DRY_RUN_SECONDS)
                    return dry_run(planner, demand, members, in_time, finder)
        except Overrun as overrun:
            return DryRunResult(refusal=planning_failed(0, str(overrun)), room=0)

    def check_rebuild(self, reimaging: RebuildCheck) -> list[Reason]:
        key = watchdog.key_of(reimaging.wanted, reimaging.project_id, 1, None)
        try:
            with self.mirror.trial() as planner, self._guard.limiting(key, watchdog.seconds_for(1)):
                return objections(planner, reimaging)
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
            advice = self._advise(set_aside)
            second = self._settle(advice, advice)
            done.decided.extend(second.decided)
            done.put_off.update(second.put_off, _ids(second.large), _ids(set_aside[len(advice) :]))
        for _ in range(_MOST_DRAFTS):
            if not done.large:
                break
            servers, demand, members = done.large.pop()
            drafts = {servers[0].id: self._draft(servers, demand, members)}
            later = self._settle(drafts, None, drafts)
            done.decided.extend(later.decided)
            done.put_off.update(later.put_off, _ids(later.set_aside))
            done.large.extend(later.large)
        done.put_off.update(_ids(done.large))
        return done

    def _place_movers(self, ids: Collection[str]) -> set[str]:
        self._screen_movers(ids)
        planning = partial(self._for_seconds, PLANNING_SECONDS)
        advising = partial(self._for_seconds, DIAGNOSING_SECONDS)
        with self._guard.limiting(None, watchdog.seconds_for(len(ids))):
            return self._moves.place(ids, planning, advising)

    def _screen_movers(self, ids: Collection[str]) -> None:
        """Raises `Overrun` if one of them would harm the scheduler."""
        with self._ledger.read() as db:
            keyed = [(_key_of_move(server), server) for server in scheduling.waiting(db, ids)]
        now = self._ledger.clock()
        suspects = {
            key: server
            for key, server in keyed
            if self._guard.suspects(key, now - (server.task_started_at or 0.0))
        }
        if suspects:
            trials = self._moves.trials(suspects)
            with self.mirror.trial() as planner:
                self._guard.screen(planner, trials)
        for key, _ in keyed:
            if cause := self._guard.verdict(key):
                raise Overrun(cause)

    def _place_again(self, ids: Collection[str]) -> tuple[Decided, list[str]]:
        with self._guard.limiting(None, watchdog.seconds_for(1)):
            return self.leases.place_again(set(ids))

    def _settle(
        self,
        asked: Collection[str],
        advice: dict[str, Diagnosis] | None,
        drafts: Mapping[str, LargePlan] = _NO_DRAFTS,
    ) -> _Round:
        try:
            done = self._transact(asked, advice, drafts, screened=False)
            if done.suspects:
                with self.mirror.trial() as planner:
                    self._guard.screen(planner, done.suspects)
                done = self._transact(asked, advice, drafts, screened=True)
        except claims.Overcommit as error:
            LOG.error("The view of one of %s was wrong; planning again from the ledger", error)
            done = self._transact(asked, advice, drafts, screened=True)
        return done

    def _transact(
        self,
        asked: Collection[str],
        advice: dict[str, Diagnosis] | None,
        drafts: Mapping[str, LargePlan],
        screened: bool,
    ) -> _Round:
        """Advice and drafts are by each demand's first server.

        With advice, a demand that falls short is refused.
        """
        done = _Round([], [], set(), [], [], [], [])
        with self.mirror.transaction() as (tx, planner):
            waiting = waiting_requests(tx, asked)
            others = set(asked).difference(server.id for some in waiting for server in some)
            done.moving.extend(server.id for server in scheduling.waiting(tx, others))
            group_ids, specs = (s[0].group_id for s in waiting), (s[0].spec for s in waiting)
            around = AffinityInfo(tx, group_ids, specs, self._built_only)
            keys = _keys(waiting, around.groups)
            if not screened:
                done.suspects.extend(self._suspects(waiting, keys, around, tx.now))
            undecided: set[str] = set()
            holds_its_turn = False
            previous: tuple[RequestSpec, Diagnosis] | None = None
            for servers in self._while_in_time([] if done.suspects else waiting, done.put_off):
                if servers[0].lease_id:
                    done.leased.extend(server.id for server in servers)
                    continue
                if holds_its_turn:
                    done.put_off.update(server.id for server in servers)
                    continue
                demand, key = around.demand_of(servers), keys[servers[0].id]
                members = around.members(demand)
                decision: Decision | None
                if cause := self._guard.verdict(key):
                    decision, previous = (
                        Decision([], planning_failed(len(planner.fleet), cause)),
                        None,
                    )
                elif unsettled := around.unsettled(demand, planner.fleet):
                    if end_by_themselves(unsettled):
                        done.put_off.update(server.id for server in servers)
                        continue
                    decision = Decision([], group_unsettled(planner.fleet, demand, len(unsettled)))
                    previous = None
                elif is_large(servers):
                    draft = drafts.get(servers[0].id)
                    if not (decision := draft and draft.claim(planner, demand, members)):
                        done.large.append(_SetAside(servers, demand, members))
                        holds_its_turn = True
                        continue
                elif advice is not None:
                    given = advice.get(servers[0].id, Diagnosis())
                    if previous == (demand, given) and not done.decided[-1][1].placed:
                        decision = done.decided[-1][1]  # the same question, of the same fleet
                    else:
                        with self._guard.limiting(key, watchdog.seconds_for(1)):
                            decision = decide(planner, demand, members, given)
                    previous = demand, given
                elif undecided and undecided & named_by_hints([demand.spec]):
                    decision = None
                else:
                    with self._guard.limiting(key, watchdog.seconds_for(1)):
                        decision, holds_its_turn = _first_try(planner, demand, members)
                if decision is None:
                    done.set_aside.append(_SetAside(servers, demand, members))
                    undecided.update(server.id for server in servers)
                else:
                    around.note(servers, demand, decision)
                    done.decided.append((servers, decision))
            record(tx, done.decided)
        return done

    def _suspects(
        self,
        waiting: list[list[Waiting]],
        keys: Mapping[str, int],
        around: AffinityInfo,
        now: float,
    ) -> list[Trial]:
        oldest = {keys[some[0].id]: some for some in reversed(waiting) if not some[0].lease_id}
        return [
            Trial(key, demand := around.demand_of(some), around.members(demand))
            for key, some in oldest.items()
            if self._guard.suspects(key, now - some[0].created_at)
        ]

    def _draft(
        self, servers: list[Waiting], demand: RequestSpec, members: Counter[str]
    ) -> LargePlan:
        key = _key(demand)
        with self.mirror.trial() as planner, self._limiting(key, demand):
            if decision := _first_try(planner, demand, members)[0]:
                return LargePlan.of(planner, demand, members, decision)
        advice = self._advise([_SetAside(servers, demand, members)])[servers[0].id]
        with self.mirror.trial() as planner, self._limiting(key, demand):
            return LargePlan.of(planner, demand, members, decide(planner, demand, members, advice))

    def _limiting(self, key: int, demand: RequestSpec) -> AbstractContextManager[None]:
        seconds = max(
            _OUTSIDE_THE_LOCK * watchdog.seconds_for(1), watchdog.seconds_for(demand.count)
        )
        return self._guard.limiting(key, seconds)

    def _while_in_time(
        self, waiting: list[list[Waiting]], put_off: set[str]
    ) -> Iterator[list[Waiting]]:
        in_time, count = self._for_seconds(PLANNING_SECONDS), 0
        for servers in waiting:
            if count == 0 or (count < MOST_SERVERS and in_time()):
                yield servers
                count += len(servers)
            else:
                put_off.update(server.id for server in servers)

    def _advise(self, set_aside: list[_SetAside]) -> dict[str, Diagnosis]:
        """For as many of the demands, from the first, as there is time for."""
        advice: dict[str, Diagnosis] = {}
        known: list[tuple[RequestSpec, Diagnosis]] = []
        with self.mirror.lease_trial() as (db, now, planner, register):
            finder = ConflictFinder(db, planner, register.calendar, Window(now, FOREVER, True))
            planner.vacant()  # made once, and not at the cost of the first refusal's suggestion
            in_time = self._for_seconds(DIAGNOSING_SECONDS)
            for servers, demand, members in set_aside:
                given = next((given for alike, given in known if alike == demand), None)
                if given is None:
                    if known and not in_time():
                        break
                    own_time = self._for_seconds(DIAGNOSING_SECONDS)
                    with self._limiting(_key(demand), demand):
                        booking = finder.find(demand, members, own_time)
                        given = diagnose(planner, demand, members, own_time, booking=booking)
                    known.append((demand, given))
                advice[servers[0].id] = given
        return advice

    def _for_seconds(self, seconds: float) -> Callable[[], bool]:
        deadline = self._timer() + seconds
        return lambda: self._timer() < deadline


def _ids(set_aside: list[_SetAside]) -> list[str]:
    return [server.id for each in set_aside for server in each.servers]


def _key(demand: RequestSpec) -> int:
    return watchdog.key_of(demand.spec, demand.project_id, demand.count, _rule_of(demand.group))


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
    planner: Planner, demand: RequestSpec, members: Counter[str]
) -> tuple[Decision | None, bool]:
    """A decision that needs no advice; or else whether later demands could take this one's room."""
    try:
        placed = planner.plan(demand, members)
    except Exception:
        return decide(planner, demand, members, Diagnosis()), False  # it reports the failing rule
    if len(placed) == demand.count:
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
