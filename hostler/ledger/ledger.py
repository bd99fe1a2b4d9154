"""The way in to the ledger: reads, snapshots, and writes that commit in groups.

Every writing transaction first takes the write lock, on the one row of `counter`. Writers therefore
take turns on every database, as they must on SQLite: none deadlocks, and what one reads stays true
until it commits.
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa
from prometheus_client import Gauge, Histogram

from hostler.ledger import change_log
from hostler.ledger.backup import rewinds
from hostler.ledger.engine import mariadb, open_database, prepared
from hostler.ledger.migrations import version
from hostler.ledger.schema import counter
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import HostlerError, InDoubt, Unavailable
from hostler.model.recovery import Recovery
from hostler.runtime import timeslice
from hostler.runtime.batcher import Batcher

LOG = logging.getLogger(__name__)

LONG_HOLD_SECONDS = 1.0

_HOLDS = Histogram(
    "hostler_ledger_lock_seconds",
    "Time for which the ledger's write lock was held.",
    buckets=(0.001, 0.005, 0.025, 0.1, 0.25, 1, 5),
)
_LONGEST = Gauge(
    "hostler_ledger_lock_longest_seconds", "The longest hold since this process started."
)
_longest = 0.0


T = TypeVar("T")
R = TypeVar("R")

# Takes many items and answers for each. It refuses an item by giving an error as its answer,
# and must then have written nothing for it.
BatchWrite = Callable[[Transaction, list[T]], Sequence[R | HostlerError]]

_MOST_JOBS = 500
# Under load, callers that a commit has just answered get this long to join the next one.
_MOST_REST_SECONDS = 0.002
# Work of many items looks at the time after each step, and commits once it has had this long.
HOLD_SECONDS = 0.05
_JOBS_PER_STEP = 100
# A write waits this long for a writer that stands still, and several times as long for a busy one.
_TURN_WAIT_SECONDS = 5.0
_MOST_WAITS = 4
_OUTCOME_WAIT_SECONDS = 30.0
_LOCK = sa.select(
    *counter.c["revision", "oldest_release", "began_at", "recovery", "signing_key"]
).with_for_update()


class _Job(NamedTuple):
    write: BatchWrite[Any, Any]
    item: Any
    future: Future[Any]  # an error is its result too, so that a TimeoutError means a wait

    def begin(self) -> bool:
        """False if it was cancelled. Otherwise it no longer can be. Safe to repeat."""
        future = self.future
        return future.running() or (not future.done() and future.set_running_or_notify_cancel())


class Ledger:
    def __init__(self, connection: str, clock: Callable[[], float] = time.time) -> None:
        self.database = open_database(connection)
        self.database.watch()
        self.clock = clock
        # Called after each commit of this process that changed hosts or leases. None may block.
        self.watchers: list[Callable[[Transaction], None]] = []
        self.recovery: Recovery | None = None  # as of this process's last commit
        self.signing_key = ""  # likewise
        self._rewinds = rewinds.RewindDetector()
        self._turns = 0  # that this process has had with the write lock
        self._writer = Batcher("ledger-writer", self._commit_group, _MOST_JOBS, _MOST_REST_SECONDS)

    @contextmanager
    def read(self) -> Iterator[Reader]:
        """Each statement sees all that was committed before it."""
        with self.database.connect() as connection:
            yield Reader(connection)

    @contextmanager
    def snapshot(self) -> Iterator[Reader]:
        """All statements see the same moment. It holds up no writer."""
        with self.database.snapshot() as connection:
            yield Reader(connection)

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Write alone. An exception undoes everything. Make no RPC in here."""
        locked_at = None
        try:
            with timeslice.uninterrupted(), self.database.writing() as connection:
                ((revision, schema, began_at, recovery, key),) = prepared.fetch(connection, _LOCK)
                locked_at = time.perf_counter()
                if reason := version.too_new(schema):
                    raise Unavailable(f"The ledger {reason}")
                self._turns += 1
                tx = Transaction(connection, revision, self.clock())
                tx.began_at, tx.recovery, tx.signing_key = began_at, recovery, key
                mariadb.require_writing_node(tx)
                self._rewinds.check(tx)
                yield tx
                before = tx.revision
                change_log.append(tx)
        finally:
            if locked_at is not None:
                now, early = time.perf_counter(), self.database.unlocked_at
                observe_lock_hold((early if locked_at < early < now else now) - locked_at)
        self._rewinds.committed(tx, tx.revision != before)
        self.recovery, self.signing_key = tx.recovery, tx.signing_key
        if tx.rewound_because:
            LOG.error(
                "The ledger has gone back in time: %s. Hosts are on hold until it is repaired.",
                tx.rewound_because,
            )
        if tx.revision != revision:
            for watcher in self.watchers:
                watcher(tx)

    def write(self, write: Callable[[Transaction], R]) -> R:
        """Run one function in a transaction of its own."""
        with self.transaction() as tx:
            return write(tx)

    def write_batched(self, write: BatchWrite[T, R], item: T) -> R:
        """Have `write` take this item, with whatever else is waiting, in one commit."""
        future: Future[R | Exception] = Future()
        self._writer.put(_Job(write, item, future))
        answer = self._await(future)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _await(self, future: Future[T]) -> T:
        for _ in range(_MOST_WAITS):
            turns = self._turns
            with suppress(TimeoutError):
                return future.result(_TURN_WAIT_SECONDS)
            if turns == self._turns:
                break
        if future.cancel():
            raise Unavailable("The ledger is not taking writes; nothing was changed.")
        try:
            return future.result(_OUTCOME_WAIT_SECONDS)
        except TimeoutError:
            raise InDoubt("The ledger has begun a write, and has not finished it.") from None

    def close(self) -> None:
        self._writer.stop()
        self.database.close()

    def _commit_group(self, jobs: list[_Job]) -> None:
        while jobs:
            jobs = jobs[self._commit_some(jobs) :]

    def _commit_some(self, jobs: list[_Job]) -> int:
        """Returns how many it has dealt with. Large items fill a transaction sooner."""
        taken = 0
        answers: list[tuple[_Job, Any]] = []
        try:
            with self.transaction() as tx:
                deadline = time.perf_counter() + HOLD_SECONDS
                while not taken or (taken < len(jobs) and time.perf_counter() < deadline):
                    step = jobs[taken : taken + _JOBS_PER_STEP]
                    taken += len(step)
                    answers += _run(tx, [job for job in step if job.begin()])
        except Exception as error:
            taken = taken or len(jobs)
            if taken > 1 and not isinstance(error, Unavailable):
                for job in jobs[:taken]:  # one bad item must not fail its neighbours
                    self._commit_some([job])
                return taken
            answers = [(job, error) for job in jobs[:taken] if job.begin()]
        for job, answer in answers:
            job.future.set_result(answer)
        return taken


def _run(tx: Transaction, jobs: list[_Job]) -> list[tuple[_Job, Any]]:
    by_write: dict[BatchWrite[Any, Any], list[_Job]] = {}
    for job in jobs:
        by_write.setdefault(job.write, []).append(job)
    answers: list[tuple[_Job, Any]] = []
    for write, alike in by_write.items():
        answers += zip(alike, write(tx, [job.item for job in alike]), strict=True)
    return answers


def observe_lock_hold(seconds: float) -> None:
    global _longest
    _HOLDS.observe(seconds)
    if seconds > _longest:
        _longest = seconds
        _LONGEST.set(seconds)
    if seconds > LONG_HOLD_SECONDS:
        LOG.warning("The ledger's write lock was held for %.1f s", seconds)
