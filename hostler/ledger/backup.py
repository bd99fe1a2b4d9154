"""Copying every row out of the ledger, and back into one."""

from collections.abc import Iterable, Iterator
from typing import BinaryIO

import sqlalchemy as sa

from hostler.ledger import backup_file, schema, thaw
from hostler.ledger.backup_file import Header, Page
from hostler.ledger.ledger import Ledger
from hostler.ledger.session import Reader, Transaction
from hostler.ledger.version import SCHEMA_VERSION
from hostler.model.errors import Conflict, Invalid

_PAGE_ROWS = 200


def _as_stored(table: sa.Table) -> sa.TableClause:
    """Packed values pass through as text, so that a later release's fields are not dropped."""
    kinds = {c.name: sa.Text if isinstance(c.type, sa.TypeDecorator) else c.type for c in table.c}
    return sa.table(table.name, *(sa.column(name, kind) for name, kind in kinds.items()))


_TABLES = {
    str(name): _as_stored(table)
    for name, table in schema.metadata.tables.items()
    if table is not schema.changes  # a restore has every reader of the feed start afresh
}
_COLUMNS = {name: [str(c.name) for c in table.c] for name, table in _TABLES.items()}


def save(ledger: Ledger, file: BinaryIO) -> int:
    """The ledger at one instant, holding up no writer. Returns the number of rows."""
    with ledger.snapshot() as db:
        if (found := _schema_of(db)) != SCHEMA_VERSION:
            raise Conflict(
                f"the ledger has schema {found}, and this release backs up {SCHEMA_VERSION}; "
                "use the release that last migrated it"
            )
        return backup_file.write(file, Header(found, ledger.clock(), _COLUMNS), _pages(db))


def verify(file: BinaryIO) -> Header:
    """Raises unless this release can restore all of it."""
    header, pages = backup_file.read(file)
    for _ in pages:
        pass
    if (header.schema, header.columns) != (SCHEMA_VERSION, _COLUMNS):
        raise Invalid(
            f"{file.name} has another release's schema ({header.schema[:32]}); restore it with "
            "the release that wrote it, and then run `hostler db sync`"
        )
    return header


def restore(ledger: Ledger, file: BinaryIO, overwrite: bool) -> thaw.Thawed:
    """All or nothing. Call `verify` first."""
    with ledger.transaction() as tx:
        if (found := _schema_of(tx)) != SCHEMA_VERSION:
            raise Conflict(f"the ledger has schema {found}; restore into a new database")
        if not overwrite and _is_in_use(tx):
            raise Conflict(
                f"{ledger.database.label} already holds a ledger; to replace it, add --overwrite"
            )
        replaced = thaw.high_water(tx)
        header, pages = backup_file.read(file)
        try:
            _replace_rows(tx, pages)
        except sa.exc.StatementError as error:
            if isinstance(error, sa.exc.OperationalError | sa.exc.InterfaceError):
                raise
            raise Invalid(
                f"{file.name} has rows that the database refuses; nothing was changed"
            ) from error
        return thaw.thaw(tx, replaced, header.taken_at)


def _schema_of(db: Reader) -> str:
    return str(db.execute(sa.text("SELECT version_num FROM alembic_version")).scalar())


def _pages(db: Reader) -> Iterator[Page]:
    for name, table in _TABLES.items():
        with db.execute(sa.select(table).execution_options(yield_per=_PAGE_ROWS)) as result:
            for rows in result.partitions():
                yield Page(name, [list(row) for row in rows])


def _is_in_use(db: Reader) -> bool:
    telling = (schema.servers, schema.hosts, schema.users, schema.images, schema.flavors)
    return any(db.execute(sa.select(table.c.id).limit(1)).first() for table in telling)


def _replace_rows(tx: Transaction, pages: Iterable[Page]) -> None:
    # The counter's row stays, since other writers wait on it.
    for table in schema.metadata.tables.values():
        if table is not schema.counter:
            tx.execute(table.delete())
    for page in pages:
        if page.table != schema.counter.name:
            rows = [dict(zip(_COLUMNS[page.table], row, strict=True)) for row in page.rows]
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
