"""Keeps a planner's fleet, and the register of leases, equal to the ledger's committed rows."""

import math
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hostler.ledger import change_log, hosts
from hostler.ledger.ledger import Ledger
from hostler.ledger.servers import placements
from hostler.ledger.session import Change, Reader, Transaction
from hostler.model.hosts import Host
from scheduler.leases.cache import LeaseCache
from scheduler.pacing import Pacer
from scheduler.placement.planner import Planner

# The rows that catching up may read under the write lock, at each try. With more to read, it lets
# go of the lock first. The limit grows, so that writers cannot keep it from ever catching up.
_MOST_ROWS = (2000, 2000, 8000, math.inf)


class _View(NamedTuple):
    planner: Planner
    cache: LeaseCache
    revision: int


class FleetCache:
    """Whoever changes the fleet takes it out, and puts it back only when all went well.

    So an error of any kind, at any point, leaves no view rather than a doubtful one.
    """

    def __init__(self, ledger: Ledger, new_planner: Callable[[list[Host]], Planner]) -> None:
        self._ledger, self._new_planner = ledger, new_planner
        self.pacer = Pacer()
        self._lock = threading.Lock()
        self._held: _View | None = None
        self._dropped = False

    def drop(self) -> None:
        """Have the next user make a new planner. It waits for no batch."""
        self._dropped = True

    def await_batch(self) -> None:
        """Return once whoever uses the fleet now has finished."""
        with self._lock:
            pass

    @contextmanager
    def unused(self) -> Iterator[None]:
        """Others wait to use the fleet."""
        with self._lock:
            yield

    def follow(self) -> None:
        """Load or catch up, holding up no writer."""
        with self._lock:
            self._follow()

    @contextmanager
    def transaction(self) -> Iterator[tuple[Transaction, Planner]]:
        """The caller must store exactly the claims that it plans, and change no host otherwise."""
        with self._lock:
            with self._transaction(with_calendar=False) as (tx, view):
                yield tx, view.planner
            view.cache.outdated |= tx.changed_hosts
            self._held = view._replace(revision=tx.revision)

    @contextmanager
    def lease_transaction(self) -> Iterator[tuple[Transaction, Planner, LeaseCache]]:
        """What the caller writes is read back from the ledger, like any other change."""
        with self._lock:
            with self._transaction(with_calendar=True) as (tx, view):
                yield tx, view.planner, view.cache
            self._held = view

    @contextmanager
    def trial(self) -> Iterator[Planner]:
        """The fleet as it is now, holding up no writer. The caller undoes all that it plans."""
        with self._lock:
            self._follow()
            held, self._held = self._held, None
            assert held is not None
            yield held.planner
            self._held = held

    @contextmanager
    def lease_trial(self) -> Iterator[tuple[Reader, float, Planner, LeaseCache]]:
        """As `trial`, with the snapshot that it shows and the time."""
        with self._lock:
            with self._ledger.snapshot() as db:
                view, now = self._take_with_calendar(db)
                yield db, now, view.planner, view.cache
            self._held = view

    @contextmanager
    def planning(self) -> Iterator[tuple[Reader, float, Planner, LeaseCache]]:
        """As `lease_trial`, for longer than a database keeps a snapshot. Its reads may be newer."""
        with self._lock:
            with self._ledger.snapshot() as db:
                view, now = self._take_with_calendar(db)
            with self._ledger.read() as db:
                yield db, now, view.planner, view.cache
            self._held = view

    @contextmanager
    def _transaction(self, with_calendar: bool) -> Iterator[tuple[Transaction, _View]]:
        behind = False
        for most_rows in _MOST_ROWS:
            if behind or self._held is None or self._dropped:
                with self._ledger.snapshot() as db:
                    self._held = self._take_with_calendar(db)[0]
            behind = True
            with self._ledger.transaction() as tx, self.pacer.uninterrupted():
                if view := self._take_if_near(tx, most_rows, with_calendar):
                    yield tx, view
                    return

    def _take_if_near(self, tx: Transaction, most_rows: float, with_calendar: bool) -> _View | None:
        held = self._held
        assert held is not None
        change = change_log.since(tx, held.revision, tx.revision)
        rows = math.inf if change is None else held.cache.rows_to_read(change, with_calendar)
        if rows > most_rows:
            return None
        view = self._caught_up(tx, tx.revision, change)
        if view is None and most_rows == math.inf:
            view = self._load(tx, tx.revision)
        if view and with_calendar:
            view.cache.refresh(tx, tx.now)
        return view

    def _follow(self) -> None:
        with self._ledger.snapshot() as db:
            self._held = self._take(db)

    def _take_with_calendar(self, db: Reader) -> tuple[_View, float]:
        view, now = self._take(db), self._ledger.clock()
        view.cache.refresh(db, now)
        return view, now

    def _take(self, db: Reader) -> _View:
        revision, held = change_log.revision(db), self._held
        change = change_log.since(db, held.revision, revision) if held else None
        return self._caught_up(db, revision, change) or self._load(db, revision)

    def _caught_up(self, db: Reader, revision: int, change: Change | None) -> _View | None:
        held, self._held = self._held, None
        dropped, self._dropped = self._dropped, False
        if held is None or dropped or change is None:
            return None
        had_residents = held.planner.scorer.reads_residents
        if not held.cache.catch_up(db, change):
            return None
        _read_for_rules(db, held.planner, change.hosts if had_residents else None)
        return held._replace(revision=revision)

    def _load(self, db: Reader, revision: int) -> _View:
        everyone = hosts.get_all(db)
        planner = self._new_planner(everyone)
        cache = LeaseCache(planner.fleet, everyone, planner.pause)
        cache.load(db, self._ledger.clock())
        _read_for_rules(db, planner, None)
        return _View(planner, cache, revision)


def _read_for_rules(db: Reader, planner: Planner, changed: Collection[str] | None) -> None:
    """With None, for every host."""
    if planner.scorer.reads_residents:
        stale = planner.fleet.names if changed is None else changed
        planner.fleet.set_residents(placements.image_properties_by_host(db, stale))
    if planner.scorer.reads_builds:  # the end of a build takes no revision
        planner.fleet.set_builds(placements.builds_by_host(db))
