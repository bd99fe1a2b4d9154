"""MariaDB: alone, behind an address that follows its primary, or as a node of Galera.

In a Galera cluster a row lock holds on one node only, so writers on two nodes would not take turns.
The write lock's row therefore names the node that writes. Each transaction also changes that row,
so that of two which overlap as the role passes to another node, the cluster commits only one.
"""

import re
import socket
import ssl
from contextlib import closing
from typing import Any

import sqlalchemy as sa

from hostler.ledger.engine import base, urls
from hostler.ledger.engine.base import IDLE_TRANSACTION_SECONDS, Cause, Database
from hostler.ledger.schema import counter
from hostler.ledger.session import Transaction
from hostler.model.errors import Unavailable

# Another node may write once this one has left the cluster, or has not written for this long.
HANDOVER_SECONDS = 15.0

_NODE = "galera_node"  # in a connection's `info`
_WRITER = sa.select(counter.c.writer_node, counter.c.written_at).with_for_update()
_RECORD = counter.update().values(writer_node=sa.bindparam("node"), written_at=sa.bindparam("now"))
_MEMBERS = "SHOW STATUS LIKE 'wsrep_incoming_addresses'"


# PyMySQL's other parameters take Python objects, or would undo what the ledger relies on.
_NUMBERS = ("connect_timeout", "read_timeout", "write_timeout", "max_allowed_packet", "port")
_TEXTS = (
    *("host", "user", "password", "database", "unix_socket", "bind_address", "program_name"),
    *("charset", "init_command", "read_default_file", "read_default_group"),
)
_ERRNOS = {
    # 1047 is from a node of Galera that is not in the primary component.
    Cause.READ_ONLY: (1036, 1047, 1290, 1792, 1836),
    Cause.DISK_FULL: (1021, 1114),
    Cause.DISK_FAILS: (3, 1005, 1024, 1026, 1030, 1180),
    Cause.NO_CONNECTION: (1040, 1135, 1203, 1226),
    Cause.BUSY: (1205, 1213, 1317, 1969),
    Cause.UNREACHABLE: (1053, 1158, 1159, 1160, 1161, 1927, 2002, 2003, 2006, 2013, 2055),
}
_CAUSES = {errno: cause for cause, errnos in _ERRNOS.items() for errno in errnos}
_NO_SPACE = re.compile(r"\b(errno|errcode|error):? (28|122|135)\b", re.IGNORECASE)
_COMMAND_DENIED = 1142

_IGNORES_READ_ONLY = "ignores_read_only"  # in a connection's `info`
_ADMIN_GRANT = re.compile(r"(ALL PRIVILEGES|SUPER|READ_ONLY ADMIN).* ON \*\.\* ")
_REFUSE_IF_READ_ONLY = (
    "IF @@read_only THEN SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1290, "
    "MESSAGE_TEXT = 'The server is running with the --read-only option'; END IF"
)
# It stays empty: InnoDB may abort if it runs out of room while a table grows.
_NEW_FILE = "CREATE OR REPLACE TABLE disk_probe (id INTEGER PRIMARY KEY) ENGINE=InnoDB"
_OTHER_CLIENTS = (
    "SELECT count(*) FROM information_schema.processlist "
    "WHERE db = database() AND id <> connection_id()"
)


