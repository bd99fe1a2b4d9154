"""Which conductors and schedulers use the ledger, so that it is not replaced under them.

Each process keeps a row fresh, and removes it when it stops. Unlike its heartbeat as a service,
this needs no broker.
"""

import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import sqlalchemy as sa

from hostler.ledger.engine.base import Database
from hostler.ledger.migrations import version
from hostler.ledger.schema import controllers, processes
from hostler.ledger.session import Reader, Row, Transaction
from hostler.model.errors import Conflict, Unavailable
from hostler.model.hosts import Role
from hostler.runtime import health

if TYPE_CHECKING:
    from hostler.ledger.ledger import Ledger

_FORGOTTEN_SECONDS = 86_400  # the row of one that was killed
_MOST_NAMED = 5
_INTERVALS_WATCHED = 1.5
_LOOKS, _LOOK_SECONDS = 10, 0.1


class Controller:
    def __init__(self, ledger: "Ledger", role: Role, name: str) -> None:
        self._ledger = ledger
        self._row = {"id": str(uuid.uuid4()), "role": role, "name": name}
        self._is_mine = controllers.c.id == self._row["id"]

    def check(self) -> None:
        """Call this every report interval. It is also what `/healthcheck` knows of the database."""
        with health.watching("database"):
            self._ledger.write(self._report)
            self._ledger.database.check_space()

    def sign_on(self) -> None:
        """Only a refusal ends the start. With a full disk, a conductor still serves reads."""
        try:
            self.check()
        except Unavailable as error:
            if error.transient is False:
                raise

    def _report(self, tx: Transaction) -> None:
        if not tx.update(controllers, self._is_mine, last_seen=tx.now):
            tx.delete(controllers, controllers.c.last_seen < tx.now - _FORGOTTEN_SECONDS)
            tx.execute(controllers.insert(), self._row | {"last_seen": tx.now})

    def sign_off(self) -> None:
        with suppress(Unavailable):  # it then counts as killed
            self._ledger.write_batched(_remove, self._row["id"])


def _remove(tx: Transaction, ids: list[str]) -> list[None]:
    tx.delete(controllers, controllers.c.id.in_(ids))
    return [None] * len(ids)


def require_stopped(database: Database, report_interval: float, down_time: float) -> float:
    """Returns a time for `require_silent_since`, which has the last word under the write lock.

    One that was killed, or is of 0.1.0, has not signed off, and its connection tells instead.
    """
    since = time.time() - down_time
    with database.connect() as connection:
        recent = _reports(Reader(connection), since)
    if not recent:
        return since
    if has_other_clients(database):
        raise _still_running(recent, down_time)
    newest: float = max(report.last_seen for report in recent)
    if database.engine.name != "sqlite":  # it may be between two connections
        watched = min(_INTERVALS_WATCHED * report_interval, down_time)
        time.sleep(max(0.0, min(watched, newest + watched - time.time())))
    return newest


def require_silent_since(db: Reader, since: float, down_time: float) -> None:
    if recent := _reports(db, since):
        raise _still_running(recent, down_time)


def has_other_clients(database: Database) -> bool:
    """A server lists a session for a moment after its client has left."""
    for _ in range(_LOOKS):
        if not database.has_other_clients():
            return False
        time.sleep(_LOOK_SECONDS)
    return True


def _reports(db: Reader, since: float) -> Sequence[Row]:
    if (schema := version.schema_of(db)) is None:
        return []
    table = processes if schema == "0001" else controllers
    query = sa.select(*table.c["role", "name", "last_seen"])
    query = query.where(table.c.role != Role.AGENT, table.c.last_seen > since)
    return db.execute(query).all()


def _still_running(reports: Sequence[Row], down_time: float) -> Conflict:
    names = sorted({f"the {report.role} {report.name}" for report in reports})
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return Conflict(
        f"Services are still running on this ledger: {', '.join(names[:_MOST_NAMED])}{more}. Stop "
        f"every conductor and scheduler. One that was killed may count for {down_time:g} s more. "
        "Nothing was changed."
    )
