"""Keeping room on a SQLite ledger's disk. A database server looks after its own.

SQLite can begin its log anew only at a moment when nobody reads an older state. Reads that always
overlap leave no such moment, so when the log has grown, those who read much wait for one.
"""

import logging
import os
import shutil
import sqlite3
import threading
import time
from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from hostler.ledger.ledger import Ledger
from hostler.runtime.green import blocking

LOG = logging.getLogger(__name__)

_RESERVE = ".reserve"  # a file that keeps room for a delete, should the disk fill
RESERVE_BYTES = 4 * 2**20
_FULL_BYTES = 512 * 2**10  # with less than this free, a commit may not fit
MOST_LOG_BYTES = 32 * 2**20
SPARED_SECONDS = 0.25  # an owner who has read for less waits for nobody
_RETRY_SECONDS = 2.0  # the reader may be another process, such as a backup
_MOST_WAIT_SECONDS = 10.0
_PASSES = 3  # a commit may come during one
_path = cache(Path)  # every delete asks for the same one


class LongReads:
    def __init__(self, ledger: Ledger) -> None:
        self._database = ledger.database
        self._log = _beside(ledger, "-wal")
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


def keep_reserve(ledger: Ledger) -> None:
    """Make the file if it is missing, and there is room to spare."""
    path = _beside(ledger, _RESERVE)
    if path and not path.exists() and _free(path) > 4 * RESERVE_BYTES:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.posix_fallocate(descriptor, 0, RESERVE_BYTES)
        except OSError as error:
            path.unlink(missing_ok=True)
            LOG.debug("Cannot make %s: %s", path, error)
        finally:
            os.close(descriptor)


def release_reserve_if_full(ledger: Ledger) -> None:
    if (path := _beside(ledger, _RESERVE)) and _free(path) < _FULL_BYTES:
        with suppress(FileNotFoundError):
            path.unlink()
            LOG.warning("The ledger's disk is full, so %s was removed to make room", path)


def is_full_with(ledger: Ledger, folder: Path) -> bool:
    """Whether the ledger's disk is full, and removing a file from this folder would help."""
    path = _beside(ledger, _RESERVE)
    if path is None or _free(path) >= _FULL_BYTES or not folder.exists():
        return False
    return folder.stat().st_dev == path.parent.stat().st_dev


def _beside(ledger: Ledger, suffix: str) -> Path | None:
    engine = ledger.database.engine
    return _path(f"{engine.url.database}{suffix}") if engine.name == "sqlite" else None


def _free(path: Path) -> int:
    return shutil.disk_usage(path.parent).free
