"""Purging by count what `purging` purges by age, so that no loop of requests fills the ledger.

Whatever adds to a history leaves an event, but for the delete of an image. So a round looks only at
images, at the servers that have had an event since the last round, and at their projects.
"""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from oslo_config.cfg import ConfigOpts

from hostler.ledger.ledger import Ledger
from hostler.ledger.purge import MOST_PER_BATCH, excess
from hostler.ledger.session import Transaction

LOG = logging.getLogger(__name__)

EVENTS_OF_A_DELETED_SERVER = 100
MOVES_OF_A_SERVER = 100
DELETED_IMAGES_OF_A_PROJECT = 10_000
_REST_PER_SECOND_OF_WORK = 4


class Trimmer:
    """Any number may run at once. With nothing to purge, it takes no lock."""

    def __init__(self, conf: ConfigOpts, ledger: Ledger) -> None:
        self._ledger = ledger
        self._per_project: int = conf.retention.max_deleted_servers
        self._per_server: int = conf.retention.max_events
        # Projects that make history faster than it can be purged. Their creates must wait.
        self.overrun: set[str] = set()
        self._seen_event: int | None = None
        self._stopping = threading.Event()

    def trim(self) -> dict[str, int]:
        """One round. Returns how many of each kind went, if any did."""
        with self._ledger.read() as db:
            last = excess.newest_event(db)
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

    def interrupt(self) -> None:
        """A long round must not hold up the service's stop."""
        self._stopping.set()

    def _changed(self, after: int, last: int) -> list[excess.History]:
        found: dict[str, excess.History] = {}
        while after < last and not self._stopping.is_set():
            with self._paced(), self._ledger.read() as db:
                ids, after = excess.servers_with_events(db, after, last)
                found |= {h.server_id: h for h in excess.histories(db, ids - found.keys())}
        return list(found.values())

    def _surplus(self, project_ids: set[str]) -> list[tuple[excess.OfProject, str, int]]:
        found = []
        for project_id in sorted(project_ids):
            for kind in excess.OF_PROJECTS:
                with self._paced(), self._ledger.read() as db:
                    count = kind.total(db, project_id) - self._per_project
                if count > 0:
                    found.append((kind, project_id, count))
                if count > self._per_project:
                    self.overrun.add(project_id)
        with self._paced(), self._ledger.read() as db:
            images = excess.deleted_images(db)
        kept = min(self._per_project, DELETED_IMAGES_OF_A_PROJECT)
        return found + [(excess.DELETED_IMAGES, p, n - kept) for p, n in images.items() if n > kept]

    def _trim_project(self, kind: excess.OfProject, project_id: str, count: int) -> int:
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

    def _trim_server(self, history: excess.History, purged: Counter[str]) -> None:
        kept = self._per_server
        if history.deleted:
            kept = min(kept, EVENTS_OF_A_DELETED_SERVER)
        if history.events <= min(kept, MOVES_OF_A_SERVER) or self._stopping.is_set():
            return
        with self._paced(), self._ledger.read() as db:
            events = excess.events_beyond(db, history, kept) if history.events > kept else []
            moves = excess.moves_beyond(db, history.server_id, MOVES_OF_A_SERVER)
        purged["events"] += self._delete(excess.delete_events, events)
        purged["moves"] += self._delete(excess.delete_moves, moves)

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

    @contextmanager
    def _paced(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._stopping.wait(_REST_PER_SECOND_OF_WORK * (time.monotonic() - began))
