"""Noticing that the ledger has gone back in time, and making it safe as a restore does.

That happens when a standby that lacks the last commits is promoted, or after a recovery with the
database's own tools. Two witnesses remember more: each process knows the revisions that it has
seen, and each agent its newest commands, which are signed.

A host's proof of a command can put the whole cloud on hold, so no host must be able to make one up.
The key is in the ledger, and agents only hand a signature back. It has three parts: the operation,
a digest that covers it, and one that covers the request. An agent reports either without the other.
"""

import hashlib
import hmac
from collections.abc import Collection, Iterable
from functools import partial
from typing import NamedTuple

import sqlalchemy as sa

from hostler.ledger.backup import restore
from hostler.ledger.records import among, rows_for
from hostler.ledger.schema import changes, counter, events, servers
from hostler.ledger.session import Transaction
from hostler.model.guests import Operation, SeenCommand, ServerCommand, ServerResult
from hostler.model.ids import time_of

_DIGEST_BYTES = 8


# No failover is as quick as this, so a busy process need not look in each transaction.
_GAP_SECONDS = 0.1
_COMMITS = sa.select(changes.c.revision, changes.c.committed_at).where(among(changes.c.revision))
_SERVERS = sa.select(*servers.c["id", "generation", "host", "deleted"]).where(among(servers.c.id))
_PURGED_UP_TO = sa.select(counter.c.purged_up_to)
_REQUEST = sa.select(events.c.id).where(
    events.c.server_id == sa.bindparam("server"), events.c.request_id == sa.bindparam("request")
)


class _Commit(NamedTuple):
    revision: int
    at: float | None
    began_at: float | None  # of the history that it belongs to


class RewindDetector:
    """What one process has seen committed."""

    def __init__(self) -> None:
        self._revision = 0
        self._commit = _Commit(0, None, None)
        self._checked_at = 0.0

    def check(self, tx: Transaction) -> None:
        """Call it first in each transaction."""
        if tx.revision < self._revision:
            _recover(tx, f"it has revision {tx.revision}, and had reached {self._revision}")
        elif not 0 <= tx.now - self._checked_at < _GAP_SECONDS:
            # Others may have written since, and used the lost revisions again.
            known = self._commit
            times = dict(rows_for(tx, _COMMITS, {known.revision, tx.revision}))
            if known.began_at == tx.began_at and times.get(known.revision, known.at) != known.at:
                _recover(tx, f"its revision {known.revision} is not the one that was committed")
            elif tx.revision in times:
                self._commit = _Commit(tx.revision, times[tx.revision], tx.began_at)

    def committed(self, tx: Transaction, took_a_revision: bool) -> None:
        self._checked_at = tx.now
        if tx.revision >= self._revision:
            self._revision = tx.revision
            if took_a_revision:
                self._commit = _Commit(tx.revision, tx.now, tx.began_at)


def check_commands(tx: Transaction, seen: Collection[SeenCommand]) -> bool:
    """Whether an agent has had a command that the ledger lacks. If so, the ledger is made safe."""
    ids = {command.server_id for command in seen}
    rows = {row.id: row for row in rows_for(tx, _SERVERS, ids)}
    # An older server may have been purged, or lost with an earlier history.
    purged_up_to = tx.scalar(_PURGED_UP_TO) if ids - rows.keys() else None
    horizon = max(tx.began_at or 0.0, purged_up_to or 0.0)

    def is_lost(command: SeenCommand) -> bool:
        operation = partial(proven_operation, tx.signing_key, command)
        if (row := rows.get(command.server_id)) is None:
            return horizon < (time_of(command.server_id) or 0.0) <= tx.now and bool(operation())
        if row.deleted:  # its generation is never raised, so it would be found again and again
            return False
        if command.generation == row.generation:  # it may have been placed a second time
            return row.host not in (None, command.host) and operation() is Operation.SPAWN
        return command.generation > row.generation and bool(operation())

    if lost := list(filter(is_lost, seen)):
        _lost_command(tx, max(lost, key=lambda command: command.generation))
    return bool(lost)


def check_results(tx: Transaction, results: Iterable[ServerResult]) -> bool:
    """Takes results that have an awaited generation, and the id of another request.

    If the ledger never had that request, it has given the generation twice, and the agent has
    answered from its record of the first.
    """
    for result in results:
        asked = {"server": result.server_id, "request": result.request_id}
        is_genuine = proves_request(tx.signing_key, result)
        if is_genuine and not tx.execute(_REQUEST, asked).first():
            _lost_command(tx, SeenCommand(result.host, result.server_id, result.generation))
            return True
    return False


def _lost_command(tx: Transaction, command: SeenCommand) -> None:
    evidence = (
        f"it lacks the command of generation {command.generation} that host {command.host} had "
        f"for server {command.server_id}"
    )
    _recover(tx, evidence, command.generation)


def _recover(tx: Transaction, evidence: str, generation: int = 0) -> None:
    restore.after_rewind(tx, generation)
    tx.rewound_because = evidence


def sign(key: str, command: ServerCommand) -> str:
    of_operation = _digest(key, command, "verb", command.operation)
    return (
        f"{command.operation}:{of_operation}:{_digest(key, command, 'request', command.request_id)}"
    )


def proven_operation(key: str, seen: SeenCommand) -> Operation | None:
    """None unless this ledger gave that command to that host."""
    operation, _, digests = seen.signature.partition(":")
    is_genuine = _matches(digests.partition(":")[0], _digest(key, seen, "verb", operation))
    return Operation(operation) if is_genuine else None


def proves_request(key: str, result: ServerResult) -> bool:
    given = result.signature.rpartition(":")[2]
    return _matches(given, _digest(key, result, "request", result.request_id))


def _digest(
    key: str, of: ServerCommand | SeenCommand | ServerResult, kind: str, detail: str
) -> str:
    text = repr((of.host, of.server_id, of.generation, kind, str(detail)))
    return hashlib.blake2b(text.encode(), key=key.encode(), digest_size=_DIGEST_BYTES).hexdigest()


def _matches(given: str, digest: str) -> bool:
    return hmac.compare_digest(given.encode(), digest.encode())
