"""What a restore does to the moves, plans and fences that were under way in its backup."""

import sqlalchemy as sa
from msgspec.structs import replace

from hostler.ledger import plans, schema, servers
from hostler.ledger.servers import state_changes
from hostler.ledger.session import Transaction
from hostler.model.moves import MoveStatus
from hostler.model.plans import PlanState
from hostler.model.servers import Fault

_RESTORED = "The ledger was restored to a time at which it was under way."


def thaw(tx: Transaction) -> None:
    """A move that awaits a confirm has no step to repeat, and stays."""
    rows = schema.servers.c
    in_flight = sa.select(rows.id).where(rows.move.is_not(None), rows.task.is_not(None))
    moving = servers.get_many(tx, tx.execute(in_flight).scalars().all()).values()
    state_changes.drop_moves(tx, moving, MoveStatus.ERROR, Fault(message=_RESTORED, at=tx.now))
    for plan in plans.get_open(tx):
        plans.save(tx, replace(plan, state=PlanState.CANCELLED, note=_RESTORED, closed_at=tx.now))
    tx.execute(schema.fences.delete())
