"""Storing servers' states and tasks. Only the lifecycle may import this, and `state_changes`."""

from collections.abc import Iterable
from operator import attrgetter

from hostler.ledger import usage
from hostler.ledger.engine import bulk
from hostler.ledger.schema import servers
from hostler.ledger.session import Transaction
from hostler.model.servers import Server, State

_COLUMNS = (
    "state",
    "task",
    "power",
    "host",
    "generation",
    "request_id",
    "retry",
    "machine",
    "start_on_wake",
    "fault",
    "holds_quota",
    "holding",
    "holding_since",
    "task_started_at",
    "task_sent_at",
    "updated_at",
    "launched_at",
)
_values_of = attrgetter(*_COLUMNS)


def save_states(tx: Transaction, changed: Iterable[Server]) -> None:
    """Store the fields that a server's lifecycle changes. Its period of usage follows them."""
    living, deleted, closing = [], [], []
    for server in changed:
        row = dict(zip(_COLUMNS, _values_of(server), strict=True), id=server.id)
        kept = server.admin_pass and server.awaits_config_drive
        row["admin_pass"] = server.admin_pass if kept else None
        if (holding := server.due_holding) != server.holding:
            since = max(tx.now, server.holding_since or 0.0)  # another conductor's clock may lead
            row["holding"], row["holding_since"] = holding, since if holding else None
            if server.holding:
                closing.append(server.id)
        if server.state is State.DELETED:
            deleted.append(
                row | {"deleted": True, "deleted_at": server.deleted_at, "group_id": None}
            )
        else:
            living.append(row)
    if closing:
        usage.close(tx, closing)
    bulk.update(tx, servers, "id", living)
    bulk.update(tx, servers, "id", deleted)