class MariaDB(Database):
    begin_write = ("START TRANSACTION READ WRITE",)  # which a read-only server refuses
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
        f"SET SESSION innodb_lock_wait_timeout = {base.LOCK_WAIT_SECONDS}",
    )

    def __init__(self, url: sa.URL) -> None:
        url, context = urls.tls_for_mariadb(url)
        urls.refuse_unknown(url, _NUMBERS + _TEXTS)
        urls.require_utf8(url, "charset")
        numbers = {name: urls.number(url, name, 1) for name in _NUMBERS if name in url.query}
        self.connect_seconds = numbers.get("connect_timeout") or base.CONNECT_SECONDS
        fixed = {"connect_timeout": self.connect_seconds, "charset": "utf8mb4", "ssl": context}
        self._ran_out_of_space = False
        super().__init__(
            url.set(drivername="mysql+pymysql"),
            connect_args=numbers | fixed,
            pool_recycle=3600,  # the server drops connections that stay idle for hours
        )

    def check_space(self, thorough: bool = False) -> None:
        """Only a new table shows it. That is costly, so a service waits for a write to fail."""
        if not (thorough or self._ran_out_of_space):
            return
        try:
            with self.connect() as connection:
                connection.exec_driver_sql(_NEW_FILE)
                connection.exec_driver_sql("DROP TABLE IF EXISTS disk_probe")
        except Unavailable as error:
            if errno_of(error.__cause__) != _COMMAND_DENIED:
                raise
        self._ran_out_of_space = False

    def has_other_clients(self) -> bool | None:
        """A user sees only its own sessions, and only on this node, so none is no proof."""
        self.engine.dispose()
        with self.connect() as connection:
            return bool(connection.exec_driver_sql(_OTHER_CLIENTS).scalar()) or None

    def _dial(self, dialect: sa.Dialect, arguments: Any, options: Any) -> Any:
        # PyMySQL's connect_timeout leaves out the wait for the server's greeting.
        limited = options | {"read_timeout": self.connect_seconds}
        connection: Any = dialect.connect(*arguments, **limited)
        connection._read_timeout = options.get("read_timeout")
        if not connection.unix_socket:
            for option, value in (
                (socket.TCP_KEEPIDLE, base.KEEP_ALIVE["keepalives_idle"]),
                (socket.TCP_KEEPINTVL, base.KEEP_ALIVE["keepalives_interval"]),
                (socket.TCP_USER_TIMEOUT, base.UNACKNOWLEDGED_MS),
            ):
                connection._sock.setsockopt(socket.IPPROTO_TCP, option, value)
        return connection

    def _set_up(self, connection: Any, record: Any) -> None:
        super()._set_up(connection, record)
        with closing(connection.cursor()) as cursor:
            cursor.execute("SHOW GRANTS")
            grants = [grant for (grant,) in cursor.fetchall()]
            record.info[_IGNORES_READ_ONLY] = any(map(_ADMIN_GRANT.search, grants))
            _note_galera_node(cursor, record.info)

    def _begin_write(self, connection: sa.Connection) -> None:
        # The server would let an admin go on writing to a primary that has stepped down.
        if connection.info[_IGNORES_READ_ONLY]:
            connection.exec_driver_sql(_REFUSE_IF_READ_ONLY)
        super()._begin_write(connection)

    def _diagnose(self, error: Any) -> Cause | None:
        import pymysql

        if isinstance(error, pymysql.InterfaceError):
            return Cause.UNREACHABLE
        if _is_from_tls(error):
            return Cause.REFUSED
        usual = Cause.REFUSED if isinstance(error, pymysql.OperationalError) else None
        cause = _CAUSES.get(errno_of(error), usual)
        if cause is Cause.DISK_FAILS and _NO_SPACE.search(str(error)):
            cause = Cause.DISK_FULL
        self._ran_out_of_space |= cause is Cause.DISK_FULL
        return cause

    def _descriptor(self, connection: Any) -> int | None:
        return int(connection._sock.fileno()) if connection.open else None


def errno_of(error: BaseException | None) -> int:
    """Of PyMySQL's error, or of SQLAlchemy's around it. 0 if it has none."""
    arguments = getattr(getattr(error, "orig", error), "args", ())
    return arguments[0] if arguments and isinstance(arguments[0], int) else 0


def _is_from_tls(error: BaseException) -> bool:
    """PyMySQL reports a failed handshake as a server that cannot be reached."""
    under = error.__context__
    return isinstance(under, ssl.SSLError) and not isinstance(
        under, ssl.SSLEOFError | ssl.SSLZeroReturnError | ssl.SSLSyscallError
    )


def _note_galera_node(cursor: Any, info: dict[str, Any]) -> None:
    """Note which node a new connection leads to, if its server is one."""
    cursor.execute("SHOW GLOBAL VARIABLES LIKE 'wsrep_on'")
    if cursor.fetchone() != ("wsrep_on", "ON"):
        return
    cursor.execute("SET SESSION wsrep_sync_wait = 1")  # a read sees every earlier commit
    cursor.execute("SELECT @@wsrep_node_name, @@port")
    name, port = cursor.fetchone()
    cursor.execute("SHOW STATUS LIKE 'wsrep%'")
    status = dict(cursor.fetchall())
    members = dict(enumerate(status["wsrep_incoming_addresses"].split(",")))
    address = members.get(int(status["wsrep_local_index"]), "")
    info[_NODE] = f"{name[:100]}:{port} at {address[:140]}"


def is_galera_node(connection: sa.Connection) -> bool:
    return _NODE in connection.info


def require_writing_node(tx: Transaction) -> None:
    """Raises if another node has the role."""
    node = tx.connection.info.get(_NODE)
    if node is None:
        return
    writer, written_at = tx.execute(_WRITER).one()
    if writer not in (None, node) and tx.now - written_at < HANDOVER_SECONDS:
        members = tx.connection.exec_driver_sql(_MEMBERS).one()[1].split(",")
        if writer.rpartition(" at ")[2] in members:
            tx.connection.invalidate()  # a load balancer may send the next one to the right node
            raise Unavailable(
                f"[database] connection leads to the Galera node {node}, while the node {writer} "
                "writes the ledger. Use one writing node: give every conductor and scheduler one "
                "address, and have its proxy keep the other nodes as backups.",
                transient=False,
                summary="Galera has two writing nodes; use one writing node",
            )
    tx.execute(_RECORD, {"node": node, "now": tx.now})
