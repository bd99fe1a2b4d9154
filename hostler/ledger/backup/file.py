"""The backup file, which is the same for every database.

It is gzipped lines of JSON: a header, the rows in pages, and an end that counts them. Gzip's
checksum shows damage, and the end shows that nothing is missing.
"""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import msgspec
from msgspec import Struct

from hostler.model.errors import Invalid

_MAGIC = b"hostler-backup 1\n"
_LONGEST_LINE = 1 << 30


class Header(Struct, frozen=True):
    schema: str
    taken_at: float
    columns: dict[str, list[str]]  # by table
    began_at: float | None = None  # of its ledger's history, which it tells from any other


class Page(Struct, frozen=True, tag=True):
    table: str
    rows: list[list[Any]]


class _End(Struct, frozen=True, tag=True):
    rows: int


def write(file: BinaryIO, header: Header, pages: Iterable[Page]) -> int:
    """Returns the number of rows."""
    rows = 0
    with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as packed:
        packed.write(_MAGIC + _line(header))
        for page in pages:
            packed.write(_line(page))
            rows += len(page.rows)
        packed.write(_line(_End(rows)))
    return rows


def begins_like_one(file: BinaryIO) -> bool:
    file.seek(0)
    try:
        return gzip.GzipFile(fileobj=file, mode="rb").read(len(_MAGIC)) == _MAGIC
    except (OSError, EOFError, zlib.error):
        return False


def read(file: BinaryIO) -> tuple[Header, Iterator[Page]]:
    """The pages are known to be sound only once the last has been read."""
    if not begins_like_one(file):
        raise Invalid(f"{file.name} is not a backup from `hostler db backup`, or is damaged")
    file.seek(0)
    packed = gzip.GzipFile(fileobj=file, mode="rb")
    with _refusing_damage(file):
        packed.read(len(_MAGIC))
        header = msgspec.json.decode(packed.readline(_LONGEST_LINE), type=Header)
    return header, _pages(file, packed, header)


def _pages(file: BinaryIO, packed: gzip.GzipFile, header: Header) -> Iterator[Page]:
    decode, rows = msgspec.json.Decoder(Page | _End).decode, 0
    with _refusing_damage(file):
        while isinstance(page := decode(packed.readline(_LONGEST_LINE)), Page):
            width = len(header.columns.get(page.table, ()))
            if not width or any(len(row) != width for row in page.rows):
                raise ValueError("some rows do not suit their table")
            rows += len(page.rows)
            yield page
        if packed.read(1) or page.rows != rows:  # the read also has gzip compare its checksum
            raise ValueError("it does not have the rows that were written")


@contextmanager
def _refusing_damage(file: BinaryIO) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, zlib.error, ValueError, RecursionError) as error:
        raise Invalid(
            f"{file.name} is damaged or cut short ({error}); nothing was changed"
        ) from None


def _line(value: Struct) -> bytes:
    return msgspec.json.encode(value) + b"\n"
