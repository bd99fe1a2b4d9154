"""Keeps a planner's fleet, and its leases, equal to the ledger's committed rows."""

import math
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hostler.ledger import change_log, hosts
from hostler.ledger.ledger import Ledger
from hostler.ledger.servers import placements
from hostler.ledger.session import Change, Reader, Transaction
from scheduler.leases.cache import LeaseCache
from scheduler.pacing import Pacer, Pause
from scheduler.placement.planner import Planner
from scheduler.placement.request_specs import AffinityInfo

# The rows that catching up may read under the write lock, at each try. With more to read, it lets
# go of the lock first. The limit grows, so that writers cannot keep it from ever catching up.
_MOST_ROWS = (2000, 2000, 8000, math.inf)


class FleetView:
    """The fleet and its leases at one time, with a reader of the ledger for all else."""

    def __init__(self, db: Reader, now: float, planner: Planner, cache: LeaseCache) -> None:
        self.db, self.now, self.planner, self.cache = db, now, planner, cache
        self.fleet, self.calendar = planner.fleet, cache.calendar
        self.forget_groups()

    def forget_groups(self) -> None:
        """So that it reads again what the caller has written since."""
        self.affinity = AffinityInfo(self.db, self.planner.settings.built_only)


class _Held(NamedTuple):
    planner: Planner
    cache: LeaseCache
    revision: int


class FleetCache:
    """Whoever changes the fleet takes it out, and puts it back only when all went well.

    So an error of any kind, at any point, leaves no fleet rather than a doubtful one.
    """

    def __init__(self, ledger: Ledger, new_planner: Callable[[Pause], Planner]) -> None:
        self._ledger, self._new_planner = ledger, new_planner
        self.pacer = Pacer()
        self.lock = threading.Lock()  # held by whoever uses the fleet
        self._held: _Held | None = None
        self._dropped = False

    def drop(self) -> None:
        """Have the next user make a new planner. It waits for no batch."""
        self._dropped = True

    def await_batch(self) -> None:
        """Return once whoever uses the fleet now has finished."""
        with self.lock:
            pass

    def follow(self) -> None:
        """Load or catch up, holding up no writer."""
        with self.trial():
            pass

    @contextmanager
    def transaction(self, with_calendar: bool = False) -> Iterator[tuple[Transaction, FleetView]]:
        """Without the calendar, the caller must store just the claims that it plans, and change no
        host otherwise. With it, what the caller writes is read back like any other change.
        """
        with self.lock:
            for attempt, most_rows in enumerate(_MOST_ROWS):
                if attempt or self._held is None or self._dropped:
                    self._held = self._take(with_calendar=True)
                with self._ledger.transaction() as tx, self.pacer.uninterrupted():
                    if held := self._take_if_near(tx, most_rows, with_calendar):
                        yield tx, FleetView(tx, tx.now, held.planner, held.cache)
                        break
            assert held is not None
            if not with_calendar:
                held.cache.outdated |= tx.changed_hosts
                held = held._replace(revision=tx.revision)
            self._held = held

    @contextmanager
    def trial(self) -> Iterator[Planner]:
        """The fleet as it is now, holding up no writer. The caller undoes all that it plans."""
        with self.lock:
            held = self._take(with_calendar=False)
            yield held.planner
            self._held = held

    @contextmanager
    def planning(self) -> Iterator[FleetView]:
        """As `trial`, with the calendar. No snapshot lasts so long, so its reads may be newer."""
        with self.lock:
            held = self._take(with_calendar=True)
            with self._ledger.read() as db:
                yield FleetView(db, self._ledger.clock(), held.planner, held.cache)
            self._held = held

    def _take(self, with_calendar: bool) -> _Held:
        with self._ledger.snapshot() as db:
            revision = change_log.revision(db)
            change = change_log.since(db, self._held.revision, revision) if self._held else None
            held = self._caught_up(db, revision, change) or self._load(db, revision)
            if with_calendar:
                held.cache.refresh(db, self._ledger.clock())
        return held

    def _take_if_near(self, tx: Transaction, most_rows: float, with_calendar: bool) -> _Held | None:
        assert self._held is not None
        change = change_log.since(tx, self._held.revision, tx.revision)
        rows = math.inf if change is None else self._held.cache.rows_to_read(change, with_calendar)
        if rows > most_rows:
            return None
        held = self._caught_up(tx, tx.revision, change)
        if held is None and most_rows == math.inf:
            held = self._load(tx, tx.revision)
        if held and with_calendar:
            held.cache.refresh(tx, tx.now)
        return held

    def _caught_up(self, db: Reader, revision: int, change: Change | None) -> _Held | None:
        held, self._held = self._held, None
        dropped, self._dropped = self._dropped, False
        if held is None or dropped or change is None:
            return None
        had_residents = held.planner.scorer.reads_residents
        if not held.cache.catch_up(db, change):
            return None
        unread = change.hosts if had_residents else held.planner.fleet.names
        read_for_rules(db, held.planner, [unread])
        return held._replace(revision=revision)

    def _load(self, db: Reader, revision: int) -> _Held:
        planner, everyone = self._new_planner(self.pacer), hosts.get_all(db)
        planner.fleet.update(everyone)
        cache = LeaseCache(db, self._ledger.clock(), planner, everyone)
        read_for_rules(db, planner, [planner.fleet.names])
        return _Held(planner, cache, revision)


def read_for_rules(db: Reader, planner: Planner, pages_of_hosts: Iterable[Collection[str]]) -> None:
    """The figures that are read only while a rule asks for them."""
    for names in pages_of_hosts if planner.scorer.reads_residents else ():
        planner.fleet.set_residents(placements.image_properties_by_host(db, names))
    if planner.scorer.reads_builds:  # the end of a build takes no revision
        planner.fleet.set_builds(placements.builds_by_host(db))
