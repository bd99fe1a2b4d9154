"""Advancing the open plans, at no cost while there are none."""

import logging
import math
from contextlib import suppress

from conductor.plans.runner import Runner
from hostler.ledger import plans
from hostler.ledger.ledger import Ledger
from hostler.ledger.session import Transaction
from hostler.model.errors import HostlerError, Unavailable
from hostler.model.plans import Plan, StepState
from hostler.runtime.batcher import Batcher

LOG = logging.getLogger(__name__)


class PlanTrigger:
    """This conductor's commits on a plan's hosts wake it at once. While it knows of an open
    plan, so does each `tick`, since other processes end moves too.

    Every `look_interval` it also reads the ledger, for the plans of a conductor that died.
    """

    def __init__(self, ledger: Ledger, runner: Runner, look_interval: float) -> None:
        self._ledger, self._runner, self._look_interval = ledger, runner, look_interval
        self._looked_at = -math.inf
        self._sources: set[str] = set()
        self._busy = self._woken = self._failing = False
        self._rounds: Batcher[None] = Batcher("plans", self._round, 100)
        ledger.watchers.append(self._committed)

    def tick(self) -> None:
        now = self._ledger.clock()
        if self._busy or not 0 <= now - self._looked_at < self._look_interval:
            self._looked_at = now
            self.wake()

    def wake(self) -> None:
        if not self._woken:
            self._woken = True
            with suppress(Unavailable):  # the service is stopping
                self._rounds.put(None)

    def stop(self) -> None:
        self._ledger.watchers.remove(self._committed)
        self._rounds.stop()

    def _committed(self, tx: Transaction) -> None:
        if not self._sources.isdisjoint(tx.changed_hosts):
            self.wake()

    def _round(self, _wakes: list[None]) -> None:
        self._woken = False
        errors: list[HostlerError] = []
        try:
            with self._ledger.read() as db:
                running = plans.get_open(db)
        except HostlerError:
            return  # the ledger's own warning says so, and a tick tries again
        self._busy = bool(running)
        self._sources = {host for plan in running for host in _sources(plan)}
        for plan in running:
            try:
                self._runner.advance(plan)
            except HostlerError as error:
                errors.append(error)
        if errors and not self._failing:  # one line for an outage, however long
            LOG.warning("Advancing a drain or rebalance will be tried again: %s", errors[0])
        self._failing = bool(errors)


def _sources(plan: Plan) -> set[str]:
    if plan.aim.host:
        return {plan.aim.host}
    return {step.leg.source for step in plan.steps_in(StepState.WAITING, StepState.MOVING)}
