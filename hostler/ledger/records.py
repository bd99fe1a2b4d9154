"""Looking rows up by their keys, turning them into values and back, and paging through them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import asdict

from hostler.ledger.engine import bulk, prepared
from hostler.ledger.session import Condition, Reader, Row, Transaction

S = TypeVar("S", bound=Struct)

# Well under the number of parameters that any of the databases allows in a statement.
_MOST_KEYS = 5000


def among(column: sa.ColumnElement[Any]) -> Condition:
    """The condition that `rows_for` and `execute_for` fill with keys."""
    return column.in_(sa.bindparam("keys", expanding=True))


def rows_for(db: Reader, query: sa.Executable, keys: Collection[Any]) -> list[Any]:
    if not keys:  # as for most of the lookups of a plain create
        return []
    if len(keys) <= _MOST_KEYS:
        return prepared.fetch(db.connection, query, list(keys))
    return [row for chunk in _chunks(keys) for row in prepared.fetch(db.connection, query, chunk)]


def execute_for(db: Reader, statement: sa.Executable, keys: Collection[Any], **more: Any) -> None:
    for chunk in _chunks(keys) if keys else ():
        db.execute(statement, {"keys": chunk, **more})


def _chunks(keys: Collection[Any]) -> Iterator[list[Any]]:
    ordered = list(keys)
    return (ordered[start : start + _MOST_KEYS] for start in range(0, len(ordered), _MOST_KEYS))


def grouped(pairs: Iterable[Iterable[Any]], keys: Iterable[Any] = ()) -> dict[Any, list[Any]]:
    """The values of each key. Those of `keys` that have none are there too."""
    found: dict[Any, list[Any]] = {key: [] for key in keys}
    for key, value in pairs:
        found.setdefault(key, []).append(value)
    return found


def unindexed(condition: Condition) -> Condition:
    """The same test, in a form for which no database picks an index."""
    return sa.case((condition, 1), else_=0) == 1


def given(**filters: Any) -> dict[str, Any]:
    """Leaves out those that are None."""
    return {name: value for name, value in filters.items() if value is not None}


class Records(Generic[S]):
    """A table whose columns bear the names of a value's fields. `equal` is values of columns.

    A plain resource needs no other code in the ledger.
    """

    def __init__(self, table: sa.Table, kind: type[S]) -> None:
        self._table, self._kind, self._fields = table, kind, kind.__struct_fields__
        self._key = next(iter(table.primary_key))
        self.select = sa.select(*table.c[*self._fields])
        self._by_key = self.select.where(among(self._key))

    def values(self, rows: Iterable[Row]) -> list[S]:
        kind, fields = self._kind, self._fields
        return [kind(**dict(zip(fields, row, strict=False))) for row in rows]

    def find(self, db: Reader, query: sa.Executable, **parameters: Any) -> list[S]:
        return self.values(db.execute(query, parameters).all())

    def get(self, db: Reader, **equal: Any) -> S | None:
        return next(iter(self.find(db, self.select.filter_by(**equal))), None)

    def get_many(self, db: Reader, ids: Collection[Any]) -> dict[Any, S]:
        if not ids:
            return {}
        found = self.values(rows_for(db, self._by_key, ids))
        return {getattr(value, self._key.name): value for value in found}

    def page(
        self,
        db: Reader,
        *conditions: Condition,
        by: str | None = None,
        after: Any = None,
        most: int | None = None,
        **equal: Any,
    ) -> list[S]:
        """In the order of a unique column, which is the key unless `by` names another."""
        order = self._table.c[by] if by else self._key
        query = self.select.filter_by(**equal).where(*conditions).order_by(order).limit(most)
        return self.find(db, query if after is None else query.where(order > after))

    def add(self, tx: Transaction, value: S) -> None:
        self.insert(tx, [value])

    def insert(self, tx: Transaction, values: Iterable[S], **extra: Any) -> None:
        bulk.insert(tx, self._table, [asdict(value) | extra for value in values])

    def save(self, tx: Transaction, value: S) -> None:
        bulk.update(tx, self._table, self._key.name, [asdict(value)])

    def count(self, db: Reader, **equal: Any) -> int:
        return db.count(self._table, **equal)

    def delete(self, tx: Transaction, **equal: Any) -> int:
        return tx.delete(self._table, **equal)


Term = tuple[sa.ColumnElement[Any], bool]  # a value that is never NULL, and whether it descends


def order_by(terms: Sequence[Term]) -> list[sa.ColumnElement[Any]]:
    return [value.desc() if descending else value for value, descending in terms]


def after(terms: Sequence[Term], marker: Sequence[Any]) -> Condition:
    """The rows that sort after one with these values."""
    (value, descending), rest = terms[0], terms[1:]
    beyond: Condition = value < marker[0] if descending else value > marker[0]
    if not rest:
        return beyond
    # The first half lets an index begin at the marker.
    reached: Condition = value <= marker[0] if descending else value >= marker[0]
    return reached & (beyond | after(rest, marker[1:]))


def by_code_point(text: sa.ColumnElement[Any], dialect: str) -> sa.ColumnElement[Any]:
    """PostgreSQL alone would sort by its locale."""
    return text.collate("C") if dialect == "postgresql" else text


def holds(column: sa.ColumnElement[Any], text: str, dialect: str) -> sa.ColumnElement[bool]:
    """Whether the column's packed text has this in it. Unlike LIKE, it minds the case."""
    position = sa.func.strpos if dialect == "postgresql" else sa.func.instr
    return position(sa.type_coerce(column, sa.Text), text) > 0
