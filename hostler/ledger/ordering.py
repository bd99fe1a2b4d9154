"""Reading on from a marker, in any order."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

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
