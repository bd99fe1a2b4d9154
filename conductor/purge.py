"""Keeping the ledger from growing: what is purged, and when."""

import logging
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from oslo_config.cfg import ConfigOpts

from hostler.conf.options.conductor import SECONDS_PER_DAY as DAY
from hostler.ledger import purge as purge_rows
from hostler.ledger.ledger import HOLD_SECONDS, Ledger
from hostler.ledger.purge import MOST_PER_BATCH
from hostler.ledger.session import Transaction
from hostler.model import idempotency_keys

LOG = logging.getLogger(__name__)

_CLOCK_SLACK_SECONDS = 3600  # a conductor whose clock is behind must still find a revocation
# What is kept for a month need not be searched for every minute.
_SEARCHES_PER_LIFETIME = 100
_REST_PER_SECOND_OF_WORK = 4
_KEYS_PER_STEP = 25
EVENTS_OF_A_DELETED_SERVER = 100
MOVES_OF_A_SERVER = 100
DELETED_IMAGES_OF_A_PROJECT = 10_000


class PurgeRule(NamedTuple):
    name: str
    rows: purge_rows.Purgeable
    kept_seconds: float = 0.0


def schedule(conf: ConfigOpts) -> list[PurgeRule]:
    """A table that grows needs a line here, and one in docs/admin/database.md."""
    kept = conf.retention
    return [
        PurgeRule("deleted servers", purge_rows.DELETED_SERVERS, kept.deleted_server_days * DAY),
        PurgeRule("deleted images", purge_rows.DELETED_IMAGES, kept.deleted_server_days * DAY),
        PurgeRule("closed leases", purge_rows.CLOSED_LEASES, kept.deleted_server_days * DAY),
        PurgeRule("closed plans", purge_rows.CLOSED_PLANS, kept.deleted_server_days * DAY),
        PurgeRule("events", purge_rows.OLD_EVENTS, kept.event_days * DAY),
        PurgeRule("moves", purge_rows.OLD_MOVES, kept.event_days * DAY),
        PurgeRule("usage records", purge_rows.OLD_USAGE, kept.usage_days * DAY),
        PurgeRule("changes", purge_rows.changes_beyond(kept.changes)),
        PurgeRule("dead services", purge_rows.DEAD_PROCESSES, kept.dead_service_days * DAY),
        PurgeRule("idempotency keys", purge_rows.IDEMPOTENCY_KEYS, idempotency_keys.KEPT_SECONDS),
        PurgeRule("revoked tokens", purge_rows.REVOKED_TOKENS, _CLOCK_SLACK_SECONDS),
        PurgeRule("login attempts", purge_rows.LOGIN_ATTEMPTS),
        PurgeRule("expired application credentials", purge_rows.EXPIRED_CREDENTIALS, 30 * DAY),
        PurgeRule("deleted aggregates", purge_rows.DELETED_AGGREGATES),
    ]


