"""Connections, and what differs between SQLite, PostgreSQL and MariaDB."""

import fcntl
import os
import socket
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from inspect import signature
from pathlib import Path
from typing import Any
from weakref import WeakSet

import sqlalchemy as sa

from hostler.conf.ini import suggestion
from hostler.ledger import database_tls
from hostler.ledger.lookout import Lookout, shut
from hostler.model.errors import ConfigError, InDoubt, Unavailable
from hostler.runtime import timeslice
from hostler.runtime.green import blocking

# A process that stalls while it holds the counter is cut off after this long.
IDLE_TRANSACTION_SECONDS = 10
# A long snapshot lets SQLite's write-ahead log grow. It is cut back to this afterwards.
MAX_IDLE_WAL_BYTES = 8 * 1024 * 1024
_LOCK_WAIT_SECONDS = 30
_CONNECT_SECONDS = 5  # more than the lookout waits, so that it can tell silence from a refusal
_SQLITE_BUSY_SECONDS = 5
_SQLITE_STEPS_PER_PAUSE = 1000
# After a failover, the old server's connections may be left open with nobody at the far end.
_KEEP_ALIVE = {"keepalives_idle": 5, "keepalives_interval": 2, "keepalives_count": 5}
_UNACKNOWLEDGED_MS = 15_000
_READ_ONLY = "25006"  # the SQLSTATE of a write on a standby
_POOL = {"pool_size": 8, "max_overflow": 24, "pool_timeout": 2, "pool_use_lifo": True}

_Step = Callable[[sa.Connection], None]


