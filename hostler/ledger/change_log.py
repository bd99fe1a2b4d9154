"""The change log: one row for each revision, without gaps."""

from typing import Any

import sqlalchemy as sa
from msgspec.structs import astuple

from hostler.ledger.schema import changes, counter
from hostler.ledger.session import Change, Reader, Transaction

_ADVANCE = counter.update().values(revision=sa.bindparam("next"))
_REVISION = sa.select(counter.c.revision)
_APPEND = changes.insert()
_SINCE = sa.select(changes.c.change).where(changes.c.revision > sa.bindparam("seen"))
_NETWORKING_SINCE = _SINCE.with_only_columns(changes.c.networking)


def append(tx: Transaction) -> None:
    """Take the next revision, if the transaction changed anything that a rule or OVN reads."""
    touched = tx.changed_hosts, tx.changed_leases, tx.changed_blockers
    if not (any(touched) or tx.changed_networking):
        return
    tx.revision += 1
    tx.execute(_ADVANCE, {"next": tx.revision})
    parts: list[Any] = [tuple(sorted(each)) for each in touched]
    entry = {"change": Change(*parts), "networking": tuple(sorted(tx.changed_networking)) or None}
    tx.execute(_APPEND, {"revision": tx.revision, "committed_at": tx.now, **entry})


def revision(db: Reader) -> int:
    return db.scalar(_REVISION) or 0


def since(db: Reader, seen: int, newest: int) -> Change | None:
    """All that changed after revision `seen`, or None if the change log no longer reaches that far.

    `db` is a transaction or a snapshot, and `newest` is its revision.
    """
    if seen == newest:
        return Change()
    entries: list[Change] = db.scalars(_SINCE, seen=seen)
    if len(entries) != newest - seen:
        return None
    parts = zip(*map(astuple, entries), strict=True)
    return Change(*(tuple(sorted(set().union(*part))) for part in parts))


def networking_since(db: Reader, seen: int) -> set[tuple[str, str]]:
    """The kind and the id of each resource that was touched. `since` says if there is a gap."""
    return {key for entry in db.scalars(_NETWORKING_SINCE, seen=seen) for key in entry or ()}
