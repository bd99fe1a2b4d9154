"""Settles a batch of servers.

What fits is stored in one transaction. What does not is set aside, advised on while no lock is
held, and decided again in a second: so a refusal is stored whole, and its trials stop no writer.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from random import Random
from typing import NamedTuple

from oslo_config.cfg import ConfigOpts

from hostler.ledger import claims, moving
from hostler.ledger.ledger import Ledger
from hostler.model.decisions import Forecast, Reason, Rehearsal, Reimaging
from hostler.model.hosts import Host
from hostler.model.servers import Waiting
from scheduler import metrics
from scheduler.advice import advise
from scheduler.batch import Surroundings, end_by_themselves, waiting_demands
from scheduler.decisions import Decision, decide
from scheduler.demands import Demand, hosts_of, named_by_hints
from scheduler.fleet import Fleet
from scheduler.forecasts import forecast
from scheduler.leases.allowance import Allowance
from scheduler.leases.desk import Desk
from scheduler.leases.policy import Policy
from scheduler.loading import RuleSet
from scheduler.mirror import Mirror
from scheduler.moves.placing import MovePlacer
from scheduler.moves.surveyor import MOST_SECONDS, Surveyor
from scheduler.planner import Planner, Settings
from scheduler.recording import record
from scheduler.refusals import Advice, group_unsettled
from scheduler.reimaging import objections
from scheduler.rules import Weigher

LOG = logging.getLogger(__name__)

# Reading and storing take less time than planning, so a batch lasts about 100 ms at most.
MOST_SERVERS = 500
PLANNING_SECONDS = 0.06
ADVISING_SECONDS = 0.5
REHEARSING_SECONDS = 1.0

Decided = list[tuple[list[Waiting], Decision]]


class _SetAside(NamedTuple):
    servers: list[Waiting]
    demand: Demand
    members: Counter[str]


class _Round(NamedTuple):
    decided: Decided
    set_aside: list[_SetAside]
    put_off: set[str]
    leased: list[str]  # their room is found in their leases' time
    moving: list[str]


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

        def new_planner(hosts: list[Host]) -> Planner:
            return Planner(Fleet(hosts, self._default_zone), self._rules, rng, settings)

        self.mirror = Mirror(ledger, new_planner)
        self.leases = Desk(
            self.mirror, Policy.of(conf), self._built_only, self._for_seconds, Allowance(timer)
        )
        self._moves = MovePlacer(self.mirror, self._built_only, conf.allow_resize_to_same_host)

    def surveyor(self, pause: Callable[[], None] = lambda: None) -> Surveyor:
        """Its plans follow the same rules, but take no host at random."""

        def new_planner() -> Planner:
            settings = Settings(pack_cells=self._pack_cells)
            return Planner(Fleet([], self._default_zone), self._rules, Random(0), settings)

        return Surveyor(
            self._ledger, new_planner, lambda: self._for_seconds(self._plan_seconds), pause
        )

    def reweigh(self, weighers: dict[str, Weigher]) -> None:
        """From the next batch on."""
        self._rules = self._rules._replace(weighers=weighers)
        self.mirror.drop()

    def place(self, calls: Sequence[Sequence[str]]) -> list[list[str]]:
        """For each call's servers, those that await no decision any more.

        Siblings that were decided with them, and that no call named, are added once.
        """
        named = set().union(*calls)
        asked = set(sorted(named)[:MOST_SERVERS])  # ids sort by age
        decided, set_aside, put_off, leased, movers = self._settle(asked, None)
        if movers:
            planning = partial(self._for_seconds, PLANNING_SECONDS)
            advising = partial(self._for_seconds, ADVISING_SECONDS)
            put_off |= self._moves.place(movers, planning, advising)
        if leased:
            decided += self.leases.place_again(leased)
        if set_aside:
            advice = self._advise(set_aside)
            second = self._settle(advice, advice)
            decided += second.decided
            put_off |= second.put_off
            put_off.update(s.id for each in set_aside[len(advice) :] for s in each.servers)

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

    def rehearse(self, rehearsal: Rehearsal) -> Forecast:
        spec = rehearsal.spec
        with self._ledger.snapshot() as db:
            around = Surroundings(db, [rehearsal.group_id], [spec], self._built_only)
        demand = Demand(
            spec=spec,
            project_id=rehearsal.project_id,
            count=rehearsal.count,
            min_count=rehearsal.count,
            group=around.groups.get(rehearsal.group_id or ""),
            same_hosts=hosts_of(spec.hints.same_host, around.whereabouts),
            different_hosts=hosts_of(spec.hints.different_host, around.whereabouts),
        )
        with self.mirror.trial() as planner:
            if not end_by_themselves(moves := around.unsettled(demand, planner.fleet)):
                return Forecast(refusal=group_unsettled(planner.fleet, demand, len(moves)), room=0)
            in_time = self._for_seconds(REHEARSING_SECONDS)
            return forecast(planner, demand, around.members(demand), in_time)

    def vet(self, reimaging: Reimaging) -> list[Reason]:
        with self.mirror.trial() as planner:
            return objections(planner, reimaging)

    def _settle(self, asked: Collection[str], advice: dict[str, Advice] | None) -> _Round:
        try:
            return self._transact(asked, advice)
        except claims.Overcommit as error:
            LOG.error("The view of one of %s was wrong; planning again from the ledger", error)
            return self._transact(asked, advice)

    def _transact(self, asked: Collection[str], advice: dict[str, Advice] | None) -> _Round:
        """With advice, by each demand's first server, a demand that falls short is refused."""
        done = _Round([], [], set(), [], [])
        with self.mirror.transaction() as (tx, planner):
            waiting = waiting_demands(tx, asked)
            others = set(asked).difference(server.id for some in waiting for server in some)
            done.moving.extend(server.id for server in moving.waiting(tx, others))
            group_ids, specs = (s[0].group_id for s in waiting), (s[0].spec for s in waiting)
            around = Surroundings(tx, group_ids, specs, self._built_only)
            undecided: set[str] = set()
            holds_its_turn = False
            previous: tuple[Demand, Advice] | None = None
            for servers in self._while_in_time(waiting, done.put_off):
                if servers[0].lease_id:
                    done.leased.extend(server.id for server in servers)
                    continue
                if holds_its_turn:
                    done.put_off.update(server.id for server in servers)
                    continue
                demand = around.demand_of(servers)
                members = around.members(demand)
                decision: Decision | None
                if unsettled := around.unsettled(demand, planner.fleet):
                    if end_by_themselves(unsettled):
                        done.put_off.update(server.id for server in servers)
                        continue
                    decision = Decision([], group_unsettled(planner.fleet, demand, len(unsettled)))
                    previous = None
                elif advice is not None:
                    given = advice.get(servers[0].id, Advice())
                    if previous == (demand, given) and not done.decided[-1][1].placed:
                        decision = done.decided[-1][1]  # the same question, of the same fleet
                    else:
                        decision = decide(planner, demand, members, given)
                    previous = demand, given
                elif undecided and undecided & named_by_hints([demand.spec]):
                    decision = None
                else:
                    decision, holds_its_turn = _first_try(planner, demand, members)
                if decision is None:
                    done.set_aside.append(_SetAside(servers, demand, members))
                    undecided.update(server.id for server in servers)
                else:
                    around.note(servers, demand, decision)
                    done.decided.append((servers, decision))
            record(tx, done.decided)
        return done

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

    def _advise(self, set_aside: list[_SetAside]) -> dict[str, Advice]:
        """For as many of the demands, from the first, as there is time for."""
        advice: dict[str, Advice] = {}
        known: list[tuple[Demand, Advice]] = []
        with self.mirror.trial() as planner:
            planner.vacant()  # made once, and not at the cost of the first refusal's suggestion
            in_time = self._for_seconds(ADVISING_SECONDS)
            for servers, demand, members in set_aside:
                given = next((given for alike, given in known if alike == demand), None)
                if given is None:
                    if known and not in_time():
                        break
                    given = advise(planner, demand, members, self._for_seconds(ADVISING_SECONDS))
                    known.append((demand, given))
                advice[servers[0].id] = given
        return advice

    def _for_seconds(self, seconds: float) -> Callable[[], bool]:
        deadline = self._timer() + seconds
        return lambda: self._timer() < deadline


def _first_try(
    planner: Planner, demand: Demand, members: Counter[str]
) -> tuple[Decision | None, bool]:
    """A decision that needs no advice; or else whether later demands could take this one's room."""
    try:
        placed = planner.plan(demand, members)
    except Exception:
        return decide(planner, demand, members, Advice()), False  # it reports the failing rule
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
