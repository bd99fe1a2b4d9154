"""Copying every row out of the ledger, and back into one.

The backup file is the same for every database. It is gzipped lines of JSON: a header, the rows in
pages, and an end that counts them. Gzip's checksum shows damage, and the end what is missing.
"""

import gzip
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import msgspec
import sqlalchemy as sa
from msgspec import Struct

from hostler.ledger import schema
from hostler.ledger.backup import restore as backup_restore
from hostler.ledger.engine import open_database
from hostler.ledger.engine.base import Database
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations import migrate
from hostler.ledger.migrations.version import SCHEMA_VERSION, require_current, schema_of
from hostler.ledger.schema import networking
from hostler.ledger.schema.networking import ovn_status
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import Conflict, Invalid
from hostler.model.networking.declared import OPERATOR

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


def write_file(file: BinaryIO, header: Header, pages: Iterable[Page]) -> int:
    """Returns the number of rows."""
    rows = 0
    with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as packed:
        packed.write(_MAGIC + _line(header))
        for page in pages:
            packed.write(_line(page))
            rows += len(page.rows)
        packed.write(_line(_End(rows)))
    return rows


def is_backup(file: BinaryIO) -> bool:
    file.seek(0)
    try:
        return gzip.GzipFile(fileobj=file, mode="rb").read(len(_MAGIC)) == _MAGIC
    except (OSError, EOFError, zlib.error):
        return False


def read_file(file: BinaryIO) -> tuple[Header, Iterator[Page]]:
    """The pages are known to be sound only once the last has been read."""
    if not is_backup(file):
        raise Invalid(f"{file.name} is not a backup from `hostler db backup`, or is damaged")
    file.seek(0)
    packed = gzip.GzipFile(fileobj=file, mode="rb")
    with _refusing_damage(file):
        packed.read(len(_MAGIC))
        header = msgspec.json.decode(packed.readline(_LONGEST_LINE), type=Header)
    return header, _read_pages(file, packed, header)


def _read_pages(file: BinaryIO, packed: gzip.GzipFile, header: Header) -> Iterator[Page]:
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


_PAGE_ROWS = 200
_SECRETS = {(schema.servers.name, "admin_pass")}  # saved as NULL


def _as_stored(table: sa.Table) -> sa.TableClause:
    """Packed values pass through as text, with no need to decode them."""
    kinds = {c.name: sa.Text if isinstance(c.type, sa.TypeDecorator) else c.type for c in table.c}
    return sa.table(table.name, *(sa.column(name, kind) for name, kind in kinds.items()))


def _saved_tables(metadata: sa.MetaData) -> dict[str, sa.TableClause]:
    # A restore has every reader of the change log start afresh, and no controller outlives it.
    unsaved = (schema.changes.name, schema.controllers.name, "alembic_version")
    return {str(name): _as_stored(t) for name, t in metadata.tables.items() if name not in unsaved}


def _columns(tables: dict[str, sa.TableClause]) -> dict[str, list[str]]:
    return {name: [str(c.name) for c in table.c] for name, table in tables.items()}


_TABLES = _saved_tables(schema.metadata)
_BOOKKEEPING = {
    table.name for table in (schema.counter, schema.processes, schema.cells, ovn_status)
}
# Any conductor that starts stores its declared networks in these.
_OF_SECTIONS = {networking.networks, networking.subnets, networking.rbac_policies}
_OF_SECTIONS.add(networking.networking_usage)
_COLUMNS = _columns(_TABLES)


def save(ledger: Ledger, file: BinaryIO) -> int:
    """The ledger at one instant, holding up no writer. Returns the number of rows.

    One that has yet to be migrated is saved as its own release would save it.
    """
    with ledger.read() as db:
        found = schema_of(db)
    if found and found != SCHEMA_VERSION and found in migrate.earlier_schemas():
        tables = _earlier_tables(ledger, found)
    else:
        found, tables = require_current(ledger), _TABLES
    with ledger.snapshot() as db:
        began_at = db.execute(sa.select(tables[schema.counter.name])).one()._mapping.get("began_at")
        header = Header(found, ledger.clock(), _columns(tables), began_at)
        return write_file(file, header, _pages(db, tables))


def verify(file: BinaryIO) -> Header:
    """Raises unless it is whole, and of this release or an earlier one."""
    header, pages = read_file(file)
    for _ in pages:
        pass
    is_current = (header.schema, header.columns) == (SCHEMA_VERSION, _COLUMNS)
    if not is_current and header.schema not in migrate.earlier_schemas():
        raise Invalid(
            f"{file.name} has another release's schema ({header.schema[:32]}), which this one "
            "does not know; restore it with the release that wrote it, or a later one"
        )
    return header