class _Paced:
    """Any number may run at once. With nothing to purge, it takes no lock."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._stopping = ledger, threading.Event()

    def interrupt(self) -> None:
        """A long round must not hold up the service's stop."""
        self._stopping.set()

    @contextmanager
    def _paced(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._stopping.wait(_REST_PER_SECOND_OF_WORK * (time.monotonic() - began))


class Purger(_Paced):
    """Purges by age."""

    def __init__(self, conf: ConfigOpts, ledger: Ledger) -> None:
        super().__init__(ledger)
        self._rules = schedule(conf)
        self._searched_at: dict[str, float] = {}

    def purge(self) -> dict[str, int]:
        """One round. Returns how many of each kind went, if any did."""
        purged = {}
        for rule in self._rules:
            now, last = self._ledger.clock(), self._searched_at.get(rule.name)
            if last is not None and 0 <= now - last < rule.kept_seconds / _SEARCHES_PER_LIFETIME:
                continue
            if count := self._purge(rule.rows, now - rule.kept_seconds):
                purged[rule.name] = count
            self._searched_at[rule.name] = now
        if purged:
            LOG.info("Purged %s", ", ".join(f"{name}: {n}" for name, n in purged.items()))
        return purged

    def _purge(self, rows: purge_rows.Purgeable, before: float) -> int:
        count, bookmark = 0, None
        while not self._stopping.is_set():
            with self._paced(), self._ledger.read() as db:
                keys, bookmark = rows.find(db, before, bookmark)
            steps = deque(keys[n : n + _KEYS_PER_STEP] for n in range(0, len(keys), _KEYS_PER_STEP))
            while steps and not self._stopping.is_set():
                with self._paced():
                    count += self._delete(rows, before, steps)
            if bookmark is None:
                break
        return count

    def _delete(
        self, rows: purge_rows.Purgeable, before: float, steps: deque[Sequence[Any]]
    ) -> int:
        """As many steps as one transaction has time for, since a row can be large."""
        with self._ledger.transaction() as tx:
            deadline = time.monotonic() + HOLD_SECONDS
            count = rows.delete(tx, before, steps.popleft())
            while steps and time.monotonic() < deadline:
                count += rows.delete(tx, before, steps.popleft())
        return count


class Trimmer(_Paced):
    """Purges by count, so that no loop of requests fills the ledger.

    Whatever adds to a history leaves an event, but for the delete of an image. So a round looks
    only at images, at the servers that have had an event since the last round, and their projects.
    """

    def __init__(self, conf: ConfigOpts, ledger: Ledger) -> None:
        super().__init__(ledger)
        self._per_project: int = conf.retention.max_deleted_servers
        self._per_server: int = conf.retention.max_events
        # Projects that make history faster than it can be purged. Their creates must wait.
        self.overrun: set[str] = set()
        self._seen_event: int | None = None

    def trim(self) -> dict[str, int]:
        """One round. Returns how many of each kind went, if any did."""
        with self._ledger.read() as db:
            last = purge_rows.newest_event(db)
        histories = self._changed(last if self._seen_event is None else self._seen_event, last)
        purged: Counter[str] = Counter()
        try:
            surplus = self._surplus({history.project_id for history in histories})
            for history in histories:
                self._trim_server(history, purged)
            for kind, project_id, count in surplus:
                purged[kind.name] += self._trim_project(kind, project_id, count)
        finally:
            self.overrun.clear()
        self._seen_event = last
        if purged := +purged:
            counts = ", ".join(f"{name}: {count}" for name, count in purged.items())
            LOG.info("Purged, beyond the limits of servers and projects, %s", counts)
        return dict(purged)

    def _changed(self, after: int, last: int) -> list[purge_rows.History]:
        found: dict[str, purge_rows.History] = {}
        while after < last and not self._stopping.is_set():
            with self._paced(), self._ledger.read() as db:
                ids, after = purge_rows.servers_with_events(db, after, last)
                found |= {h.server_id: h for h in purge_rows.histories(db, ids - found.keys())}
        return list(found.values())

    def _surplus(self, project_ids: set[str]) -> list[tuple[purge_rows.OfProject, str, int]]:
        found = []
        for project_id in sorted(project_ids):
            for kind in purge_rows.OF_PROJECTS:
                with self._paced(), self._ledger.read() as db:
                    count = kind.total(db, project_id) - self._per_project
                if count > 0:
                    found.append((kind, project_id, count))
                if count > self._per_project:
                    self.overrun.add(project_id)
        with self._paced(), self._ledger.read() as db:
            images = purge_rows.deleted_images(db)
        kept = min(self._per_project, DELETED_IMAGES_OF_A_PROJECT)
        return found + [
            (purge_rows.IMAGES_OF_PROJECT, p, n - kept) for p, n in images.items() if n > kept
        ]

    def _trim_project(self, kind: purge_rows.OfProject, project_id: str, count: int) -> int:
        with self._paced(), self._ledger.read() as db:
            keys = kind.oldest(db, project_id, count)
        gone, before = 0, self._ledger.clock() + 1
        for first in range(0, len(keys), MOST_PER_BATCH):
            batch = keys[first : first + MOST_PER_BATCH]
            while batch and not self._stopping.is_set():  # a long history takes several steps
                with self._paced(), self._ledger.transaction() as tx:
                    gone += kind.rows.delete(tx, before, batch)
                    batch = kind.rows.due_among(tx, before, batch)
        return gone

    def _trim_server(self, history: purge_rows.History, purged: Counter[str]) -> None:
        kept = self._per_server
        if history.deleted:
            kept = min(kept, EVENTS_OF_A_DELETED_SERVER)
        if history.events <= min(kept, MOVES_OF_A_SERVER) or self._stopping.is_set():
            return
        with self._paced(), self._ledger.read() as db:
            events = purge_rows.events_beyond(db, history, kept) if history.events > kept else []
            moves = purge_rows.moves_beyond(db, history.server_id, MOVES_OF_A_SERVER)
        purged["events"] += self._delete(purge_rows.delete_events, events)
        purged["moves"] += self._delete(purge_rows.delete_moves, moves)

    def _delete(
        self, delete: Callable[[Transaction, Sequence[Any]], int], keys: Sequence[Any]
    ) -> int:
        count = 0
        for first in range(0, len(keys), MOST_PER_BATCH):
            if self._stopping.is_set():
                break
            with self._paced(), self._ledger.transaction() as tx:
                count += delete(tx, keys[first : first + MOST_PER_BATCH])
        return count
