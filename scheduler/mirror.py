"""Keeps a planner's fleet equal to the ledger's committed rows."""

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from hostler.ledger import feed, hosts, placements
from hostler.ledger.ledger import Ledger
from hostler.ledger.session import Reader, Transaction
from hostler.model.hosts import Host
from scheduler.planner import Planner


class Mirror:
    """Whoever changes the fleet takes it out, and puts it back only when all went well.

    So an error of any kind, at any point, leaves no view rather than a doubtful one.
    """

    def __init__(self, ledger: Ledger, new_planner: Callable[[list[Host]], Planner]) -> None:
        self._ledger, self._new_planner = ledger, new_planner
        self._lock = threading.Lock()
        self._held: tuple[Planner, int] | None = None  # with the revision that it shows
        self._dropped = False

    def drop(self) -> None:
        """Have the next user make a new planner. It waits for no batch."""
        self._dropped = True

    def follow(self) -> None:
        """Load or catch up, holding up no writer."""
        with self._lock:
            self._follow()

    @contextmanager
    def transaction(self) -> Iterator[tuple[Transaction, Planner]]:
        """The caller must store exactly the claims that it plans, and change no host otherwise."""
        with self._lock:
            if self._held is None or self._dropped:
                self._follow()
            with self._ledger.transaction() as tx:
                planner = self._take(tx, tx.revision)
                yield tx, planner
            self._held = planner, tx.revision

    @contextmanager
    def trial(self) -> Iterator[Planner]:
        """The fleet as it is now, holding up no writer. The caller undoes all that it plans."""
        with self._lock:
            self._follow()
            held, self._held = self._held, None
            assert held is not None
            yield held[0]
            self._held = held

    def _follow(self) -> None:
        with self._ledger.snapshot() as db:
            revision = feed.revision(db)
            self._held = self._take(db, revision), revision

    def _take(self, db: Reader, revision: int) -> Planner:
        had_residents = self._held is not None and self._held[0].scorer.reads_residents
        planner, changed = self._caught_up(db, revision)
        if planner.scorer.reads_residents:
            stale = changed if had_residents else planner.fleet.names
            planner.fleet.set_residents(placements.image_properties_by_host(db, stale))
        if planner.scorer.reads_builds:  # the end of a build takes no revision
            planner.fleet.set_builds(placements.builds_by_host(db))
        return planner

    def _caught_up(self, db: Reader, revision: int) -> tuple[Planner, Collection[str]]:
        """With the names of the hosts that were read."""
        held, self._held = self._held, None
        dropped, self._dropped = self._dropped, False
        if held is not None and not dropped:
            planner, seen = held
            change = feed.since(db, seen, revision)
            if change is not None:
                changed = hosts.get_many(db, change.hosts)
                if len(changed) == len(change.hosts):  # else a host has left, and its row must go
                    planner.fleet.update(changed.values())
                    return planner, [host.name for host in changed.values()]
        planner = self._new_planner(hosts.get_all(db))
        return planner, planner.fleet.names
