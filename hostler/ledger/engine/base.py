"""What all three databases share: the pool, transactions, and the wording of an outage."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from enum import StrEnum
from typing import Any
from weakref import WeakSet

import sqlalchemy as sa

from hostler.ledger.engine import urls
from hostler.ledger.engine.liveness_probe import LivenessProbe, shut
from hostler.model.errors import InDoubt, Unavailable

# A process that stalls while it holds the write lock is cut off after this long.
IDLE_TRANSACTION_SECONDS = 10
LOCK_WAIT_SECONDS = 30
CONNECT_SECONDS = 5
# After a failover, the old server's connections may be left open with nobody at the far end.
KEEP_ALIVE = {"keepalives_idle": 5, "keepalives_interval": 2, "keepalives_count": 5}
UNACKNOWLEDGED_MS = 15_000
_POOL = {"pool_size": 8, "max_overflow": 24, "pool_timeout": 2, "pool_use_lifo": True}

_Step = Callable[[sa.Connection], None]


class Cause(StrEnum):
    """Why a database cannot be used, as `/healthcheck` words it."""

    UNREACHABLE = "it cannot be reached"
    SILENT = "it does not answer"
    BUSY = "it is busy"
    NO_CONNECTION = "it has no free connection"
    READ_ONLY = "it is read-only"
    DISK_FULL = "its disk is full"
    DISK_FAILS = "its disk cannot be read or written"
    REFUSED = "it refuses this service"


class Database:
    """A database server. Connections are in autocommit; transactions are begun by statement."""

    begin_write: tuple[str, ...] = ("BEGIN",)
    begin_snapshot: tuple[str, ...] = ("BEGIN",)
    on_connect: tuple[str, ...] = ()
    connect_seconds: float = CONNECT_SECONDS
    # By `time.perf_counter`, where the write lock is let go before `writing` returns.
    unlocked_at = 0.0

    def __init__(self, url: sa.URL, **options: Any) -> None:
        self.label = urls.label(url)
        self.engine = sa.create_engine(
            url,
            isolation_level="AUTOCOMMIT",
            pool_reset_on_return=None,
            skip_autocommit_rollback=True,
            hide_parameters=True,
            **(_POOL | options),
        )
        self._opened: WeakSet[Any] = WeakSet()
        self._liveness: LivenessProbe | None = None
        sa.event.listen(self.engine, "do_connect", self._open)
        sa.event.listen(self.engine, "connect", self._set_up)
        sa.event.listen(self.engine, "handle_error", self._on_error)

    def watch(self) -> None:
        """From now on, a server that freezes fails its users within seconds."""
        self._liveness = LivenessProbe(self.label, self._probe, self._hang_up)

    def check_space(self, thorough: bool = False) -> None:
        """Raises if its disk is full, which a small write may not show for a long time."""
        raise NotImplementedError

    def has_other_clients(self) -> bool | None:
        """Whether anyone else is connected, or None if that cannot be told. Call it while idle."""
        raise NotImplementedError

    def _diagnose(self, error: Any) -> Cause | None:
        """Takes the driver's error. None if the statement is at fault, and not the database."""
        raise NotImplementedError

    def _descriptor(self, connection: Any) -> int | None:
        """Of the driver's socket, while it is open."""
        raise NotImplementedError

    def _open(self, dialect: sa.Dialect, _record: Any, arguments: Any, options: Any) -> Any:
        connection = self._dial(dialect, arguments, options)
        self._opened.add(connection)
        return connection

    def _dial(self, dialect: sa.Dialect, arguments: Any, options: Any) -> Any:
        return dialect.connect(*arguments, **options)

    def _set_up(self, connection: Any, record: Any) -> None:
        with closing(connection.cursor()) as cursor:
            for statement in self.on_connect:
                cursor.execute(statement)

    def _on_error(self, context: sa.engine.ExceptionContext) -> None:
        error = context.original_exception
        if isinstance(error, context.dialect.loaded_dbapi.Error):
            # This retires every connection, and new ones may lead to the new primary.
            context.is_disconnect |= self._diagnose(error) is Cause.READ_ONLY

    def _probe(self) -> None:
        pool = self.engine.pool.recreate()  # all of the usual one's connections may be waiting
        began = time.monotonic()
        try:
            with closing(pool.connect()) as connection, closing(connection.cursor()) as cursor:
                cursor.execute("SELECT 1")
        except Exception as error:
            if time.monotonic() - began >= self.connect_seconds:
                raise TimeoutError from error
            raise
        finally:
            pool.dispose()

    def _hang_up(self) -> None:
        self.engine.dispose()  # closes those that are idle
        for connection in list(self._opened):
            if (descriptor := self._descriptor(connection)) is not None:
                shut(descriptor)

    @property
    def _frozen(self) -> bool:
        return bool(self._liveness and self._liveness.frozen)

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        probe, user, answered = self._liveness, object(), False
        if probe:
            if probe.frozen:
                raise self._unavailable(Cause.SILENT)
            probe.enter(user)
        try:
            with self.engine.connect() as connection:
                yield connection
                answered = True
        except sa.exc.TimeoutError as error:
            raise self._unavailable(Cause.NO_CONNECTION) from error
        except sa.exc.DBAPIError as error:
            cause = self._diagnose(error.orig)
            if cause is None and not error.connection_invalidated:
                raise
            if self._frozen:
                raise self._unavailable(Cause.SILENT) from error
            raise self._unavailable(cause or Cause.UNREACHABLE, _words(error)) from error
        finally:
            if probe:
                probe.leave(user, answered)

    def _unavailable(self, cause: Cause, words: str = "") -> Unavailable:
        if cause in (Cause.READ_ONLY, Cause.DISK_FULL, Cause.DISK_FAILS) and words:
            words = f"{cause} ({words})"
        return Unavailable(
            f"The database {self.label} ([database] connection) is unavailable: {words or cause}",
            transient=cause is not Cause.REFUSED,
            summary=cause,
        )

    def writing(self) -> AbstractContextManager[sa.Connection]:
        return self._transaction(self._begin_write, self._commit)

    def snapshot(self) -> AbstractContextManager[sa.Connection]:
        return self._transaction(lambda each: self._begin(each, self.begin_snapshot), _roll_back)

    @contextmanager
    def _transaction(self, begin: _Step, end: _Step) -> Iterator[sa.Connection]:
        with self.connect() as connection:
            try:
                try:
                    begin(connection)
                except sa.exc.DBAPIError as error:
                    if not error.connection_invalidated or self._frozen:
                        raise
                    # It led to a server that has gone or stepped down, and nothing is done yet.
                    connection.rollback()
                    begin(connection)
                yield connection
                end(connection)
            except BaseException:
                _roll_back(connection)
                raise

    def _begin_write(self, connection: sa.Connection) -> None:
        self._begin(connection, self.begin_write)

    def _begin(self, connection: sa.Connection, statements: tuple[str, ...]) -> None:
        for statement in statements:
            connection.exec_driver_sql(statement)

    def _commit(self, connection: sa.Connection) -> None:
        try:
            connection.exec_driver_sql("COMMIT")
        except sa.exc.DBAPIError as error:
            words = Cause.SILENT if self._frozen else _words(error)
            raise InDoubt(
                f"The database {self.label} did not confirm a commit: {words}",
                transient=True,
                summary=self._diagnose(error.orig),
            ) from error

    def close(self) -> None:
        if self._liveness:
            self._liveness.stop()
        self.engine.dispose()


def _words(error: sa.exc.DBAPIError) -> str:
    return urls.explain_tls(error) or " ".join(str(error.orig).split())


def _roll_back(connection: sa.Connection) -> None:
    if connection.invalidated:
        return
    try:
        connection.exec_driver_sql("ROLLBACK")
    except sa.exc.DBAPIError:
        connection.invalidate()  # closing it ends the transaction as well
