"""Settles one batch of servers in one transaction."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from random import Random

from oslo_config.cfg import ConfigOpts

from hostler.ledger import claims, groups, placements
from hostler.ledger.ledger import Ledger
from hostler.ledger.session import Transaction
from hostler.model.decisions import Decision
from hostler.model.hosts import Host
from hostler.model.servers import Server
from scheduler import refusals
from scheduler.demands import demand_of, gather
from scheduler.fleet import Fleet
from scheduler.loading import RuleSet
from scheduler.mirror import Mirror
from scheduler.planner import Planner
from scheduler.recording import record

LOG = logging.getLogger(__name__)

# Reading and storing take about as long as planning, so a batch lasts about 100 ms at most.
MOST_SERVERS = 500
PLANNING_SECONDS = 0.05

Decided = list[tuple[list[Server], Decision]]


class Placer:
    def __init__(
        self,
        conf: ConfigOpts,
        ledger: Ledger,
        rules: RuleSet,
        rng: Random,
        timer: Callable[[], float] = time.monotonic,
    ) -> None:
        self._timer = timer
        self._built_only: bool = conf.workarounds.disable_group_policy_claims

        def new_planner(hosts: list[Host]) -> Planner:
            return Planner(
                Fleet(hosts, conf.default_availability_zone),
                rules,
                rng,
                conf.filter_scheduler.host_subset_size,
                count_new_members=not self._built_only,
            )

        self.mirror = Mirror(ledger, new_planner)

    def place(self, calls: Sequence[Sequence[str]]) -> list[list[str]]:
        """For each call's servers, those that await no decision any more.

        Siblings that were decided with them, and that no call named, are added once.
        """
        named = set().union(*calls)
        asked = set(sorted(named)[:MOST_SERVERS])  # ids sort by age
        try:
            decided, put_off = self._settle(asked)
        except claims.Overcommit as error:
            LOG.error("The view of one of %s was wrong; planning again from the ledger", error)
            decided, put_off = self._settle(asked)

        settled = asked - put_off
        unnamed: dict[str, list[str]] = {}
        for servers, decision in decided:
            _log_refusal(servers, decision)
            if len(servers) > 1:
                ids = [server.id for server in servers]
                settled.update(ids)
                unnamed[min(named.intersection(ids))] = [one for one in ids if one not in named]
        return [
            [one for id_ in call if id_ in settled for one in (id_, *unnamed.pop(id_, ()))]
            for call in calls
        ]

    def _settle(self, asked: Collection[str]) -> tuple[Decided, set[str]]:
        with self.mirror.transaction() as (tx, planner):
            waiting = gather(placements.waiting(tx, asked), asked)
            decided = self._decide(tx, planner, waiting)
            record(tx, decided)
        return decided, {server.id for servers in waiting[len(decided) :] for server in servers}

    def _decide(self, tx: Transaction, planner: Planner, waiting: list[list[Server]]) -> Decided:
        known = groups.get_many(tx, {some[0].group_id for some in waiting if some[0].group_id})
        members = placements.members_by_host(tx, known, self._built_only)
        nobody: Counter[str] = Counter()
        deadline = self._timer() + PLANNING_SECONDS
        decided: Decided = []
        count = 0
        for servers in waiting:
            group = known.get(servers[0].group_id or "")
            demand = demand_of(servers, group)
            try:
                decision = planner.plan(demand, members[group.id] if group else nobody)
            except Exception as error:
                # Left waiting, it would be the oldest of every batch, and fail each of them.
                LOG.exception("[%s] A placement rule failed", servers[0].request_id)
                decision = Decision((), refusals.rule_failed(demand, error))
            decided.append((servers, decision))
            count += len(servers)
            if count >= MOST_SERVERS or self._timer() >= deadline:
                break
        return decided


def _log_refusal(servers: list[Server], decision: Decision) -> None:
    if decision.refusal is None:
        return
    first, *others = servers[len(decision.hosts) :]
    LOG.info(
        "[%s] Refused server %s%s: %s %s",
        first.request_id,
        first.id,
        f" and {len(others)} more" if others else "",
        decision.refusal.message,
        decision.refusal.detail,
    )
