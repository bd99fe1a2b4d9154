"""Keeping the ledger from growing: what is purged, and when."""

import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from oslo_config.cfg import ConfigOpts

from hostler.conf.options.retention import SECONDS_PER_DAY as DAY
from hostler.ledger import purge as purge_rows
from hostler.ledger.ledger import HOLD_SECONDS, Ledger
from hostler.model import idempotency_keys

LOG = logging.getLogger(__name__)

_CLOCK_SLACK_SECONDS = 3600  # a conductor whose clock is behind must still find a revocation
# What is kept for a month need not be searched for every minute.
_SEARCHES_PER_LIFETIME = 100
_REST_PER_SECOND_OF_WORK = 4
_KEYS_PER_STEP = 25


class Line(NamedTuple):
    name: str
    rows: purge_rows.Expiry
    kept_seconds: float = 0.0


def schedule(conf: ConfigOpts) -> list[Line]:
    """A table that grows needs a line here, and one in docs/retention.md."""
    kept = conf.retention
    return [
        Line("deleted servers", purge_rows.DELETED_SERVERS, kept.deleted_server_days * DAY),
        Line("deleted images", purge_rows.DELETED_IMAGES, kept.deleted_server_days * DAY),
        Line("closed leases", purge_rows.CLOSED_LEASES, kept.deleted_server_days * DAY),
        Line("closed plans", purge_rows.CLOSED_PLANS, kept.deleted_server_days * DAY),
        Line("events", purge_rows.OLD_EVENTS, kept.event_days * DAY),
        Line("moves", purge_rows.OLD_MOVES, kept.event_days * DAY),
        Line("changes", purge_rows.changes_beyond(kept.changes)),
        Line("dead services", purge_rows.DEAD_PROCESSES, kept.dead_service_days * DAY),
        Line("idempotency keys", purge_rows.RECEIPTS, idempotency_keys.KEPT_SECONDS),
        Line("revoked tokens", purge_rows.REVOKED_TOKENS, _CLOCK_SLACK_SECONDS),
        Line("login attempts", purge_rows.LOGIN_ATTEMPTS),
        Line("deleted aggregates", purge_rows.DELETED_AGGREGATES),
    ]


class Purger:
    """Any number may run at once. With nothing to purge, it takes no lock."""

    def __init__(self, conf: ConfigOpts, ledger: Ledger) -> None:
        self._ledger, self._lines = ledger, schedule(conf)
        self._searched_at: dict[str, float] = {}
        self._stopping = threading.Event()

    def purge(self) -> dict[str, int]:
        """One round. Returns how many of each kind went, if any did."""
        purged = {}
        for line in self._lines:
            now, last = self._ledger.clock(), self._searched_at.get(line.name)
            if last is not None and 0 <= now - last < line.kept_seconds / _SEARCHES_PER_LIFETIME:
                continue
            if count := self._purge(line.rows, now - line.kept_seconds):
                purged[line.name] = count
            self._searched_at[line.name] = now
        if purged:
            LOG.info("Purged %s", ", ".join(f"{name}: {n}" for name, n in purged.items()))
        return purged

    def interrupt(self) -> None:
        """A long round must not hold up the service's stop."""
        self._stopping.set()

    def _purge(self, rows: purge_rows.Expiry, before: float) -> int:
        count, bookmark = 0, None
        while not self._stopping.is_set():
            began = time.monotonic()
            with self._ledger.read() as db:
                keys, bookmark = rows.find(db, before, bookmark)
            steps = deque(keys[n : n + _KEYS_PER_STEP] for n in range(0, len(keys), _KEYS_PER_STEP))
            while steps and not self._stopping.is_set():
                count += self._delete(rows, before, steps)
                if steps:
                    self._rest(began)
                    began = time.monotonic()
            if bookmark is None:
                break
            self._rest(began)
        return count

    def _delete(self, rows: purge_rows.Expiry, before: float, steps: deque[Sequence[Any]]) -> int:
        """As many steps as one transaction has time for, since a row can be large."""
        with self._ledger.transaction() as tx:
            deadline = time.monotonic() + HOLD_SECONDS
            count = rows.delete(tx, before, steps.popleft())
            while steps and time.monotonic() < deadline:
                count += rows.delete(tx, before, steps.popleft())
        return count

    def _rest(self, began: float) -> None:
        self._stopping.wait(_REST_PER_SECOND_OF_WORK * (time.monotonic() - began))
