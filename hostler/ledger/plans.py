"""Drains and rebalances."""

from collections.abc import Collection

import sqlalchemy as sa

from hostler.ledger.records import among, rows_for
from hostler.ledger.schema import moves, plans
from hostler.ledger.session import Reader, Transaction
from hostler.model.plans import Plan
from hostler.model.servers import Move

_OPEN = sa.select(plans.c.plan).where(plans.c.closed_at.is_(None)).order_by(plans.c.id)
_MOVES = sa.select(moves.c.move, moves.c.ended_at).where(among(moves.c.uuid))


def add(tx: Transaction, plan: Plan) -> None:
    row = {"id": plan.id, "goal": plan.request.goal, "plan": plan, "closed_at": plan.closed_at}
    tx.execute(plans.insert(), row)


def save(tx: Transaction, plan: Plan) -> None:
    tx.update(plans, plans.c.id == plan.id, plan=plan, closed_at=plan.closed_at)


def get(db: Reader, plan_id: str) -> Plan | None:
    return db.scalar(sa.select(plans.c.plan).filter_by(id=plan_id))


def get_open(db: Reader) -> list[Plan]:
    """The oldest first."""
    return db.scalars(_OPEN)


def ended_moves(db: Reader, uuids: Collection[str]) -> dict[str, Move | None]:
    """Those of these moves that are over. None stands for one that has been purged."""
    ended: dict[str, Move | None] = dict.fromkeys(uuids)
    for move, ended_at in rows_for(db, _MOVES, uuids):
        if ended_at is None:
            del ended[move.uuid]
        else:
            ended[move.uuid] = move
    return ended
