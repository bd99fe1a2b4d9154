"""Lets a migration on MariaDB go on from where it was interrupted.

MariaDB commits before and after each change of a table, so half of a migration may stay. The
number of the change that comes next is therefore committed with the rows written so far. When the
migration runs again, all that comes before that change is skipped. A migration needs no code of its
own for this, but must make the same changes of tables, in the same order, each time.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

from hostler.ledger.engine.mariadb import errno_of
from hostler.model.errors import Conflict

_CHANGES_TABLES = re.compile(r"\s*(CREATE|ALTER|DROP|RENAME|TRUNCATE)\b", re.IGNORECASE)
_WRITES_ROWS = re.compile(r"\s*(INSERT|UPDATE|DELETE|REPLACE)\b", re.IGNORECASE)
_RENAMES = re.compile(r"\b(RENAME|CHANGE)\b", re.IGNORECASE)

_TABLE_EXISTS = 1050
_ALREADY_DONE = (1051, 1060, 1061, 1068, 1091, 1826)  # it is there already, or gone already
_NO_SUCH_NAME = (1054, 1146, 1176)

_CREATE = (
    "CREATE TABLE IF NOT EXISTS migration_progress "
    "(revision VARCHAR(32) PRIMARY KEY, step INTEGER NOT NULL) ENGINE=InnoDB"
)
_READ = "SELECT step FROM migration_progress WHERE revision = %s"
_RECORD = "REPLACE INTO migration_progress VALUES (%s, %s)"


@contextmanager
def migration(connection: sa.Connection, revision: str) -> Iterator[None]:
    """Run one migration in this block. What it wrote last commits with its new version."""
    connection.exec_driver_sql(_CREATE)
    connection.exec_driver_sql("BEGIN")
    progress = _Progress(revision, connection.exec_driver_sql(_READ, (revision,)).scalar() or 0)
    hooks = {"do_execute": progress.execute, "do_executemany": progress.execute}
    for event, hook in hooks.items():
        sa.event.listen(connection.engine, event, hook)
    try:
        yield
    finally:
        for event, hook in hooks.items():
            sa.event.remove(connection.engine, event, hook)
    if progress.is_replaying:
        raise Conflict(f"Another release began migration {revision}. Finish it with that release.")


def finish(connection: sa.Connection) -> None:
    connection.exec_driver_sql("DROP TABLE IF EXISTS migration_progress")


class _Progress:
    def __init__(self, revision: str, reached: int) -> None:
        self._revision, self._reached = revision, reached
        self._step = 0

    @property
    def is_replaying(self) -> bool:
        return self._step < self._reached

    def execute(self, cursor: Any, statement: str, parameters: Any, context: Any) -> bool:
        """Returns whether it has dealt with the statement. If not, SQLAlchemy runs it."""
        if _CHANGES_TABLES.match(statement):
            if "alembic_version" not in statement:  # which only the first attempt makes
                self._step += 1
                if self.is_replaying:
                    return True
                cursor.execute(_RECORD, (self._revision, self._step))
            self._change_table(cursor, statement, parameters, context)
            cursor.execute("BEGIN")
            return True
        if not self.is_replaying or "alembic_version" in statement:
            return False
        if not _WRITES_ROWS.match(statement):
            _read_what_may_be_gone(cursor, statement, parameters)
        return True

    def _change_table(self, cursor: Any, statement: str, parameters: Any, context: Any) -> None:
        """It may have been made just before the interruption, or by 0.1.0, with no count."""
        try:
            cursor.execute(statement, parameters)
        except cursor.connection.Error as error:
            errno = errno_of(error)
            if self._step == self._reached and _RENAMES.search(statement):
                done = errno in (_TABLE_EXISTS, *_NO_SUCH_NAME)
            elif errno == _TABLE_EXISTS:
                done = _is_the_same_table(cursor, context)
            else:
                done = errno in _ALREADY_DONE
            if not done:
                raise


def _is_the_same_table(cursor: Any, context: Any) -> bool:
    """The database may be another program's, with a table of that name."""
    if not (context.compiled and isinstance(context.compiled.statement, sa.schema.CreateTable)):
        return False
    table = context.compiled.statement.element
    cursor.execute(f"SHOW COLUMNS FROM {context.identifier_preparer.format_table(table)}")
    return {name for name, *_ in cursor.fetchall()} == set(table.c.keys())


def _read_what_may_be_gone(cursor: Any, statement: str, parameters: Any) -> None:
    """A later step may have dropped the column. The writes that would follow are skipped anyway."""
    try:
        cursor.execute(statement, parameters)
    except cursor.connection.Error as error:
        if errno_of(error) not in _NO_SUCH_NAME:
            raise
        cursor.execute("SELECT NULL FROM DUAL WHERE FALSE")
