"""Running a standing query straight on the driver's cursor.

For a lookup by key, SQLAlchemy's work at each run costs several times the database's. Here it
writes the SQL once, and gives the same conversions and the same errors.
"""

from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import sqlalchemy as sa

# Keys are padded to a power of two, so that a query has few texts. Longer lists go the usual way.
_MOST_KEYS = 512

_Convert = Callable[[Any], Any]


class _Prepared:
    """One text of a query. It must not refer to the query, which is its weak key."""

    def __init__(self, query: sa.Select[Any], dialect: sa.Dialect, count: int) -> None:
        compiled: Any = query.compile(dialect=dialect)
        state = compiled.construct_expanded_state({"keys": [None] * count} if count else {})
        converters = {**compiled._bind_processors, **state.processors}
        self._sql: str = state.statement
        self._key_names: list[str] = state.parameter_expansion["keys"] if count else []
        self._convert_key: _Convert | None = converters.get(self._key_names[0]) if count else None
        self._constants = {
            name: converters[name](value) if name in converters else value
            for name, value in state.parameters.items()
            if name not in self._key_names
        }
        self._order: Sequence[str] | None = state.positiontup
        self._types = [column.type for column in query.selected_columns]
        self._row: Any = namedtuple("Row", query.selected_columns.keys(), rename=True)  # type: ignore[misc]
        self._converters: list[tuple[int, _Convert]] | None = None

    def run(self, connection: sa.Connection, keys: Sequence[Any]) -> list[Any]:
        padded = [*keys] + [*keys[-1:]] * (len(self._key_names) - len(keys))
        given = map(self._convert_key, padded) if self._convert_key else padded
        named = dict(zip(self._key_names, given, strict=True), **self._constants)
        parameters = named if self._order is None else [named[name] for name in self._order]
        driver, cursor = connection.connection, None
        try:
            cursor = driver.cursor()
            cursor.execute(self._sql, parameters)
            rows = cursor.fetchall()
            if self._converters is None:
                self._converters = self._converters_for(connection.dialect, cursor.description)
            cursor.close()
        except BaseException as error:
            connection._handle_dbapi_exception(error, self._sql, None, cursor, None)
        return [self._convert(list(row), self._converters) for row in rows]

    def _converters_for(self, dialect: sa.Dialect, description: Any) -> list[tuple[int, _Convert]]:
        found = (
            kind.dialect_impl(dialect).result_processor(dialect, column[1])
            for kind, column in zip(self._types, description, strict=True)
        )
        return [(position, convert) for position, convert in enumerate(found) if convert]

    def _convert(self, values: list[Any], converters: list[tuple[int, _Convert]]) -> Any:
        for position, convert in converters:
            if values[position] is not None:
                values[position] = convert(values[position])
        return tuple.__new__(self._row, values)


_known: WeakKeyDictionary[sa.Executable, dict[tuple[str, int], _Prepared]] = WeakKeyDictionary()


def fetch(connection: sa.Connection, query: sa.Executable, keys: Sequence[Any] = ()) -> list[Any]:
    """The rows of a query whose one parameter, if it has any, is the list `keys`."""
    texts = _known.get(query)
    plain_keys = len(keys) <= _MOST_KEYS and not (keys and isinstance(keys[0], tuple))
    if texts is None or not plain_keys or not isinstance(query, sa.Select):
        _known.setdefault(query, {})  # a query that is built for one use is never prepared
        return list(connection.execute(query, {"keys": keys} if keys else None).all())
    count = 1 << (len(keys) - 1).bit_length() if keys else 0
    text = connection.dialect.name, count
    if text not in texts:
        texts[text] = _Prepared(query, connection.dialect, count)
    return texts[text].run(connection, keys)
