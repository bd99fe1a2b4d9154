"""Turning rows into values and back."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import asdict

from hostler.ledger.engine import bulk, prepared
from hostler.ledger.session import Reader, Row

S = TypeVar("S", bound=Struct)
T = TypeVar("T")

# Well under the number of parameters that any of the databases allows in a statement.
_MOST_KEYS = 5000


def chunks(keys: Collection[T]) -> Iterator[list[T]]:
    ordered = list(keys)
    for start in range(0, len(ordered), _MOST_KEYS):
        yield ordered[start : start + _MOST_KEYS]


def among(column: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
    """The condition that `rows_for` and `execute_for` fill with keys."""
    return column.in_(sa.bindparam("keys", expanding=True))


def rows_for(db: Reader, query: sa.Executable, keys: Collection[Any]) -> list[Row]:
    rows: list[Row] = []
    if keys:
        for chunk in chunks(keys):
            rows += prepared.fetch(db.connection, query, chunk)
    return rows


def execute_for(db: Reader, statement: sa.Executable, keys: Collection[Any], **more: Any) -> None:
    for chunk in chunks(keys):
        db.execute(statement, {"keys": chunk, **more})


class Records(Generic[S]):
    """A table whose columns bear the names of a value's fields."""

    def __init__(self, table: sa.Table, kind: type[S]) -> None:
        self._kind = kind
        self._fields = kind.__struct_fields__
        self._table = table
        self.select = sa.select(*(table.c[field] for field in self._fields))
        self._by_id = self.select.where(among(next(iter(table.primary_key))))

    def values(self, rows: Iterable[Row]) -> list[S]:
        kind, fields = self._kind, self._fields
        return [kind(**dict(zip(fields, row, strict=False))) for row in rows]

    def find(self, db: Reader, query: sa.Executable, **parameters: Any) -> list[S]:
        return self.values(db.execute(query, parameters).all())

    def by_id(self, db: Reader, ids: Collection[str]) -> dict[str, S]:
        rows = rows_for(db, self._by_id, ids)
        return {row.id: value for row, value in zip(rows, self.values(rows), strict=True)}

    def insert(self, db: Reader, values: Iterable[S], **extra: Any) -> None:
        bulk.insert(db, self._table, [asdict(value) | extra for value in values])


Term = tuple[sa.ColumnElement[Any], bool]  # a value that is never NULL, and whether it descends


def order_by(terms: Sequence[Term]) -> list[sa.ColumnElement[Any]]:
    return [value.desc() if descending else value for value, descending in terms]


def after(terms: Sequence[Term], marker: Sequence[Any]) -> sa.ColumnElement[bool]:
    """The rows that sort after one with these values."""
    (value, descending), rest = terms[0], terms[1:]
    beyond: sa.ColumnElement[bool] = value < marker[0] if descending else value > marker[0]
    if not rest:
        return beyond
    # The first half lets an index begin at the marker.
    reached: sa.ColumnElement[bool] = value <= marker[0] if descending else value >= marker[0]
    return reached & (beyond | after(rest, marker[1:]))


def by_code_point(text: sa.ColumnElement[Any], dialect: str) -> sa.ColumnElement[Any]:
    """PostgreSQL alone would sort by its locale."""
    return text.collate("C") if dialect == "postgresql" else text
