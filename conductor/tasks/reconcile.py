"""Driving again whatever a lost message or a dead process left standing."""

from typing import Any

from oslo_config.cfg import ConfigOpts

from conductor.tasks.dispatch import Dispatcher
from conductor.tasks.handler import Resource, TaskHandler
from hostler.ledger.ledger import Ledger

_MOST_PER_TRANSACTION = 500
_MOST_TRANSACTIONS = 20


class Reconciler:
    def __init__(self, conf: ConfigOpts, ledger: Ledger, dispatcher: Dispatcher) -> None:
        self._ledger, self._dispatcher = ledger, dispatcher
        self._resend_interval: float = conf.conductor.resend_interval

    def drive_stalled(self, after_others: bool = False) -> None:
        """One that cannot reach a cell would take its rows every time, so it lets others first."""
        before = self._ledger.clock() - self._resend_interval * (1.5 if after_others else 1)
        for handler in self._dispatcher.handlers.values():
            for _ in range(_MOST_TRANSACTIONS):
                with self._ledger.read() as db:  # an idle cloud takes no lock
                    if not handler.stalled(db, before, 1):
                        break
                self._dispatcher.drive(self._take_stalled(handler, before))

    def destroy_leftovers(self) -> None:
        for handler in self._dispatcher.handlers.values():
            with self._ledger.read() as db:
                commands = handler.cleanups(db)
            self._dispatcher.send(commands)

    def _take_stalled(self, handler: TaskHandler[Any, Any], before: float) -> list[Resource]:
        """Marking them as sent keeps other conductors from sending them too."""
        with self._ledger.transaction() as tx:
            return handler.retry(tx, handler.stalled(tx, before, _MOST_PER_TRANSACTION))
