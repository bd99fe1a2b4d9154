"""The scheduler's calls. It hands each server to the placer of boots, of moves or of leases."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from random import Random

from msgspec.structs import replace
from oslo_config.cfg import ConfigOpts

from hostler.ledger import claims, leases, moves
from hostler.ledger import servers as ledger_servers
from hostler.ledger.ledger import Ledger
from hostler.ledger.servers import placements
from hostler.model.decisions import DryRunRequest, DryRunResult, Reason, RebuildCheck
from hostler.model.errors import Conflict, HostlerError, Unavailable
from hostler.model.leases import CLOSED, LeaseState
from hostler.model.moves import MoveKind, MoveRequest
from hostler.model.servers import LIVE_STATES, Waiting
from scheduler import metrics
from scheduler.explain.dry_run import dry_run, objections
from scheduler.explain.refusals import fault_of, group_unsettled, planning_failed
from scheduler.fleet.cache import FleetView
from scheduler.grouping import group_by
from scheduler.leases.plan import closing
from scheduler.leases.service import LeaseService
from scheduler.moves import MovePlacer, refuse_moves, request_to_move, unit_of
from scheduler.pacing import Pause, no_pause
from scheduler.placement import watchdog
from scheduler.placement.boots import BootPlacer, refuse_builds
from scheduler.placement.planner import Decision
from scheduler.placement.request_specs import RequestSpec, end_by_themselves, ids_of, request_of
from scheduler.placement.rounds import MOST_SERVERS, Round, SchedulerContext
from scheduler.placement.scoring import RuleSet
from scheduler.placement.watchdog import Overrun
from scheduler.plans.service import PlanService
from scheduler.rules import Weigher

LOG = logging.getLogger(__name__)

DRY_RUN_SECONDS = 1.0


class Placer:
    def __init__(
        self,
        conf: ConfigOpts,
        ledger: Ledger,
        rules: RuleSet,
        rng: Random,
        timer: Callable[[], float] = time.monotonic,
    ) -> None:
        self._context = context = SchedulerContext(conf, ledger, rules, rng, timer)
        self._ledger, self._watchdog = ledger, context.watchdog
        self.fleet_cache, self.leases = context.fleet_cache, LeaseService(context)
        self._boots, self._moves = BootPlacer(context), MovePlacer(context)

    def plan_service(self, pause: Pause = no_pause) -> PlanService:
        return PlanService(self._context, pause)

    def reweigh(self, weighers: dict[str, Weigher]) -> None:
        """From the next batch on."""
        self._context.rules = self._context.rules._replace(weighers=weighers)
        self.fleet_cache.drop()
        self.leases.fleet_cache.drop()

    def place(self, calls: Sequence[Sequence[str]]) -> list[list[str]]:
        """For each call's servers, those that await no decision any more.

        Siblings that were decided with them, and that no call named, are added once.
        """
        named, done = set[str]().union(*calls), Round()
        asked = sorted(named)[:MOST_SERVERS]  # ids sort by age
        self._isolating(done, asked, self._boots.place)
        if done.moving:
            self._isolating(done, sorted(done.moving), self._moves.place)
        if done.leased:
            self._isolating(done, sorted(done.leased), self.leases.place_again)

        settled = done.moving.union(asked) - done.deferred
        unnamed: dict[str, list[str]] = {}
        if strangers := sorted((done.moving - named) & settled):
            unnamed[min(settled & named)] = strangers
        metrics.count(done.decided)
        for servers, decision in done.decided:
            _log(servers, decision)
            settled.update(ids := ids_of(servers))
            if len(ids) > 1 and not named.isdisjoint(ids):
                unnamed[min(named.intersection(ids))] = [one for one in ids if one not in named]
        return [
            [one for id_ in call if id_ in settled for one in (id_, *unnamed.pop(id_, ()))]
            for call in calls
        ]

    def dry_run(self, asked: DryRunRequest) -> DryRunResult:
        try:
            with self.leases.trial() as view:
                req_spec = _asked_for(view, asked)
                fleet, group = view.fleet, req_spec.group
                rule = group and (group.policy, group.scope)
                key = watchdog.key_of(asked.spec, asked.project_id, asked.count, rule)
                if not end_by_themselves(moving := view.affinity.unsettled(req_spec, fleet)):
                    refusal = group_unsettled(fleet, req_spec, len(moving))
                    return DryRunResult(refusal=refusal, room=0)
                if self._watchdog.suspects(key, math.inf):  # a client may be repeating it
                    self._watchdog.screen(view.planner, {key: req_spec})
                if cause := self._watchdog.verdict(key):
                    return DryRunResult(refusal=planning_failed(len(fleet), cause), room=0)
                with self._watchdog.limiting_unlocked(key, asked.count):
                    in_time = self._context.for_seconds(DRY_RUN_SECONDS)
                    return dry_run(view.planner, req_spec, in_time, view)
        except Overrun as overrun:
            return DryRunResult(refusal=planning_failed(0, str(overrun)), room=0)

    def check_rebuild(self, check: RebuildCheck) -> list[Reason]:
        key = watchdog.key_of(check.new_spec, check.project_id, 1, None)
        try:
            with self.fleet_cache.trial() as planner, self._watchdog.limiting(key):
                return objections(planner, check)
        except Overrun as overrun:
            raise Unavailable(f"The image could not be checked, since {overrun}.") from None

    def _isolating(self, done: Round, ids: list[str], place: Callable[[list[str]], Round]) -> None:
        """In as many parts as it takes for the request that makes a batch fail to fail alone.

        None is to blame for an outage, nor for an error that is also raised with no server.
        """
        try:
            done.add(place(ids))
            return
        except (HostlerError, claims.Overcommit):
            raise
        except (Exception, Overrun) as error:
            failure = error
        if not ids:
            raise RuntimeError("a batch of no servers failed") from failure
        place([])
        if len(parts := self._halves(ids)) > 1:
            for part in parts:
                self._isolating(done, part, place)
        else:
            LOG.error("Placing server %s failed", ids[0], exc_info=failure)
            self._give_up(ids, watchdog.cause_of(failure))

    def _halves(self, ids: list[str]) -> list[list[str]]:
        """The servers of one create, or of one move of a group, stay together."""
        with self._ledger.read() as db:
            requests = {server.id: request_of(server) for server in placements.waiting(db, ids)}
            requests |= {server.id: unit_of(server) for server in moves.waiting(db, ids)}
        every = sorted({requests[id_] for id_ in ids if id_ in requests})
        first = set(every[: len(every) // 2])
        sides = group_by(ids, lambda id_: requests.get(id_) not in first)
        return [sides[side] for side in sorted(sides)]

    def _give_up(self, ids: list[str], cause: str) -> None:
        refusal = planning_failed(0, cause)
        with self._ledger.transaction() as tx:
            fault = fault_of(refusal, tx.now)
            waiting = [s for s in placements.waiting(tx, ids) if s.id in ids or not s.retry]
            refuse_builds(tx, dict.fromkeys(ids_of(waiting), fault))
            # The running leases of which a server could not be placed again fail with it.
            found = leases.get_many(tx, {s.lease_id for s in waiting if s.lease_id}).values()
            failed = closing(LeaseState.FAILED, fault) | {"updated_at": tx.now}
            leases.save_progress(tx, [replace(e, **failed) for e in found if e.state not in CLOSED])
            if movers := moves.waiting(tx, ids):
                refuse_moves(tx, movers, refusal)


def _log(servers: list[Waiting], decision: Decision) -> None:
    request_id, placed = servers[0].request_id, len(decision.placed)
    if placed:
        more, host = f", and {placed - 1} more" if placed > 1 else "", decision.placed[0].host
        LOG.info("[%s] Placed server %s on %s%s", request_id, servers[0].id, host, more)
    if refusal := decision.refusal:
        first, *others = servers[placed:]
        whom = f"{first.id} and {len(others)} more" if others else first.id
        LOG.info("[%s] Refused server %s: %s %s", request_id, whom, refusal.message, refusal.detail)


def _asked_for(view: FleetView, asked: DryRunRequest) -> RequestSpec:
    if asked.mover_id is None:
        return view.affinity.req_spec(asked, asked.spec).exactly(asked.count)
    server = ledger_servers.get_many(view.db, [asked.mover_id]).get(asked.mover_id)
    if server is None or server.host is None or server.host not in view.fleet.rows:
        raise Conflict(f"Server {asked.mover_id} is on no host.")
    request = MoveRequest(kind=MoveKind.LIVE if server.state in LIVE_STATES else MoveKind.COLD)
    uncleared = moves.uncleared(view.db, [server.id]).get(server.id, ())
    member = replace(server, group_id=asked.group_id)
    return request_to_move(view, member, request, server.spec, server.host, uncleared)
