"""What a restore does to the moves, plans and fences that were under way in its backup."""

import sqlalchemy as sa
from msgspec.structs import replace

from hostler.ledger import claims, holdings, moves, plans, schema, servers
from hostler.ledger.session import Transaction
from hostler.model.moves import MoveStatus
from hostler.model.plans import PlanState
from hostler.model.servers import Fault, Server, State

_RESTORED = "The ledger was restored to a time at which it was under way."


def thaw(tx: Transaction) -> None:
    """A move that awaits a confirm has no step to repeat, and stays."""
    rows = schema.servers.c
    in_flight = sa.select(rows.id).where(rows.move.is_not(None), rows.task.is_not(None))
    for server in servers.get_many(tx, tx.execute(in_flight).scalars().all()).values():
        drop(tx, server, MoveStatus.ERROR, Fault(message=_RESTORED, at=tx.now))
    for plan in plans.get_open(tx):
        plans.save(tx, replace(plan, state=PlanState.CANCELLED, note=_RESTORED, closed_at=tx.now))
    tx.execute(schema.fences.delete())


def drop(tx: Transaction, server: Server, status: MoveStatus, fault: Fault | None) -> Server:
    """Ends its move with no word to any host. Both ends keep their claims, for a repair."""
    move = server.move
    assert move is not None
    state = State.ACTIVE if server.state is State.RESIZED else server.state
    stored, server = server, replace(server, move=None, state=state)
    servers.save_progress(tx, [server])
    ended = replace(move, status=status, fault=fault, addressee=None, updated_at=tx.now)
    moves.save(tx, [server], [ended])
    kept = move.claim if server.spec == move.wanted else move.former_claim
    if kept and move.source == move.destination:
        claims.shrink(tx, [kept])
    holdings.settle(tx, [(stored, server)])
    return server
