"""What the tables are built from."""

from collections.abc import Iterator
from enum import Enum, StrEnum, auto
from functools import partial
from types import NoneType
from typing import Any, get_args

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from hostler.ledger.columns import TABLE_OPTIONS, Choice, Id, Packed

metadata = sa.MetaData(
    naming_convention={
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
    }
)
_PLAIN = {str: Id, int: sa.Integer, float: sa.Double, bool: sa.Boolean}


class Mark(Enum):
    """What a column that names a server or an account means for its row when that goes."""

    KEEPS_SERVER = auto()  # it speaks of a guest that may still exist, so the purge must wait
    GOES_WITH_SERVER = auto()
    OUTLASTS_SERVER = auto()
    GOES_WITH_PROJECT = auto()
    GOES_WITH_USER = auto()


def new_table(name: str, *parts: Any, **marks: Mark) -> sa.Table:
    return sa.Table(name, metadata, *parts, info=marks, **TABLE_OPTIONS)


optional = partial(sa.Column, nullable=True)
required = partial(sa.Column, nullable=False)
key = partial(sa.Column, primary_key=True)


def fields(value: type[Struct], by: str = "id", **columns: Any) -> Iterator[sa.Column[Any]]:
    """A column for each field. `columns` has the type, or the whole column, of those that differ.

    `by` is the key. Text is an `Id`, a value of several parts is packed, and what may be None may
    be NULL.
    """
    for field in msgspec.structs.fields(value):
        nullable = NoneType in get_args(field.type)
        hint = get_args(field.type)[0] if nullable else field.type
        given = columns.get(field.name, _PLAIN.get(hint))
        if given is None:
            is_choice = isinstance(hint, type) and issubclass(hint, StrEnum)
            given = Choice(hint) if is_choice else Packed(hint)
        if field.name == by and not isinstance(given, sa.Column):
            given = key(by, given)
        elif not isinstance(given, sa.Column):
            given = optional(field.name, given, nullable=nullable)
        yield given


def indexes(*columns: str) -> list[sa.Index]:
    return [sa.Index(None, column) for column in columns]


def marked(mark: Mark) -> list[sa.Column[Any]]:
    tables = metadata.tables.values()
    return [table.c[name] for table in tables for name, its in table.info.items() if its is mark]
