"""PostgreSQL: reached directly, through a list of hosts, or through a pooler such as PgBouncer."""

import logging
import re
from contextlib import closing
from typing import Any

import sqlalchemy as sa

from hostler.ledger.engine import base, urls
from hostler.ledger.engine.base import IDLE_TRANSACTION_SECONDS, Cause, Database
from hostler.ledger.schema import counter

LOG = logging.getLogger(__name__)

STALL_CHECK_SECONDS = 1.0
_SETTINGS = {
    "idle_in_transaction_session_timeout": f"{IDLE_TRANSACTION_SECONDS}s",
    "lock_timeout": f"{base.LOCK_WAIT_SECONDS}s",
    # A plan that is kept from when a table was small goes on reading the whole of it.
    "plan_cache_mode": "force_custom_plan",
}
_POOLED = "pooled"  # in a connection's `info`
# By SQLSTATE, or by its class.
_CAUSES = {
    "25006": Cause.READ_ONLY,
    "53100": Cause.DISK_FULL,
    "53300": Cause.NO_CONNECTION,
    "55P03": Cause.BUSY,
    "42501": Cause.REFUSED,
    "08": Cause.UNREACHABLE,
    "40": Cause.BUSY,
    "53": Cause.BUSY,
    "57": Cause.UNREACHABLE,
    "58": Cause.DISK_FAILS,
}
# For a failure to connect libpq gives only words, so one that is not known here is waited for.
_CAUSES_IN_WORDS = {
    Cause.REFUSED: re.compile(
        r"authentication|no password supplied|pg_hba\.conf|does not exist|no such (database|user)"
        r"|not permitted to log in|permission denied|certificate|not support SSL|SSL required"
        r"|SSL error: (?!unexpected eof)|invalid \S+ (value|number)|unsupported startup parameter"
        r"|unrecognized configuration parameter|invalid value for parameter",
        re.IGNORECASE,
    ),
    Cause.DISK_FULL: re.compile("No space left on device"),
    Cause.NO_CONNECTION: re.compile(
        r"too many (clients|conn)|connection slots|no more connections"
    ),
    Cause.READ_ONLY: re.compile("is read-only|hot standby mode"),
}
# It spills 140 kB to a file beside the tables, and needs no privilege.
_SPILL = (
    "SET LOCAL work_mem = '64kB'; SET LOCAL temp_tablespaces = ''; "
    "SELECT count(*) FROM generate_series(1, 10000)"
)
_OTHER_CLIENTS = (
    "SELECT count(*) FROM pg_stat_activity "
    "WHERE datname = current_database() AND pid <> pg_backend_pid() AND usesysid IS NOT NULL"
)


