"""What every test would otherwise work out again. None of it changes what the product does."""

import sys
from contextlib import closing, contextmanager
from functools import cache
from importlib import metadata
from itertools import compress
from unittest import mock

import sqlalchemy as sa

from hostler.ledger import schema
from hostler.ledger.engine import open_database
from hostler.ledger.ledger import Ledger

_MOST_STATEMENTS = 5000
_NO_WAIT_FOR_THE_DISK = {
    "sqlite": ("PRAGMA synchronous = OFF",),
    "postgresql": ("SET synchronous_commit = off",),
}


class _CompiledStatements(dict):
    """One cache for all engines of a kind. SQLAlchemy's keys begin with the engine's dialect."""

    def get(self, key, default=None):
        return super().get(key[1:], default)

    def __setitem__(self, key, compiled):
        if len(self) > _MOST_STATEMENTS:
            self.clear()
        super().__setitem__(key[1:], compiled)


@cache
def _statements_of(_backend):
    return _CompiledStatements()


def _share_statements(engine):
    engine.update_execution_options(compiled_cache=_statements_of(engine.dialect.name))


@contextmanager
def own_ledger(url):
    """On SQLite, with connections of its own."""
    with closing(Ledger(url)) as ledger:
        _share_statements(ledger.database.engine)
        ledger.database.on_connect += _NO_WAIT_FOR_THE_DISK["sqlite"]
        yield ledger


class ReusedDatabase:
    """Its connections outlive each test, since a new one costs more than most tests do."""

    def __init__(self, url):
        self._url, self._database = url, open_database(url)
        self._engine = engine = self._database.engine
        _share_statements(engine)
        self._database.on_connect += _NO_WAIT_FOR_THE_DISK.get(engine.dialect.name, ())
        if engine.dialect.name == "sqlite":
            sa.event.listen(engine, "do_connect", _keep_more_statements, insert=True)
        self._tables = [t for t in schema.metadata.tables.values() if t is not schema.counter]
        names = map(engine.dialect.identifier_preparer.format_table, self._tables)
        self._with_rows = sa.text(
            "SELECT " + ", ".join(f"EXISTS (SELECT 1 FROM {name})" for name in names)
        )
        with engine.connect() as connection:
            self._counter = connection.execute(schema.counter.select()).one()._asdict()

    def empty(self):
        with self._engine.connect() as connection:
            for table in compress(self._tables, connection.execute(self._with_rows).one()):
                connection.execute(table.delete())
            connection.execute(schema.counter.update(), self._counter | {"revision": 0})

    @contextmanager
    def ledger(self):
        """An empty one. Only the connections are shared, so no listener outlasts its test."""
        self.empty()
        with closing(Ledger(self._url)) as ledger:
            engine, lender = ledger.database.engine, self._engine
            _share_statements(engine)
            own = engine.pool, engine.dialect
            engine.pool, engine.dialect = lender.pool, lender.dialect
            try:
                yield ledger
            finally:
                if engine.pool is not lender.pool:  # the test has disposed of it
                    engine.dispose()
                engine.pool, engine.dialect = own

    def disconnect(self):
        self._engine.dispose()

    def close(self):
        self._database.close()


def _keep_more_statements(_dialect, _record, _arguments, options):
    options["cached_statements"] = _MOST_STATEMENTS


def cached_entry_points():
    """Finding them reads a file of each installed package. A test adds one by a new path."""
    find = metadata.entry_points
    cached = cache(lambda _path, **selection: find(**selection))
    return mock.patch.object(
        metadata, "entry_points", lambda **selection: cached(tuple(sys.path), **selection)
    )
