"""Marking hosts down when their agent falls silent, and only then."""

import logging
from collections.abc import Callable

from oslo_config.cfg import ConfigOpts

from hostler.ledger import hosts
from hostler.ledger.hosts import processes
from hostler.ledger.ledger import Ledger
from hostler.model.hosts import DEFAULT_CELL, Role

LOG = logging.getLogger(__name__)


class Liveness:
    """One cell's. Silence counts only while this conductor could hear and record a heartbeat."""

    def __init__(
        self, conf: ConfigOpts, ledger: Ledger, ping: Callable[[], None], cell: str = DEFAULT_CELL
    ) -> None:
        self._ledger, self._ping, self._cell = ledger, ping, cell
        self._name: str = conf.host
        self._down_time: float = conf.service_down_time
        # A longer wait between two checks means that this process or the database stood still.
        self._longest_gap: float = (conf.report_interval + self._down_time) / 2
        self._listening_since: float | None = None
        self._last_check = 0.0

    def check(self) -> None:
        """Call this every report interval."""
        since, self._listening_since = self._listening_since, None  # until all of this succeeds
        self._ping()
        with self._ledger.transaction() as tx:
            if self._cell == DEFAULT_CELL:
                processes.beat(tx, Role.CONDUCTOR, [self._name])
            if since is None or tx.now - self._last_check > self._longest_gap:
                since = tx.now
            cutoff = tx.now - self._down_time
            silent = processes.silent_agents(tx, cutoff, self._cell) if since <= cutoff else []
            processes.give_up_on(tx, silent)
            hosts.mark_unheard(tx, silent)
        self._listening_since, self._last_check = since, tx.now
        for agent in silent:
            LOG.warning(
                "Agent %s has been silent for %g s: its hosts are down", agent, self._down_time
            )