def restore(
    ledger: Ledger, file: BinaryIO, check: Callable[[Transaction], None] = lambda _: None
) -> backup_restore.Restored:
    """All or nothing. Call `verify` first. `check` may refuse, under the write lock."""
    require_current(ledger)
    header, pages = read_file(file)
    with ExitStack() as stack:
        if header.schema != SCHEMA_VERSION:
            pages = _pages(stack.enter_context(_migrated(file, header, pages)), _TABLES)
        with ledger.transaction() as tx:
            check(tx)
            replaced = backup_restore.highest_generation_in(tx)
            with _refusing_bad_rows(file):
                _replace_rows(tx, pages)
            return backup_restore.after_restore(tx, replaced, header.taken_at)


def is_in_use(db: Reader) -> bool:
    """Whether the database, of whichever schema, holds anything that a restore would destroy."""
    names = set(sa.inspect(db.connection).get_table_names()) & _TABLES.keys() - _BOOKKEEPING
    tables = (schema.metadata.tables[name] for name in names)
    return any(
        db.exists(table, *([table.c.project_id != OPERATOR] if table in _OF_SECTIONS else []))
        for table in tables
    )


def _earlier_tables(ledger: Ledger, revision: str) -> dict[str, sa.TableClause]:
    """From a scratch ledger, since MariaDB would tell no boolean from a number."""
    with _scratch() as scratch, scratch.writing() as connection:
        tables = _saved_tables(_create_tables(connection, revision))
    with ledger.read() as db:
        found = sa.inspect(db.connection).get_multi_columns()
    names = {table: {column["name"] for column in some} for (_, table), some in found.items()}
    if any(names.get(name) != set(table.c.keys()) for name, table in tables.items()):
        raise Conflict(
            f"The migration of {ledger.database.label} has not ended. Run `hostler db sync` first."
        )
    return tables


@contextmanager
def _scratch() -> Iterator[Database]:
    with (
        TemporaryDirectory(prefix="hostler-scratch-") as folder,
        closing(open_database(f"sqlite:///{folder}/ledger.db")) as scratch,
    ):
        yield scratch


def _create_tables(connection: sa.Connection, revision: str) -> sa.MetaData:
    migrate.run_migrations(connection, revision)
    metadata = sa.MetaData()
    metadata.reflect(connection)
    return metadata


@contextmanager
def _migrated(file: BinaryIO, header: Header, pages: Iterable[Page]) -> Iterator[Reader]:
    """An earlier release's rows go through the same migrations as its ledger, in a scratch one."""
    with _scratch() as scratch:
        with scratch.writing() as connection:
            then, db = _create_tables(connection, header.schema), Reader(connection)
            db.execute(then.tables[schema.counter.name].delete())
            for name, columns in header.columns.items():
                if name not in then.tables or set(columns) != set(then.tables[name].c.keys()):
                    raise Invalid(f"{file.name} lacks the tables of schema {header.schema}")
            with _refusing_bad_rows(file):
                for page in pages:
                    db.execute_many(then.tables[page.table].insert(), _named(page, header.columns))
            migrate.run_migrations(connection, "head")
        with scratch.snapshot() as connection:
            yield Reader(connection)


@contextmanager
def _refusing_bad_rows(file: BinaryIO) -> Iterator[None]:
    try:
        yield
    except (sa.exc.OperationalError, sa.exc.InterfaceError):
        raise
    except sa.exc.StatementError as error:
        raise Invalid(
            f"{file.name} has rows that the database refuses; nothing was changed"
        ) from error


def _named(page: Page, columns: dict[str, list[str]]) -> list[dict[str, Any]]:
    return [dict(zip(columns[page.table], row, strict=True)) for row in page.rows]


def _pages(db: Reader, tables: dict[str, sa.TableClause]) -> Iterator[Page]:
    for name, table in tables.items():
        saved = (sa.null().label(c.name) if (name, c.name) in _SECRETS else c for c in table.c)
        with db.execute(sa.select(*saved).execution_options(yield_per=_PAGE_ROWS)) as result:
            for rows in result.partitions():
                yield Page(name, [list(row) for row in rows])


def _replace_rows(tx: Transaction, pages: Iterable[Page]) -> None:
    # The write lock's row stays, since other writers wait on it. A revoked token stays revoked.
    for table in schema.metadata.tables.values():
        if table not in (schema.counter, schema.revoked_tokens):
            tx.delete(table)
    revoked = set(tx.scalars(sa.select(schema.revoked_tokens.c.audit_id)))
    for page in pages:
        rows = _named(page, _COLUMNS)
        if page.table == schema.revoked_tokens.name:
            rows = [row for row in rows if row["audit_id"] not in revoked]
        if page.table != schema.counter.name:
            tx.execute_many(_TABLES[page.table].insert(), rows)
    if tx.connection.dialect.name == "postgresql":
        _advance_sequences(tx)


def _advance_sequences(tx: Transaction) -> None:
    """Never backwards: a rollback would not undo it."""
    for table in schema.metadata.tables.values():
        if (column := table.autoincrement_column) is not None:
            sequence = sa.func.pg_get_serial_sequence(table.name, column.name)
            highest = sa.func.greatest(sa.func.max(column), sa.func.nextval(sequence))
            tx.execute(sa.select(sa.func.setval(sequence, highest)))
