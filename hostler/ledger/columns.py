"""Column types that hold the model's values, alike on every database.

They give their processors themselves, which spares two calls for each value of each row.
"""

from collections.abc import Callable
from enum import StrEnum
from functools import cache, lru_cache
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import mysql

Time: sa.Double[float] = sa.Double()  # seconds since the epoch
Id = sa.String(64)
Name = sa.String(255)
LongText = sa.Text().with_variant(mysql.LONGTEXT(), "mysql", "mariadb")
Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")  # SQLite counts only INTEGER keys

# MariaDB's default collation ignores letter case and trailing spaces; the others do not.
TABLE_OPTIONS: dict[str, Any] = {
    "mysql_engine": "InnoDB",
    "mysql_charset": "utf8mb4",
    "mysql_collate": "utf8mb4_nopad_bin",
}

_LONG_TEXT = 32 * 1024  # few of these are cached, since users can make any number


class Packed(sa.TypeDecorator[Any]):
    """A typed value, stored as JSON text.

    With `shared`, equal texts read as one object. That suits values that many rows repeat.
    """

    impl = LongText
    cache_ok = True

    def __init__(self, kind: Any, shared: bool = False) -> None:
        super().__init__()
        self.kind, self.shared = kind, shared

    def bind_processor(self, dialect: sa.Dialect) -> Callable[[Any], str | None]:
        encode = msgspec.json.encode
        return lambda value: None if value is None else encode(value).decode()

    def result_processor(self, dialect: sa.Dialect, coltype: object) -> Callable[[Any], Any]:
        return _decoder(self.kind, self.shared)


@cache
def _decoder(kind: Any, shared: bool) -> Callable[[str | None], Any]:
    decode = msgspec.json.Decoder(kind).decode
    if not shared:
        return lambda text: text and decode(text)
    short, long = lru_cache(maxsize=1024)(decode), lru_cache(maxsize=4)(decode)
    return lambda text: text and (short(text) if len(text) < _LONG_TEXT else long(text))


class Choice(sa.TypeDecorator[Any]):
    """An enumeration, stored as text so that a new member needs no migration."""

    impl = sa.String(32)
    cache_ok = True

    def __init__(self, kind: type[StrEnum]) -> None:
        super().__init__()
        self.kind = kind

    def bind_processor(self, dialect: sa.Dialect) -> Callable[[Any], str | None]:
        return lambda value: None if value is None else str(value)

    def result_processor(self, dialect: sa.Dialect, coltype: object) -> Callable[[Any], Any]:
        return ({None: None} | {member.value: member for member in self.kind}).__getitem__
