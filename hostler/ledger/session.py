"""The handles that the ledger's functions take. Code outside the ledger only passes them on."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import sqlalchemy as sa
from msgspec import Struct

from hostler.model.recovery import Recovery

Row: TypeAlias = "sa.Row[*tuple[Any, ...]]"
Condition = sa.ColumnElement[bool]
T = TypeVar("T")


class Reader:
    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection

    def execute(
        self, statement: sa.Executable, parameters: Mapping[str, Any] | None = None
    ) -> "sa.CursorResult[*tuple[Any, ...]]":
        return self.connection.execute(statement, parameters)

    def execute_many(self, statement: sa.Executable, rows: Sequence[Mapping[str, Any]]) -> int:
        """Run a statement once for each row, and count the rows that it matched."""
        return self.connection.execute(statement, rows).rowcount if rows else 0

    def scalar(self, query: sa.Select[T], **parameters: Any) -> T | None:
        return self.connection.scalar(query, parameters)

    def scalars(self, query: sa.Executable, **parameters: Any) -> list[Any]:
        return list(self.execute(query, parameters).scalars())

    def count(self, table: sa.Table, *conditions: Condition, **equal: Any) -> int:
        query = sa.select(sa.func.count()).select_from(table).filter_by(**equal)
        return self.scalar(query.where(*conditions)) or 0

    def exists(self, table: sa.Table, *conditions: Condition, **equal: Any) -> bool:
        query = sa.select(sa.literal(1)).select_from(table).filter_by(**equal)
        return bool(self.scalar(query.where(*conditions).limit(1)))


class Transaction(Reader):
    """The ledger's one writing transaction: no other is open while this one is."""

    def __init__(self, connection: sa.Connection, revision: int, now: float) -> None:
        super().__init__(connection)
        self.revision = revision  # the newest; after the commit, this transaction's own
        self.now = now
        self.began_at: float | None = None  # these three are as in the write lock's row
        self.signing_key = ""
        self.recovery: Recovery | None = None
        self.rewound_because: str | None = None  # if this transaction has found that out
        self.changed_hosts: set[str] = set()
        self.changed_leases: set[str] = set()
        self.changed_blockers: set[str] = set()
        self.changed_networking: set[tuple[str, str]] = set()

    def update(self, table: sa.Table, *conditions: Condition, **values: Any) -> int:
        """Returns how many rows matched."""
        return self.execute(table.update().where(*conditions).values(values)).rowcount

    def delete(self, table: sa.Table, *conditions: Condition, **equal: Any) -> int:
        return self.execute(table.delete().filter_by(**equal).where(*conditions)).rowcount

    def touch_hosts(self, names: Iterable[str]) -> None:
        """Note that something a placement rule reads has changed for these hosts."""
        self.changed_hosts.update(names)

    def touch_leases(self, ids: Iterable[str]) -> None:
        """Note that these leases, their bookings or their servers' claims have changed."""
        self.changed_leases.update(ids)

    def touch_blocker(self, id_: str) -> None:
        """Note that this image or project may have begun, or ceased, to block leases."""
        self.changed_blockers.add(id_)

    def touch_networking(self, kind: str, ids: Iterable[str]) -> None:
        """Note that what OVN must be told of these resources may have changed."""
        self.changed_networking.update((kind, id_) for id_ in ids)


class Change(Struct, frozen=True, omit_defaults=True):
    """What one revision touched. A reader fetches the named things afresh."""

    hosts: tuple[str, ...] = ()
    leases: tuple[str, ...] = ()
    blockers: tuple[str, ...] = ()  # ids of images and projects