class PostgreSQL(Database):
    begin_write = ("BEGIN ISOLATION LEVEL READ COMMITTED",)
    begin_snapshot = ("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",)

    def __init__(self, url: sa.URL) -> None:
        from psycopg import pq

        known = [option.keyword.decode() for option in pq.Conninfo.get_defaults()]
        urls.refuse_unknown(url, known, repeatable=["host"])
        urls.require_utf8(url, "client_encoding")
        url = _with_a_port_for_each_host(url)
        defaults: dict[str, Any] = base.KEEP_ALIVE | {
            "connect_timeout": base.CONNECT_SECONDS,
            "tcp_user_timeout": base.UNACKNOWLEDGED_MS,
        }
        given = {name: urls.number(url, name) for name in defaults}
        self.connect_seconds = given["connect_timeout"] or base.CONNECT_SECONDS
        if any(_is_list(url.query.get(name)) for name in ("host", "hostaddr")):
            defaults["target_session_attrs"] = "read-write"  # or libpq would settle for a standby
        arguments = {name: value for name, value in defaults.items() if name not in url.query}
        in_url = (urls.parameter(url, "options") or "").replace("-", "_")
        settings = [f"{name} = '{to}'" for name, to in _SETTINGS.items() if name not in in_url]
        self.on_connect = tuple(f"SET {each}" for each in settings)
        self._local_settings = "".join(f"; SET LOCAL {each}" for each in settings)
        self._first_host = 0
        super().__init__(
            url.set(drivername="postgresql+psycopg"),
            connect_args=arguments | {"client_encoding": "utf8"} | urls.tls_for_postgresql(url),
        )

    def check_space(self, thorough: bool = False) -> None:
        with self.snapshot() as connection:
            connection.exec_driver_sql(_SPILL)

    def has_other_clients(self) -> bool | None:
        self.engine.dispose()
        with self.connect() as connection:
            if connection.info[_POOLED]:
                return None
            return bool(connection.exec_driver_sql(_OTHER_CLIENTS).scalar())

    def _dial(self, dialect: sa.Dialect, arguments: Any, options: Any) -> Any:
        """The host that answered last is asked first: a dead one costs a timeout each time."""
        lists = {
            name: options[name].split(",")
            for name in ("host", "hostaddr", "port")
            if _is_list(options.get(name))
        }
        first = self._first_host
        turned = {name: ",".join(each[first:] + each[:first]) for name, each in lists.items()}
        connection: Any = dialect.connect(*arguments, **(options | turned))
        for index, entry in enumerate(zip(*lists.values(), strict=False)):
            reached = (str(getattr(connection.info, name)) for name in lists)
            if all(asked in ("", got) for asked, got in zip(entry, reached, strict=True)):
                self._first_host = index
        return connection

    def _set_up(self, connection: Any, record: Any) -> None:
        """A pooler gives a process id of its own, and may give each transaction another session."""
        with closing(connection.execute("SELECT pg_backend_pid()")) as cursor:
            record.info[_POOLED] = cursor.fetchone()[0] != connection.info.backend_pid
        if record.info[_POOLED]:
            connection.prepare_threshold = None
        else:
            super()._set_up(connection, record)

    def _begin(self, connection: sa.Connection, statements: tuple[str, ...]) -> None:
        settings = self._local_settings if connection.info[_POOLED] else ""
        connection.exec_driver_sql("; ".join(statements) + settings)

    def _diagnose(self, error: Any) -> Cause | None:
        import psycopg

        is_outage = isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
        if state := error.sqlstate:
            if (error.diag.source_file or "") in ("md.c", "fd.c") and state == "42501":
                return Cause.DISK_FAILS  # the system's refusal, as of a read-only file system
            usual = Cause.REFUSED if is_outage else None
            return _CAUSES.get(state) or _CAUSES.get(state[:2], usual)
        if not is_outage:
            return None
        found = (cause for cause, words in _CAUSES_IN_WORDS.items() if words.search(str(error)))
        return next(found, Cause.UNREACHABLE)

    def _descriptor(self, connection: Any) -> int | None:
        return None if connection.closed else int(connection.fileno())


def _is_list(value: object) -> bool:
    return isinstance(value, tuple) or (isinstance(value, str) and "," in value)


def _with_a_port_for_each_host(url: sa.URL) -> sa.URL:
    """To libpq a single port is that of every host. SQLAlchemy refuses it."""
    hosts, port = url.query.get("host"), urls.parameter(url, "port")
    if not (isinstance(hosts, str) and port and "," not in port):
        return url
    return url.update_query_dict({"port": ",".join([port] * len(hosts.split(",")))})


# A backup is slow to read too, but takes a weaker lock than a writer's FOR UPDATE.
_CUT_OFF = sa.text(
    """
    SELECT pid, pg_terminate_backend(pid) FROM pg_stat_activity AS session
    WHERE datname = current_database() AND state = 'active' AND wait_event_type = 'Client'
      AND query_start < now() - make_interval(secs => :seconds)
      AND EXISTS (
        SELECT FROM pg_locks
        WHERE pid = session.pid AND relation = to_regclass(:counter) AND mode = 'RowShareLock'
      )
    """
)


def cut_off_frozen_writer(database: Database, seconds: float = IDLE_TRANSACTION_SECONDS) -> None:
    """`idle_in_transaction_session_timeout` runs only between statements.

    A client that freezes within a pipeline of them, or while it reads a long answer, counts as
    active and would keep the write lock for ever.
    """
    if database.engine.name != "postgresql":
        return
    with database.connect() as connection:
        for pid, _ in connection.execute(_CUT_OFF, {"seconds": seconds, "counter": counter.name}):
            LOG.warning("Ended database session %d: it held the ledger and stood still", pid)
