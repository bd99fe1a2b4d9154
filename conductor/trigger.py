"""Running work on a thread of its own when a commit or a tick calls for it."""

import logging
import math
from abc import ABC, abstractmethod
from contextlib import suppress

from hostler.ledger.ledger import Ledger
from hostler.ledger.session import Transaction
from hostler.model.errors import HostlerError, Unavailable
from hostler.runtime.batcher import Batcher

LOG = logging.getLogger(__name__)

TICK_SECONDS = 0.25


class Trigger(ABC):
    """However many wakes come during one run, they cause one more.

    Only this conductor's commits are heard. So every `look_interval` a tick also reads the ledger,
    for what a conductor that died left undone.
    """

    def __init__(self, name: str, doing: str, ledger: Ledger, look_interval: float) -> None:
        self._doing, self._ledger, self._look_interval = doing, ledger, look_interval
        self._looked_at = -math.inf
        self._woken = self._failing = self._stopping = False
        self._runs: Batcher[None] = Batcher(name, self._run_once, 100)
        ledger.watchers.append(self._committed)

    def wake(self) -> None:
        if not self._woken:
            self._woken = True
            with suppress(Unavailable):  # the service is stopping
                self._runs.put(None)

    def stop(self) -> None:
        self._stopping = True
        self._ledger.watchers.remove(self._committed)
        self._runs.stop()

    @abstractmethod
    def _committed(self, tx: Transaction) -> None: ...

    @abstractmethod
    def _run(self) -> None: ...

    def _time_to_look(self, now: float) -> bool:
        if 0 <= now - self._looked_at < self._look_interval:
            return False
        self._looked_at = now
        return True

    def _run_once(self, _wakes: list[None]) -> None:
        self._woken = False
        try:
            self._run()
        except HostlerError as error:
            if not self._failing:  # one line for an outage, however long
                LOG.warning("%s will be tried again: %s", self._doing, error)
            self._failing = True
        else:
            self._failing = False
