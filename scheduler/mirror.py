"""Keeps a planner's fleet, and the register of leases, equal to the ledger's committed rows."""

import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hostler.ledger import feed, hosts, placements
from hostler.ledger.ledger import Ledger
from hostler.ledger.session import Reader, Transaction
from hostler.model.hosts import Host
from scheduler.leases.register import Register
from scheduler.planner import Planner

_FEW = 500


class _View(NamedTuple):
    planner: Planner
    register: Register
    revision: int


class Mirror:
    """Whoever changes the fleet takes it out, and puts it back only when all went well.

    So an error of any kind, at any point, leaves no view rather than a doubtful one.
    """

    def __init__(self, ledger: Ledger, new_planner: Callable[[list[Host]], Planner]) -> None:
        self._ledger, self._new_planner = ledger, new_planner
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
                view = self._take(tx, tx.revision)
                yield tx, view.planner
            view.register.outdated |= tx.changed_hosts
            self._held = view._replace(revision=tx.revision)

    @contextmanager
    def lease_transaction(self) -> Iterator[tuple[Transaction, Planner, Register]]:
        """What the caller writes is read back from the ledger, like any other change."""
        with self._lock:
            if self._held is None or self._dropped or len(self._held.register.outdated) > _FEW:
                with self._lease_trial():
                    pass  # so that little is left to read while writers wait
            with self._ledger.transaction() as tx:
                view = self._take(tx, tx.revision)
                view.register.refresh(tx, tx.now)
                yield tx, view.planner, view.register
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
    def lease_trial(self) -> Iterator[tuple[Reader, float, Planner, Register]]:
        """As `trial`, with the snapshot that it shows and the time."""
        with self._lock, self._lease_trial() as parts:
            yield parts

    @contextmanager
    def _lease_trial(self) -> Iterator[tuple[Reader, float, Planner, Register]]:
        with self._ledger.snapshot() as db:
            view, now = self._take(db, feed.revision(db)), self._ledger.clock()
            view.register.refresh(db, now)
            yield db, now, view.planner, view.register
        self._held = view

    def _follow(self) -> None:
        with self._ledger.snapshot() as db:
            self._held = self._take(db, feed.revision(db))

    def _take(self, db: Reader, revision: int) -> _View:
        had_residents = self._held is not None and self._held.planner.scorer.reads_residents
        view, changed = self._caught_up(db, revision)
        planner = view.planner
        if planner.scorer.reads_residents:
            stale = changed if had_residents else planner.fleet.names
            planner.fleet.set_residents(placements.image_properties_by_host(db, stale))
        if planner.scorer.reads_builds:  # the end of a build takes no revision
            planner.fleet.set_builds(placements.builds_by_host(db))
        return view

    def _caught_up(self, db: Reader, revision: int) -> tuple[_View, Collection[str]]:
        """With the names of the hosts that were read."""
        held, self._held = self._held, None
        dropped, self._dropped = self._dropped, False
        if held is not None and not dropped:
            change = feed.since(db, held.revision, revision)
            if change is not None and held.register.catch_up(db, change):
                return held._replace(revision=revision), change.hosts
        everyone = hosts.get_all(db)
        planner = self._new_planner(everyone)
        register = Register(planner.fleet, everyone)
        register.load(db, self._ledger.clock())
        return _View(planner, register, revision), planner.fleet.names
