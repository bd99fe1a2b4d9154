"""Column types that hold the model's values, alike on every database."""

from enum import StrEnum
from functools import lru_cache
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
        decode = msgspec.json.Decoder(kind).decode
        self._decode = lru_cache(maxsize=1024)(decode) if shared else decode
        self._decode_long = lru_cache(maxsize=4)(decode) if shared else decode

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        return None if value is None else msgspec.json.encode(value).decode()

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        if value is None:
            return None
        return self._decode(value) if len(value) < _LONG_TEXT else self._decode_long(value)


class Choice(sa.TypeDecorator[Any]):
    """An enumeration, stored as text so that a new member needs no migration."""

    impl = sa.String(32)
    cache_ok = True

    def __init__(self, kind: type[StrEnum]) -> None:
        super().__init__()
        self.kind = kind
        self._members = {member.value: member for member in kind}

    def process_bind_param(self, value: StrEnum | None, dialect: sa.Dialect) -> str | None:
        return None if value is None else str(value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> StrEnum | None:
        return None if value is None else self._members[value]
