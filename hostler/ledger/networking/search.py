"""Finding a page of any resource. In the order of ids, its cost does not grow with the table."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

import msgspec
import sqlalchemy as sa

from hostler.ledger import records
from hostler.ledger.columns import Packed
from hostler.ledger.networking.resources import R, Resources
from hostler.ledger.session import Condition, Reader
from hostler.model.networking.searches import Search

Place = Sequence[Any]  # where a resource sorts: a value for each field of the order


def plain_fields(rows: Resources[R]) -> Mapping[str, type]:
    """Those that the database can compare and sort, each with the type of its values."""
    return {
        column.name: column.type.python_type
        if isinstance(column.type, sa.Boolean | sa.Integer | sa.Double)
        else str
        for column in rows.table.c
        if not isinstance(column.type, Packed)
    }


def owned_by(rows: Resources[R], project_id: str) -> Condition:
    return rows.table.c.project_id == project_id


def is_in(db: Reader, rows: Resources[R], id_: str, scopes: Sequence[Condition]) -> bool:
    return bool(scopes) and db.exists(rows.table, records.unindexed(sa.or_(*scopes)), id=id_)


def place_of(db: Reader, rows: Resources[R], search: Search, id_: str) -> Place | None:
    values = (value.label(None) for value, _ in _terms(db, rows.table, search))
    return db.execute(sa.select(*values).where(rows.table.c.id == id_)).first()


def page(
    db: Reader,
    rows: Resources[R],
    search: Search,
    more: Sequence[Condition],
    scopes: Sequence[Condition] | None,
    after: Place | None,
    most: int,
) -> list[tuple[R, Place]]:
    """Those that meet the search and `more`, and are in any of the scopes. None is everywhere.

    Each scope is read by itself. Joined by OR, they would be read whole and then sorted.
    """
    table, terms = rows.table, _terms(db, rows.table, search)
    query = rows.records.select.add_columns(*(value.label(None) for value, _ in terms))
    query = query.where(*_conditions(db, table, search), *more)
    if after is not None:
        query = query.where(records.after(terms, after))
    query = query.order_by(*records.order_by(terms)).limit(_limit(db, most))
    if scopes is None:
        queries = [query]
    elif not _narrow_filters(table, search):
        queries = [query.where(scope) for scope in scopes]
    else:
        queries = [query.where(records.unindexed(sa.or_(*scopes)))]
    found = list({row.id: row for each in queries for row in db.execute(each)}.values())
    for position, (_, descending) in enumerate(reversed(terms), 1):
        found.sort(key=itemgetter(-position), reverse=descending)
    del found[most:]
    places = (row[-len(terms) :] for row in found)
    return list(zip(rows.records.values(found), places, strict=True))


def _limit(db: Reader, most: int) -> Any:
    """Until it has analysed a grown table, PostgreSQL expects few rows and would sort them all.

    With a limit that it cannot see, it plans for a tenth of them, and so reads them in order.
    """
    is_postgresql = db.connection.dialect.name == "postgresql"
    return sa.select(sa.literal(most)).scalar_subquery() if is_postgresql else most


def _narrow_filters(table: sa.Table, search: Search) -> set[str]:
    """Most rows have no name and no device, so a search for those is not narrow."""
    fields = _narrow_fields(table).intersection(search.filters)
    return {field for field in fields if "" not in search.filters[field]}


@cache
def _narrow_fields(table: sa.Table) -> set[str]:
    """A value of one is had by few rows, so its index beats a project's."""
    keys = [*table.indexes, *table.constraints]
    columns = [list(key.columns) for key in keys if isinstance(key, sa.Index | sa.UniqueConstraint)]
    return {"id", *(first.name for first, *rest in columns if not rest or rest[-1].name != "id")}


def _conditions(db: Reader, table: sa.Table, search: Search) -> Iterator[Condition]:
    def has(tag: str) -> Condition:
        text, dialect = msgspec.json.encode(tag).decode(), db.connection.dialect.name
        return sa.or_(*(records.holds(table.c.tags, before + text, dialect) for before in "[,"))

    leading = _narrow_filters(table, search) or search.filters.keys() - _narrow_fields(table)
    for field, values in search.filters.items():
        condition = table.c[field].in_(values)
        yield condition if field in leading else records.unindexed(condition)
    yield from map(has, search.all_tags)
    yield from (~has(tag) for tag in search.no_tag)
    if search.any_tag:
        yield sa.or_(*map(has, search.any_tag))
    if search.not_all_tags:
        yield ~sa.and_(*map(has, search.not_all_tags))
    if search.changed_since is not None:
        yield table.c.updated_at >= search.changed_since


def _terms(db: Reader, table: sa.Table, search: Search) -> list[records.Term]:
    return [(_sortable(db, table.c[field]), descending) for field, descending in search.order]


def _sortable(db: Reader, column: sa.Column[Any]) -> sa.ColumnElement[Any]:
    """It is never NULL, and sorts in the database as it does in Python."""
    if column.name == "id" or isinstance(column.type, sa.Double):
        return column
    if isinstance(column.type, sa.Boolean):
        return sa.case((column, 1), else_=0)
    if isinstance(column.type, sa.Integer):
        return sa.func.coalesce(column, -1)
    text = sa.func.coalesce(sa.type_coerce(column, sa.Text), "")
    return records.by_code_point(text, db.connection.dialect.name)
