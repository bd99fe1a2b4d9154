"""Writing many rows at once, in the way that is quickest on each database.

A server gets the rows as one JSON text to a statement, since the drivers would send each row by
itself. SQLite has no round trip to save. The rows of one call all name the same columns.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from hostler.ledger.columns import TABLE_OPTIONS
from hostler.ledger.session import Reader

Rows = Sequence[Mapping[str, Any]]

# Fewer rows go one by one, and more go in several statements.
_FEWEST_AS_JSON, _MOST_AS_JSON = 4, 500
_MOST_JSON_BYTES = 4 * 1024 * 1024  # well under MariaDB's usual max_allowed_packet


def insert(db: Reader, table: sa.Table, rows: Rows) -> None:
    if rows:
        _run(db, _insert(db.connection.dialect, table, tuple(rows[0])), rows)


def update(db: Reader, table: sa.Table, key: str, rows: Rows) -> int:
    """Set the other columns of the row that each key names. Returns how many rows matched.

    Of rows with one key, the last counts.
    """
    if not rows:
        return 0
    statement = _update(db.connection.dialect, table, key, tuple(rows[0]), None)
    return _run(db, statement, list({row[key]: row for row in rows}.values()))


def increase(
    db: Reader, table: sa.Table, key: str, rows: Rows, limits: tuple[tuple[str, str], ...] = ()
) -> int:
    """As `update`, but adds to the columns. No two rows have one key.

    `limits` pairs a column with the one that caps it. A row that would rise past a cap is left
    as it is, and does not count as matched.
    """
    if not rows:
        return 0
    return _run(db, _update(db.connection.dialect, table, key, tuple(rows[0]), limits), rows)


class _Statement(NamedTuple):
    names: tuple[str, ...]
    converters: list[tuple[int, Callable[[Any], Any]]]  # each with its column's position
    for_one: str
    for_json: str | None


def _run(db: Reader, statement: _Statement, rows: Rows) -> int:
    values = []
    for row in rows:
        stored = list(map(row.__getitem__, statement.names))
        for position, convert in statement.converters:
            if stored[position] is not None:
                stored[position] = convert(stored[position])
        values.append(tuple(stored))
    if statement.for_json and len(values) >= _FEWEST_AS_JSON:
        return _send_json(db, statement.for_json, values)
    if db.connection.dialect.name == "sqlite":
        return db.connection.exec_driver_sql(statement.for_one, values).rowcount
    named = [dict(zip(statement.names, row, strict=True)) for row in values]
    return db.connection.exec_driver_sql(statement.for_one, named).rowcount


def _send_json(db: Reader, sql: str, values: list[tuple[Any, ...]]) -> int:
    if len(values) <= _MOST_AS_JSON:
        text = msgspec.json.encode(values)
        if len(text) <= _MOST_JSON_BYTES or len(values) == 1:
            return db.connection.exec_driver_sql(sql, (text.decode(),)).rowcount
    half = len(values) // 2
    return _send_json(db, sql, values[:half]) + _send_json(db, sql, values[half:])


@lru_cache(maxsize=256)
def _insert(dialect: sa.Dialect, table: sa.Table, names: tuple[str, ...]) -> _Statement:
    quote = dialect.identifier_preparer.quote
    into = f"INSERT INTO {quote(table.name)} ({', '.join(map(quote, names))})"
    for_one = f"{into} VALUES ({', '.join(_parameters(dialect, names).values())})"
    for_json = None
    if dialect.name != "sqlite":
        source, given = _json_rows(dialect, table, names)
        for_json = f"{into} SELECT {', '.join(given.values())} FROM {source}"
    return _Statement(names, _converters(dialect, table, names), for_one, for_json)


@lru_cache(maxsize=256)
def _update(
    dialect: sa.Dialect,
    table: sa.Table,
    key: str,
    names: tuple[str, ...],
    limits: tuple[tuple[str, str], ...] | None,
) -> _Statement:
    """With limits, even none, the values are added to those that are stored."""
    quote = dialect.identifier_preparer.quote
    target = quote(table.name)

    def changes(given: dict[str, str]) -> str:
        form = "{0} = {1}" if limits is None else "{0} = {0} + {1}"
        return ", ".join(form.format(quote(name), given[name]) for name in names if name != key)

    def guards(given: dict[str, str]) -> str:
        return "".join(
            f" AND ({quote(name)} + {given[name]} <= {quote(cap)} OR {given[name]} <= 0)"
            for name, cap in limits or ()
        )

    one = _parameters(dialect, names)
    for_one = f"UPDATE {target} SET {changes(one)} WHERE {quote(key)} = {one[key]}{guards(one)}"
    for_json = None
    if dialect.name != "sqlite":
        source, given = _json_rows(dialect, table, names)
        if dialect.name == "postgresql":
            # With a plain "=", the planner may hash the whole table to find a few rows.
            found = f"{quote(key)} = ANY(ARRAY[{given[key]}])"
            for_json = f"UPDATE {target} SET {changes(given)} FROM {source} WHERE {found}"
        else:
            joined = f"{source} STRAIGHT_JOIN {target}"
            for_json = f"UPDATE {joined} SET {changes(given)} WHERE {quote(key)} = {given[key]}"
        for_json += guards(given)
    return _Statement(names, _converters(dialect, table, names), for_one, for_json)


def _parameters(dialect: sa.Dialect, names: tuple[str, ...]) -> dict[str, str]:
    if dialect.name == "sqlite":
        return {name: f"?{number}" for number, name in enumerate(names, 1)}
    return {name: f"%({name})s" for name in names}


def _json_rows(
    dialect: sa.Dialect, table: sa.Table, names: tuple[str, ...]
) -> tuple[str, dict[str, str]]:
    """SQL that reads a JSON array of arrays as a table, and for each column SQL for its value."""
    kinds = [table.c[name].type.compile(dialect) for name in names]
    # Texts keep their length here, so that their column refuses one that is too long.
    texts = [kind.startswith("VARCHAR") or kind.endswith("TEXT") for kind in kinds]
    if dialect.name == "postgresql":
        return "jsonb_array_elements(CAST(%s AS JSONB)) AS given", {
            name: f"(given ->> {at})" if texts[at] else f"CAST(given ->> {at} AS {kinds[at]})"
            for at, name in enumerate(names)
        }
    text = f"LONGTEXT CHARACTER SET utf8mb4 COLLATE {TABLE_OPTIONS['mysql_collate']}"
    # JSON_TABLE would cut a number down to fit. Read wide, it is refused by its column instead.
    kinds = ["DECIMAL(65)" if kind in ("INTEGER", "BIGINT") else kind for kind in kinds]
    parts = (f"c{at} {text if texts[at] else kind} PATH '$[{at}]'" for at, kind in enumerate(kinds))
    source = f"JSON_TABLE(%s, '$[*]' COLUMNS ({', '.join(parts)})) AS given"
    return source, {name: f"given.c{at}" for at, name in enumerate(names)}


def _converters(
    dialect: sa.Dialect, table: sa.Table, names: tuple[str, ...]
) -> list[tuple[int, Callable[[Any], Any]]]:
    found = (table.c[name].type.dialect_impl(dialect).bind_processor(dialect) for name in names)
    return [(position, convert) for position, convert in enumerate(found) if convert]
