"""Keeping long reads from making SQLite's write-ahead log grow without end.

SQLite can begin its log anew only at a moment when nobody reads an older state. Reads that always
overlap leave no such moment, so when the log has grown, those who read much wait for one.
"""

import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hostler.ledger.ledger import Ledger
from hostler.runtime.green import blocking

MOST_LOG_BYTES = 32 * 2**20
SPARED_SECONDS = 0.25  # an owner who has read for less waits for nobody
_RETRY_SECONDS = 2.0  # the reader may be another process, such as a backup
_MOST_WAIT_SECONDS = 10.0
_PASSES = 3  # a commit may come during one


class LongReads:
    def __init__(self, ledger: Ledger) -> None:
        self._database = ledger.database
        engine = ledger.database.engine
        self._log = Path(f"{engine.url.database}-wal") if engine.name == "sqlite" else None
        self._entrance, self._ended = threading.Lock(), threading.Condition()
        self._running = 0
        self._next_try = 0.0
        self._seconds: defaultdict[Hashable, float] = defaultdict(float)  # since the log grew

    @contextmanager
    def one(self, owner: Hashable) -> Iterator[None]:
        if not self._log_is_long():
            self._seconds.clear()
        elif self._seconds[owner] >= SPARED_SECONDS:
            self._let_the_log_restart()
        began = time.monotonic()
        with self._ended:
            self._running += 1
        try:
            yield
        finally:
            with self._ended:
                self._running -= 1
                self._seconds[owner] += time.monotonic() - began
                self._ended.notify()

    def _let_the_log_restart(self) -> None:
        with self._entrance:
            if time.monotonic() >= self._next_try:
                with self._ended:
                    self._ended.wait_for(lambda: not self._running, _MOST_WAIT_SECONDS)
                self._checkpoint()
                self._seconds.clear()
                self._next_try = time.monotonic() + _RETRY_SECONDS

    def _log_is_long(self) -> bool:
        try:
            return self._log is not None and self._log.stat().st_size > MOST_LOG_BYTES
        except FileNotFoundError:
            return False

    def _checkpoint(self) -> None:
        # On a full disk it fails, and reads must go on.
        with self._database.connect() as connection, suppress(sqlite3.Error):
            driver: Any = connection.connection.driver_connection
            for _ in range(_PASSES):
                blocking(lambda: driver.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall())
