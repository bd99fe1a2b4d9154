"""Sees what a request wrote, on any database, and undoes it."""

import re
import shutil

import sqlalchemy as sa

from hostler.ledger import schema
from tests.support.manual import forget_commits

_TABLES = schema.metadata.tables
_SELECTS = {name: table.select().order_by(*table.primary_key) for name, table in _TABLES.items()}
_WRITE = re.compile(r"\s*(?:INSERT|UPDATE|DELETE|REPLACE)(?: OR \w+| IGNORE| INTO| FROM)* \W?(\w+)")


class Witness:
    def __init__(self, ledger, store):
        self._ledger, self._store = ledger, store
        self._copy = shutil.copytree(store, store.with_suffix(".before"))
        self._rows, self._files = self._read(_TABLES), self._list_files()
        self._written = set()
        sa.event.listen(ledger.database.engine, "before_cursor_execute", self._note)

    def changes(self, thorough=False):
        """The tables that differ. To be quick, it reads only those that a statement named."""
        suspects, self._written = _TABLES if thorough else self._written, set()
        if not suspects:
            return set()
        changed = {name for name, rows in self._read(suspects).items() if rows != self._rows[name]}
        return changed | ({"files"} if self._list_files() != self._files else set())

    def undo(self, changed):
        with self._ledger.database.writing() as connection:
            for name in changed - {"files"}:
                connection.execute(_TABLES[name].delete())
                if rows := [row._asdict() for row in self._rows[name]]:
                    connection.execute(_TABLES[name].insert(), rows)
        forget_commits(self._ledger)
        self._written = set()
        if "files" in changed:
            shutil.rmtree(self._store)
            shutil.copytree(self._copy, self._store)

    def _note(self, _connection, _cursor, statement, *_):
        if written := _WRITE.match(statement):
            self._written.add(written[1])

    def _read(self, names):
        with self._ledger.read() as db:
            return {name: db.execute(_SELECTS[name]).all() for name in names}

    def _list_files(self):
        return {path for path in self._store.rglob("*") if path.is_file()}
