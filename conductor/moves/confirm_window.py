"""Confirming the resizes and cold migrations that nobody has decided on in time."""

import logging
from collections.abc import Collection

from oslo_config.cfg import ConfigOpts

from conductor.lifecycle.events import ConfirmWindowEnded
from conductor.lifecycle.transitions import ServerEvent, Transitions
from conductor.tasks.dispatch import Dispatcher
from hostler.ledger import hosts, moves, servers
from hostler.ledger.ledger import Ledger
from hostler.ledger.session import Reader
from hostler.model.guests import Power
from hostler.model.servers import Server, State

LOG = logging.getLogger(__name__)

_MOST_PER_TRANSACTION = 100


class ConfirmWindow:
    """It goes by the rows alone, so any number of conductors may run it, and die in it."""

    def __init__(
        self, conf: ConfigOpts, ledger: Ledger, transitions: Transitions, dispatcher: Dispatcher
    ) -> None:
        self._ledger, self._transitions, self._dispatcher = ledger, transitions, dispatcher
        self._seconds: float = conf.resize_confirm_window
        self.interval: float = min(max(1.0, self._seconds), conf.report_interval)

    def confirm_overdue(self) -> None:
        before, ended = self._ledger.clock() - self._seconds, ConfirmWindowEnded(self._seconds)
        with self._ledger.read() as db:
            undecided = moves.undecided_since(db, before)
        for first in range(0, len(undecided), _MOST_PER_TRANSACTION):
            with self._ledger.read() as db:  # those that are held back take no lock
                due = _due(db, undecided[first : first + _MOST_PER_TRANSACTION], before)
            if not due:
                continue
            with self._ledger.transaction() as tx:
                events = [ServerEvent(id_, ended) for id_ in _due(tx, due, before)]
                confirming = self._transitions.apply_all(tx, events)
            for server in confirming:
                LOG.info("[%s] Confirming the move of server %s", server.request_id, server.id)
            self._dispatcher.drive(confirming)


def held_back_by(server: Server) -> str | None:
    """A confirm destroys the old copy, so none is made unasked while that may be the better one."""
    if server.move and server.move.revert_failed:
        return "a revert was tried, and failed"
    if server.move and server.move.predates_restore:
        return "the ledger was restored while it waited"
    if server.power is None:
        return "its new host shows no guest for it"
    return "its guest has crashed" if server.power is Power.CRASHED else None


def _due(db: Reader, server_ids: Collection[str], before: float) -> list[str]:
    waiting = [
        server
        for server in servers.get_many(db, server_ids).values()
        if server.state is State.RESIZED and server.task is None and not held_back_by(server)
        if server.move and server.move.updated_at <= before
    ]
    homes = hosts.get_many(db, {server.host for server in waiting if server.host})
    return sorted(s.id for s in waiting if (home := homes.get(s.host or "")) and home.up)
