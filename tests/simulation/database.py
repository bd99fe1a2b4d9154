"""The ledger's SQLite database, in memory. One connection serves every process and every seed.

No other task runs inside a transaction, which is how writers behave anyway, since they take turns.
A seed is one outer transaction that is rolled back, so statements are compiled only once.
"""

import sqlite3
import tempfile
from contextlib import closing, contextmanager
from unittest import mock

import sqlalchemy as sa

from hostler.ledger import ledger
from hostler.ledger.migrations import migrate
from hostler.model.errors import InDoubt, Unavailable
from tests.support.virtual.kernel import Process


class Storage:
    unlocked_at = 0.0

    def __init__(self):
        self.raw = sqlite3.connect(":memory:", cached_statements=2000)
        with tempfile.TemporaryDirectory() as folder:
            migrate.upgrade(f"sqlite:///{folder}/ledger.db")
            with closing(sqlite3.connect(f"{folder}/ledger.db")) as migrated:
                migrated.backup(self.raw)
        with self.raw:  # a random key would give each run of a seed other messages
            self.raw.execute("UPDATE counter SET signing_key = 'simulated'")
        engine = sa.create_engine(
            "sqlite://",
            creator=lambda: self.raw,
            isolation_level="AUTOCOMMIT",
            skip_autocommit_rollback=True,
        )
        self.connection = engine.connect()

    @contextmanager
    def undone(self):
        self.raw.execute("BEGIN")
        try:
            yield
        finally:
            self.raw.execute("ROLLBACK")

    @contextmanager
    def writing(self):
        self.raw.execute("SAVEPOINT writer")
        try:
            yield self.connection
        except BaseException:
            self.raw.execute("ROLLBACK TO writer")
            raise
        finally:
            self.raw.execute("RELEASE writer")

    @contextmanager
    def connect(self):
        yield self.connection

    snapshot = connect

    def watch(self):
        """Nothing here can hang."""


class Database:
    """The server that one run's processes share."""

    def __init__(self, kernel, storage, after_commit):
        self.kernel, self.storage, self.after_commit = kernel, storage, after_commit
        self.down_until = 0.0
        self.failure_chance = 0.0  # of a commit, which may or may not have been made

    def ledger_of(self, process: Process):
        return open_ledger(_Client(self, process), self.kernel.clock)


def open_ledger(database, clock):
    with mock.patch.object(ledger, "open_database", lambda *_, **__: database):
        return ledger.Ledger("sqlite://", clock)


class _Client:
    """Takes the place of `hostler.ledger.engine.Database`, and of a reader's connection."""

    unlocked_at = 0.0

    def __init__(self, database, process):
        self._database, self._process = database, process
        self._storage = database.storage

    def __getattr__(self, name):
        return getattr(self._storage.connection, name)

    def watch(self):
        """An outage fails its users at once, as after the real liveness probe has seen it."""

    def execute(self, statement, parameters=None):
        """Others may commit between any two statements of a plain read."""
        self._reach()
        return self._storage.connection.execute(statement, parameters)

    @property
    def connection(self):
        """A prepared query goes to the driver this way, and is a step like any other."""
        self._reach()
        return self._storage.connection.connection

    def scalar(self, statement, parameters=None):
        return self.execute(statement, parameters).scalar()

    @contextmanager
    def connect(self):
        yield self

    @contextmanager
    def snapshot(self):
        self._reach()
        yield self._storage.connection

    @contextmanager
    def writing(self):
        database, kernel = self._database, self._database.kernel
        self._reach()
        with self._storage.writing() as connection:
            yield connection
            if kernel.chance(database.failure_chance):
                raise Unavailable("The database could not commit.")
        kernel.note(self._process.name, "commits")
        database.after_commit()
        self._process.step()
        if kernel.chance(database.failure_chance):
            raise InDoubt("The database did not answer the commit.")

    def _reach(self):
        self._process.step()
        if self._database.kernel.now < self._database.down_until:
            raise Unavailable("The database is unavailable.")
