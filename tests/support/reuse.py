"""What every test would otherwise work out again. None of it changes what the product does."""

import sys
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from unittest import mock

import sqlalchemy as sa

_MOST_STATEMENTS = 5000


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


def share_compiled_statements(engine):
    engine.update_execution_options(compiled_cache=_statements_of(engine.dialect.name))


@contextmanager
def borrowed_connections(engine, lender):
    """A new connection to a server costs more than most tests do."""
    own = engine.pool, engine.dialect
    engine.pool, engine.dialect = lender.pool, lender.dialect
    try:
        yield
    finally:
        if engine.pool is not lender.pool:  # the test has disposed of it
            engine.dispose()
        engine.pool, engine.dialect = own


def tables_with_rows(connection, tables):
    names = map(connection.dialect.identifier_preparer.format_table, tables)
    query = " UNION ALL ".join(f"(SELECT {n} FROM {name} LIMIT 1)" for n, name in enumerate(names))
    return [tables[number] for number in connection.scalars(sa.text(query))]


def cached_entry_points():
    """Finding them reads a file of each installed package. A test adds one by a new path."""
    find = metadata.entry_points
    cached = cache(lambda _path, **selection: find(**selection))
    return mock.patch.object(
        metadata, "entry_points", lambda **selection: cached(tuple(sys.path), **selection)
    )
