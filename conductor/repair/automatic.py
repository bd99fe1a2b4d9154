"""Repairing a ledger that has gone back in time. A failover happens with nobody watching."""

import logging
import uuid
from collections.abc import Callable

from conductor.repair.run import Repaired
from hostler.ledger.backup import holds
from hostler.ledger.ledger import Ledger
from hostler.model.identity import Caller
from hostler.model.recovery import Recovery

LOG = logging.getLogger(__name__)

# For guests that were changing during a round. What is left after these needs an operator.
_FURTHER_ROUNDS = 5


class AutomaticRepair:
    def __init__(self, ledger: Ledger, repair: Callable[[Caller], Repaired]) -> None:
        self._ledger, self._repair = ledger, repair
        self._rounds_left = 0
        self._awaited: list[str] = []

    def run_if_due(self) -> None:
        """Call this every report interval. As a rule it reads nothing."""
        if self._ledger.recovery is Recovery.REWOUND:
            self._rounds_left = _FURTHER_ROUNDS
        elif self._ledger.recovery or not self._rounds_left:
            return
        if not self._all_are_back():
            return
        repaired = self._repair(Caller("", "", frozenset(), f"req-{uuid.uuid4()}"))
        if repaired.finished:
            self._rounds_left = 0 if repaired.clean else self._rounds_left - 1
        if repaired.clean:
            LOG.info("The ledger agrees with the hosts again")
        elif not self._rounds_left:
            LOG.error(
                "The repair after the ledger went back in time has left %d violations. "
                "Run `hostler audit --repair` for advice.",
                len(repaired.violations),
            )

    def _all_are_back(self) -> bool:
        with self._ledger.read() as db:
            silent = holds.unheard(db)
        if silent and silent == self._awaited:
            LOG.warning(
                "No server can be created until %d more hosts have registered, such as %s. "
                "Force down any that is dead.",
                len(silent),
                silent[0],
            )
        self._awaited = silent
        return not silent
