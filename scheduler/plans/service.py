"""Answers `propose` and `headroom`. It writes nothing, and shares no fleet with placement."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from hostler.model.plans import Goal, Headroom, PlanRequest, Proposal
from scheduler.leases.plan import LeaseOptions
from scheduler.pacing import Pause
from scheduler.placement.planner import Settings
from scheduler.placement.rounds import SchedulerContext
from scheduler.plans.drain import plan_drain
from scheduler.plans.headroom import measure_headroom
from scheduler.plans.rebalance import plan_rebalance
from scheduler.plans.what_if import WhatIfFleet

# For one plan. Callers wait longer, and so does a database for an idle snapshot.
MOST_SECONDS = 5.0


class PlanService:
    def __init__(self, context: SchedulerContext, pause: Pause) -> None:
        self._context, self._pause, self._options = context, pause, LeaseOptions.of(context.conf)
        self._seconds = min(MOST_SECONDS, context.conf.rpc_response_timeout / 2)
        # Each holds a copy of the fleet. A drain does not wait for an answer about headroom.
        self._proposing, self._measuring = threading.Lock(), threading.Lock()

    def propose(self, request: PlanRequest) -> Proposal:
        plan = plan_drain if request.goal is Goal.DRAIN else plan_rebalance
        with self._what_if(self._proposing) as what_if:
            return plan(what_if, request)

    def headroom(self) -> Headroom:
        with self._what_if(self._measuring) as what_if:
            return measure_headroom(what_if)

    @contextmanager
    def _what_if(self, lock: AbstractContextManager[bool]) -> Iterator[WhatIfFleet]:
        in_time, ledger = self._context.for_seconds(self._seconds), self._context.ledger
        with lock, ledger.snapshot() as db:
            # Plans follow the same rules as boots, but take no host at random.
            planner = self._context.new_planner(self._pause, Settings())
            yield WhatIfFleet(db, ledger.clock(), planner, in_time, self._options.may_preempt)
