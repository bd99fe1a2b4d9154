"""Driving again whatever a lost message or a dead process left standing."""

from oslo_config.cfg import ConfigOpts

from conductor.lifecycle.events import TimedOut
from conductor.lifecycle.transitions import ServerEvent, Transitions
from conductor.servers import blocked
from conductor.tasks.dispatch import Dispatcher
from hostler.ledger import servers
from hostler.ledger.ledger import Ledger
from hostler.ledger.servers import leftovers
from hostler.ledger.session import Transaction
from hostler.model.moves import MoveKind
from hostler.model.servers import Server, Task

_MOST_PER_TRANSACTION = 500
_MOST_TRANSACTIONS = 20
_MOST_LEFTOVERS = 1000


class Reconciler:
    def __init__(
        self, conf: ConfigOpts, ledger: Ledger, transitions: Transitions, dispatcher: Dispatcher
    ) -> None:
        self._ledger, self._transitions, self._dispatcher = ledger, transitions, dispatcher
        self._resend_interval: float = conf.conductor.resend_interval
        self._task_timeout: float = conf.instance_build_timeout
        self._copy_timeout: float = conf.moves.copy_timeout
        # The agent keeps this deadline. The conductor steps in only if it has not.
        self._live_timeout: float = conf.moves.live_migration_timeout + self._task_timeout

    def drive_stalled(self, after_others: bool = False) -> None:
        """One that cannot reach a cell would take its rows every time, so it lets others first."""
        before = self._ledger.clock() - self._resend_interval * (1.5 if after_others else 1)
        for _ in range(_MOST_TRANSACTIONS):
            with self._ledger.read() as db:  # an idle cloud takes no lock
                if not servers.stalled(db, before, 1):
                    return
            with self._ledger.transaction() as tx:
                stalled = self._take_stalled(tx, before)
            self._dispatcher.drive(stalled)

    def destroy_leftovers(self) -> None:
        with self._ledger.read() as db:
            commands = leftovers.on_heard_hosts(db, _MOST_LEFTOVERS)
        self._dispatcher.send(commands)

    def _take_stalled(self, tx: Transaction, before: float) -> list[Server]:
        """Marking them as sent keeps other conductors from sending them too."""
        stalled = {s.id: s for s in servers.stalled(tx, before, _MOST_PER_TRANSACTION)}
        overdue = [
            server.id
            for server in stalled.values()
            if tx.now - server.idle_since >= self._limit_for(server)
        ]
        happenings = blocked.events_of(tx, stalled.values())
        happenings += [ServerEvent(server_id, TimedOut()) for server_id in overdue]
        self._transitions.apply(tx, happenings)
        stalled |= servers.get_many(tx, {happening.server_id for happening in happenings})
        waiting = [server for server in stalled.values() if server.task]
        servers.mark_sent(tx, [server.id for server in waiting])
        return waiting

    def _limit_for(self, server: Server) -> float:
        if server.move is None or server.task is not Task.SENDING:
            return self._task_timeout
        return self._live_timeout if server.move.wish.kind is MoveKind.LIVE else self._copy_timeout
