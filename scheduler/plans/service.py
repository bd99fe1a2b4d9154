"""Answers `propose` and `headroom`. It writes nothing, and shares no fleet with placement."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hostler.ledger.ledger import Ledger
from hostler.model.leases import Lease
from hostler.model.plans import Goal, Headroom, PlanRequest, Proposal
from scheduler.placement.planner import Planner
from scheduler.plans.drain import plan_drain
from scheduler.plans.headroom import measure_headroom
from scheduler.plans.rebalance import plan_rebalance
from scheduler.plans.what_if import WhatIfFleet

# For one plan. Callers wait longer, and so does a database for an idle snapshot.
MOST_SECONDS = 5.0


class PlanService:
    def __init__(
        self,
        ledger: Ledger,
        new_planner: Callable[[], Planner],
        start_clock: Callable[[], Callable[[], bool]],
        pause: Callable[[], None],
        may_preempt: Callable[[Lease], bool] = lambda lease: lease.terms.preemptible,
    ) -> None:
        self._ledger, self._new_planner = ledger, new_planner
        self._start_clock, self._pause = start_clock, pause
        self._may_preempt = may_preempt
        # Each holds a copy of the fleet. A drain does not wait for an answer about headroom.
        self._proposing, self._measuring = threading.Lock(), threading.Lock()

    def propose(self, plan_request: PlanRequest) -> Proposal:
        in_time = self._start_clock()
        with self._proposing, self._what_if(in_time) as what_if:
            if plan_request.goal is Goal.DRAIN:
                return plan_drain(what_if, plan_request)
            return plan_rebalance(what_if, plan_request)

    def headroom(self) -> Headroom:
        in_time = self._start_clock()
        with self._measuring, self._what_if(in_time) as what_if:
            return measure_headroom(what_if)

    @contextmanager
    def _what_if(self, in_time: Callable[[], bool]) -> Iterator[WhatIfFleet]:
        with self._ledger.snapshot() as db:
            now, planner = self._ledger.clock(), self._new_planner()
            yield WhatIfFleet(db, now, planner, self._pause, in_time, self._may_preempt)
