"""SQLite, for services on one machine."""

import errno
import fcntl
import os
import sqlite3
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from hostler.ledger.engine import urls
from hostler.ledger.engine.base import Cause, Database
from hostler.model.errors import ConfigError, InDoubt, Unavailable
from hostler.runtime import timeslice
from hostler.runtime.green import blocking

# A long snapshot lets SQLite's write-ahead log grow. It is cut back to this afterwards.
MAX_IDLE_WAL_BYTES = 8 * 1024 * 1024
_BUSY_SECONDS = 5
_STEPS_PER_PAUSE = 200  # some twenty rows, each of which may be very large
_LEAST_FREE_BYTES = 1024 * 1024
_CAUSES = {
    sqlite3.SQLITE_BUSY: Cause.BUSY,
    sqlite3.SQLITE_LOCKED: Cause.BUSY,
    sqlite3.SQLITE_PROTOCOL: Cause.BUSY,
    sqlite3.SQLITE_READONLY: Cause.READ_ONLY,
    sqlite3.SQLITE_FULL: Cause.DISK_FULL,
    sqlite3.SQLITE_IOERR: Cause.DISK_FAILS,
    sqlite3.SQLITE_CORRUPT: Cause.REFUSED,
    sqlite3.SQLITE_NOTADB: Cause.REFUSED,
}
_SYSTEM_CAUSES = {
    errno.ENOSPC: Cause.DISK_FULL,
    errno.EDQUOT: Cause.DISK_FULL,
    errno.EROFS: Cause.READ_ONLY,
}


class SQLite(Database):
    """Statements run in the calling thread; only waits for the disk or the lock leave it."""

    on_connect = (
        "PRAGMA journal_mode = WAL",
        "PRAGMA synchronous = FULL",
        "PRAGMA cache_size = -8192",  # KiB for each connection, and long reads run side by side
        f"PRAGMA journal_size_limit = {MAX_IDLE_WAL_BYTES}",
    )

    def __init__(self, url: sa.URL) -> None:
        if not url.database or url.database == ":memory:":
            raise ConfigError("[database] connection must name a file: sqlite:////path/ledger.db")
        urls.refuse_unknown(url, ["timeout"])
        self._busy_seconds = urls.number(url, "timeout", 1) or _BUSY_SECONDS
        self.path = Path(url.database)
        super().__init__(
            url, connect_args={"check_same_thread": False, "timeout": self._busy_seconds}
        )
        self._in_process = threading.Lock()
        try:
            # It holds password hashes, and SQLite gives its side files the same mode.
            # Only a new file is opened: closing one in use would drop this process's locks on it.
            with suppress(FileExistsError):
                os.close(os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600))
            if os.statvfs(self.path).f_flag & os.ST_RDONLY:
                raise OSError(errno.EROFS, os.strerror(errno.EROFS), url.database)
            if not (self.path.is_file() and os.access(self.path, os.R_OK | os.W_OK)):
                raise OSError(0, "it is not a file that this user may write", url.database)
            self._lock_file = os.open(f"{self.path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
            # Apart from the writers' flock. It tells of this process if the ledger is moved away.
            fcntl.lockf(self._lock_file, fcntl.LOCK_SH)
        except OSError as error:
            raise urls.wrong(f"cannot open {error.filename}: {error.strerror}") from error

    def watch(self) -> None:
        """There is no server."""

    def check_space(self, thorough: bool = False) -> None:
        # Taking the room, unlike counting it, also meets quotas and read-only mounts.
        try:
            with tempfile.TemporaryFile(dir=self.path.parent) as file:
                blocking(os.posix_fallocate, file.fileno(), 0, _LEAST_FREE_BYTES)
        except OSError as error:
            cause = _SYSTEM_CAUSES.get(error.errno or 0, Cause.DISK_FAILS)
            raise self._unavailable(cause, f"{self.path.parent}: {error.strerror}") from error

    def has_other_clients(self) -> bool | None:
        """Each connection keeps a shared lock on the file for as long as it is open."""
        self.engine.dispose()
        try:
            fcntl.lockf(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return True
        fcntl.lockf(self._lock_file, fcntl.LOCK_SH)
        with closing(sqlite3.connect(self.path, timeout=0)) as connection:
            try:
                connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN IMMEDIATE")
            except sqlite3.Error as error:
                return True if self._diagnose(error) is Cause.BUSY else None
        return False

    def _set_up(self, connection: Any, record: Any) -> None:
        super()._set_up(connection, record)
        # A long statement never waits for anything, and would keep every other thread from running.
        connection.set_progress_handler(timeslice.pause, _STEPS_PER_PAUSE)

    def _open(self, dialect: sa.Dialect, _record: Any, arguments: Any, options: Any) -> Any:
        return self._dial(dialect, arguments, options)

    def _diagnose(self, error: Any) -> Cause | None:
        usual = Cause.REFUSED if isinstance(error, sqlite3.OperationalError) else None
        code = getattr(error, "sqlite_errorcode", 0)
        if code == sqlite3.SQLITE_IOERR_SHMSIZE:  # the first connection could not make its index
            return Cause.DISK_FULL
        return _CAUSES.get(code & 0xFF, usual)

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        # SQLite's own busy handler sleeps and tries again. This lock wakes a waiter at once.
        with self._in_process:
            try:
                fcntl.flock(self._lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                blocking(fcntl.flock, self._lock_file, fcntl.LOCK_EX)
            try:
                with super().writing() as connection:
                    yield connection
            finally:
                fcntl.flock(self._lock_file, fcntl.LOCK_UN)

    def _begin_write(self, connection: sa.Connection) -> None:
        # Another program may hold SQLite's own lock. Waiting here would stop every green thread.
        driver: Any = connection.connection.driver_connection
        try:
            driver.execute("PRAGMA busy_timeout = 0")
            with suppress(sqlite3.OperationalError):
                driver.execute("BEGIN IMMEDIATE")
            driver.execute(f"PRAGMA busy_timeout = {self._busy_seconds * 1000}")
            if not driver.in_transaction:
                blocking(driver.execute, "BEGIN IMMEDIATE")
        except sqlite3.Error as error:
            cause = self._diagnose(error) or Cause.REFUSED
            if cause is Cause.READ_ONLY:
                connection.invalidate()  # it was opened for reading only, and would stay so
            raise self._unavailable(cause, str(error)) from error

    def _commit(self, connection: sa.Connection) -> None:
        driver: Any = connection.connection.driver_connection
        try:
            blocking(self._commit_and_unlock, driver)
        except driver.Error as error:
            cause = self._diagnose(error)
            # After a failed sync, the commit may yet be found in the log by the next recovery.
            kind = Unavailable if cause is Cause.DISK_FULL else InDoubt
            raise kind(
                f"The database {self.label} could not commit: {cause or 'it failed'} ({error})",
                transient=True,
                summary=cause,
            ) from error

    def _commit_and_unlock(self, driver: sqlite3.Connection) -> None:
        driver.commit()
        # In a busy process, the next writer would else wait for this green thread's turn as well.
        fcntl.flock(self._lock_file, fcntl.LOCK_UN)
        self.unlocked_at = time.perf_counter()

    def close(self) -> None:
        super().close()
        with self._in_process:
            if self._lock_file >= 0:
                os.close(self._lock_file)
                self._lock_file = -1