class Database:
    """A database server. Connections are in autocommit; transactions are begun by statement."""

    begin_write = "BEGIN"
    begin_snapshot: tuple[str, ...] = ("BEGIN",)
    on_connect: tuple[str, ...] = ()

    def __init__(self, url: sa.URL, **options: Any) -> None:
        self.label = url.render_as_string(hide_password=True).partition("?")[0]
        self.engine = sa.create_engine(
            url,
            isolation_level="AUTOCOMMIT",
            pool_reset_on_return=None,
            skip_autocommit_rollback=True,
            hide_parameters=True,
            **(_POOL | options),
        )
        self._opened: WeakSet[Any] = WeakSet()
        self._lookout: Lookout | None = None
        sa.event.listen(self.engine, "do_connect", self._open)
        sa.event.listen(self.engine, "connect", self._set_up)

    def watch(self) -> None:
        """From now on, a server that freezes fails its users within seconds."""
        self._lookout = Lookout(self.label, self._probe, self._hang_up)

    def _open(self, dialect: sa.Dialect, _record: Any, arguments: Any, options: Any) -> Any:
        connection = self._dial(dialect, arguments, options)
        self._opened.add(connection)
        return connection

    def _dial(self, dialect: sa.Dialect, arguments: Any, options: Any) -> Any:
        return dialect.connect(*arguments, **options)

    def _descriptor(self, connection: Any) -> int | None:
        """Of the driver's socket, while it is open."""
        raise NotImplementedError

    def _probe(self) -> None:
        pool = self.engine.pool.recreate()  # all of the usual one's connections may be waiting
        try:
            with closing(pool.connect()) as connection, closing(connection.cursor()) as cursor:
                cursor.execute("SELECT 1")
        finally:
            pool.dispose()

    def _hang_up(self) -> None:
        self.engine.dispose()  # closes those that are idle
        for connection in list(self._opened):
            if (descriptor := self._descriptor(connection)) is not None:
                shut(descriptor)

    def _set_up(self, connection: Any, _record: Any) -> None:
        cursor = connection.cursor()
        for statement in self.on_connect:
            cursor.execute(statement)
        cursor.close()

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        lookout, user, answered = self._lookout, object(), False
        if lookout:
            if lookout.frozen:
                raise self._unavailable("it does not answer")
            lookout.enter(user)
        try:
            with self.engine.connect() as connection:
                yield connection
                answered = True
        except sa.exc.TimeoutError as error:
            raise Unavailable(f"The database {self.label} has no connection free.") from error
        except sa.exc.DBAPIError as error:
            outage = (sa.exc.OperationalError, sa.exc.InterfaceError)
            if getattr(error.orig, "sqlstate", None) == _READ_ONLY:
                self.engine.dispose()  # new connections may lead to the new primary
            elif not (error.connection_invalidated or isinstance(error, outage)):
                raise
            raise self._unavailable(self._cause(error)) from error
        finally:
            if lookout:
                lookout.leave(user, answered)

    def _cause(self, error: sa.exc.DBAPIError) -> str:
        if self._lookout and self._lookout.frozen:
            return "it does not answer"
        return database_tls.explain(error) or " ".join(str(error.orig).split())

    def _unavailable(self, cause: str) -> Unavailable:
        return Unavailable(
            f"The database {self.label} ([database] connection) is unavailable: {cause}"
        )

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self._transaction(self._begin_write, self._commit) as connection:
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[sa.Connection]:
        with self._transaction(self._begin_snapshot, _roll_back) as connection:
            yield connection

    @contextmanager
    def _transaction(self, begin: _Step, end: _Step) -> Iterator[sa.Connection]:
        with self.connect() as connection:
            try:
                begin(connection)
                yield connection
                end(connection)
            except BaseException:
                _roll_back(connection)
                raise

    def _begin_write(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql(self.begin_write)

    def _begin_snapshot(self, connection: sa.Connection) -> None:
        for statement in self.begin_snapshot:
            connection.exec_driver_sql(statement)

    def _commit(self, connection: sa.Connection) -> None:
        try:
            connection.exec_driver_sql("COMMIT")
        except sa.exc.DBAPIError as error:
            cause = self._cause(error)
            raise InDoubt(f"The database {self.label} did not confirm a commit: {cause}") from error

    def close(self) -> None:
        if self._lookout:
            self._lookout.stop()
        self.engine.dispose()


def _roll_back(connection: sa.Connection) -> None:
    if connection.invalidated:
        return
    try:
        connection.exec_driver_sql("ROLLBACK")
    except sa.exc.DBAPIError:
        connection.invalidate()  # closing it ends the transaction as well


def _refuse_unknown(url: sa.URL, known: list[str]) -> None:
    for name in url.query:
        if name not in known:
            raise ConfigError(
                f"[database] connection: no such parameter as {name}{suggestion(name, known)}"
            )


class _PostgreSQL(Database):
    begin_write = "BEGIN ISOLATION LEVEL READ COMMITTED"
    begin_snapshot = ("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",)
    on_connect = (
        f"SET idle_in_transaction_session_timeout = '{IDLE_TRANSACTION_SECONDS}s'",
        f"SET lock_timeout = '{_LOCK_WAIT_SECONDS}s'",
        # A plan that is kept from when a table was small goes on reading the whole of it.
        "SET plan_cache_mode = force_custom_plan",
    )

    def __init__(self, url: sa.URL) -> None:
        from psycopg import pq

        _refuse_unknown(url, [option.keyword.decode() for option in pq.Conninfo.get_defaults()])
        arguments = {"connect_timeout": _CONNECT_SECONDS, "client_encoding": "utf8"}
        patience = _KEEP_ALIVE | {"tcp_user_timeout": _UNACKNOWLEDGED_MS}
        arguments |= {name: value for name, value in patience.items() if name not in url.query}
        super().__init__(
            url.set(drivername="postgresql+psycopg"),
            connect_args=arguments | database_tls.for_postgresql(url),
        )

    def _descriptor(self, connection: Any) -> int | None:
        return None if connection.closed else int(connection.fileno())


class _MariaDB(Database):
    begin_snapshot = (
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ",
        "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY",
    )
    on_connect = (
        "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
        "SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION'",  # truncate nothing
        f"SET SESSION idle_transaction_timeout = {IDLE_TRANSACTION_SECONDS}",
        # These cover a client that freezes half way through a statement or its answer.
        f"SET SESSION net_read_timeout = {IDLE_TRANSACTION_SECONDS}",
        f"SET SESSION net_write_timeout = {IDLE_TRANSACTION_SECONDS}",
        f"SET SESSION innodb_lock_wait_timeout = {_LOCK_WAIT_SECONDS}",
    )

    def __init__(self, url: sa.URL) -> None:
        from pymysql.connections import Connection

        url, context = database_tls.for_mariadb(url)
        _refuse_unknown(url, [*signature(Connection).parameters])
        super().__init__(
            url.set(drivername="mysql+pymysql"),
            connect_args={
                "connect_timeout": _CONNECT_SECONDS,
                "charset": "utf8mb4",
                "ssl": context,
            },
            pool_recycle=3600,  # the server drops connections that stay idle for hours
        )

    def _dial(self, dialect: sa.Dialect, arguments: Any, options: Any) -> Any:
        # PyMySQL's connect_timeout leaves out the wait for the server's greeting.
        limited = options | {"read_timeout": _CONNECT_SECONDS}
        connection: Any = dialect.connect(*arguments, **limited)
        connection._read_timeout = options.get("read_timeout")
        if not connection.unix_socket:
            for option, value in (
                (socket.TCP_KEEPIDLE, _KEEP_ALIVE["keepalives_idle"]),
                (socket.TCP_KEEPINTVL, _KEEP_ALIVE["keepalives_interval"]),
                (socket.TCP_USER_TIMEOUT, _UNACKNOWLEDGED_MS),
            ):
                connection._sock.setsockopt(socket.IPPROTO_TCP, option, value)
        return connection

    def _descriptor(self, connection: Any) -> int | None:
        return int(connection._sock.fileno()) if connection.open else None


class _SQLite(Database):
    """Statements run in the calling thread; only waits for the disk or the lock leave it."""

    begin_write = "BEGIN IMMEDIATE"
    on_connect = (
        "PRAGMA journal_mode = WAL",
        "PRAGMA synchronous = FULL",
        "PRAGMA cache_size = -8192",  # KiB for each connection, and long reads run side by side
        f"PRAGMA journal_size_limit = {MAX_IDLE_WAL_BYTES}",
    )

    def __init__(self, url: sa.URL) -> None:
        if not url.database or url.database == ":memory:":
            raise ConfigError("[database] connection must name a file: sqlite:////path/ledger.db")
        super().__init__(
            url, connect_args={"check_same_thread": False, "timeout": _SQLITE_BUSY_SECONDS}
        )
        self._in_process = threading.Lock()
        try:
            # It holds password hashes, and SQLite gives its side files the same mode.
            # Only a new file is opened: closing one in use would drop this process's locks on it.
            with suppress(FileExistsError):
                os.close(os.open(url.database, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600))
            if not (Path(url.database).is_file() and os.access(url.database, os.R_OK | os.W_OK)):
                raise OSError(0, "it is not a file that this user may write", url.database)
            self._lock_file = os.open(f"{url.database}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise ConfigError(
                f"[database] connection: cannot open {error.filename}: {error.strerror}"
            ) from error

    def watch(self) -> None:
        """There is no server."""

    def _set_up(self, connection: Any, _record: Any) -> None:
        super()._set_up(connection, _record)
        # A long statement never waits for anything, and would keep every other thread from running.
        connection.set_progress_handler(timeslice.pause, _SQLITE_STEPS_PER_PAUSE)

    def _open(self, dialect: sa.Dialect, _record: Any, arguments: Any, options: Any) -> Any:
        return self._dial(dialect, arguments, options)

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
                driver.execute(self.begin_write)
            driver.execute(f"PRAGMA busy_timeout = {_SQLITE_BUSY_SECONDS * 1000}")
            if not driver.in_transaction:
                blocking(driver.execute, self.begin_write)
        except sqlite3.Error as error:
            raise self._unavailable(str(error)) from error

    def _commit(self, connection: sa.Connection) -> None:
        driver: Any = connection.connection.driver_connection
        try:
            blocking(self._commit_and_unlock, driver)
        except driver.Error as error:
            # After a failed sync, the commit may yet be found in the log by the next recovery.
            kind = Unavailable if error.sqlite_errorcode == sqlite3.SQLITE_FULL else InDoubt
            raise kind(f"The database {self.label} could not commit: {error}") from error

    def _commit_and_unlock(self, driver: sqlite3.Connection) -> None:
        driver.commit()
        # In a busy process, the next writer would else wait for this green thread's turn as well.
        fcntl.flock(self._lock_file, fcntl.LOCK_UN)

    def close(self) -> None:
        super().close()
        with self._in_process:
            if self._lock_file >= 0:
                os.close(self._lock_file)
                self._lock_file = -1


_KINDS = {"sqlite": _SQLite, "postgresql": _PostgreSQL, "mysql": _MariaDB, "mariadb": _MariaDB}
_DRIVERS = {_SQLite: "pysqlite", _PostgreSQL: "psycopg", _MariaDB: "pymysql"}


def open_database(connection: str) -> Database:
    try:
        url = sa.make_url(connection)
    except (sa.exc.ArgumentError, ValueError):
        raise ConfigError(
            "[database] connection is not a URL such as sqlite:////path/ledger.db"
        ) from None
    backend, _, driver = url.drivername.partition("+")
    kind = _KINDS.get(backend)
    if kind is None or driver not in ("", _DRIVERS[kind]):
        raise ConfigError(
            f"[database] connection: {url.drivername} is not supported; "
            "use sqlite, postgresql+psycopg or mysql+pymysql"
        )
    try:
        return kind(url)
    except ImportError as error:
        extra = "postgresql" if kind is _PostgreSQL else "mariadb"
        raise ConfigError(
            f"[database] connection needs the {_DRIVERS[kind]} package: "
            f"install Hostler with its [{extra}] extra"
        ) from error
