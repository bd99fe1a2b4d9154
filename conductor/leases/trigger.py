"""Having a scheduler look at the leases when, and only when, something has changed or is due."""

import logging
import math
from contextlib import suppress

from conductor.leases.service import LeaseService
from conductor.tasks.dispatch import Dispatcher
from hostler.ledger import change_log, leases
from hostler.ledger.ledger import Ledger
from hostler.ledger.session import Transaction
from hostler.model.errors import HostlerError, Unavailable
from hostler.runtime.batcher import Batcher

LOG = logging.getLogger(__name__)

TICK_SECONDS = 0.25


class LeaseTrigger:
    """This conductor's commits wake it at once, and `tick` at the times that it knows of.

    Every `look_interval` it also reads the ledger, for what a conductor that died left undone.
    """

    def __init__(
        self, ledger: Ledger, service: LeaseService, dispatcher: Dispatcher, look_interval: float
    ) -> None:
        self._ledger, self._service, self._dispatcher = ledger, service, dispatcher
        self._look_interval = look_interval
        self._looked_at = -math.inf
        self._next_due = math.inf
        self._times_changed = False
        self._served_revision: int | None = None  # no change up to this one is owed a wake
        self._woken = self._failing = self._stopping = False
        self._rounds: Batcher[None] = Batcher("leases", self._round, 100)
        ledger.watchers.append(self._committed)

    def tick(self) -> None:
        """Most ticks read nothing but the clock."""
        now = self._ledger.clock()
        routine = not 0 <= now - self._looked_at < self._look_interval
        if not (routine or self._times_changed or self._next_due <= now):
            return
        self._times_changed = False
        if routine:
            self._looked_at = now
        with self._ledger.read() as db:
            due_at = leases.next_due(db)
            missed = routine and change_log.revision(db) != self._served_revision
        self._next_due = math.inf if due_at is None else due_at
        if self._next_due <= now:
            self._service.run_due()  # here, since a round may wait for a scheduler that is away
        if missed or self._next_due <= now:
            self._wake()

    def stop(self) -> None:
        self._stopping = True
        self._ledger.watchers.remove(self._committed)
        self._rounds.stop()

    def _committed(self, tx: Transaction) -> None:
        if tx.changed_leases:
            self._times_changed = True
        self._wake()

    def _wake(self) -> None:
        if not self._woken:
            self._woken = True
            with suppress(Unavailable):  # the service is stopping
                self._rounds.put(None)

    def _round(self, _wakes: list[None]) -> None:
        self._woken = False
        try:
            self._serve()
        except HostlerError as error:
            if not self._failing:  # one line for an outage, however long
                LOG.warning("Serving leases will be tried again: %s", error)
            self._failing = True
        else:
            self._failing = False

    def _serve(self) -> None:
        with self._ledger.read() as db:
            revision, more = change_log.revision(db), leases.any_for_a_scheduler(db)
        if more or self._service.is_behind:
            self._service.run_due()
        while more and not self._stopping:
            more = self._dispatcher.serve_leases()
            self._times_changed = True
            self._service.note_served()
            self._service.run_due()
        self._service.note_served()  # another conductor's wake may have settled them all
        self._served_revision = revision
