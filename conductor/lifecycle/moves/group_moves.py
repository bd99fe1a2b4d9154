"""Servers that move as one: none leaves before all are prepared, and all arrive or none stays."""

import uuid
from collections.abc import Collection

from msgspec.structs import replace

from conductor.lifecycle.events import Context, GroupMoveFailed, GroupMoveReady, Transition
from conductor.lifecycle.moves import cleanup, forward, rollback, steps
from conductor.lifecycle.moves.steps import move_of
from hostler.model.moves import MoveRequest, MoveStatus
from hostler.model.servers import Move, Server, Task

_FAILED = (MoveStatus.ERROR, MoveStatus.CANCELLED)
_MESSAGE = "The move was given up: another member of its group could not move."


def verdict(unit: Collection[Move]) -> GroupMoveReady | GroupMoveFailed | None:
    """A member that is being deleted holds nobody back."""
    members = [move for move in unit if not move.abandoned and not move.returning]
    if any((move.ending or move.status) in _FAILED for move in members):
        return GroupMoveFailed()
    if all(move.prepared for move in members):
        return GroupMoveReady(arrived=all(move.arrived for move in members))
    return None


def ready(server: Server, arrived: bool, at: Context) -> Transition:
    if server.task is not Task.AWAITING_GROUP:
        return Transition(server)
    if not move_of(server).arrived:
        return forward.send(server, at)
    return cleanup.conclude(server, at) if arrived else Transition(server)


def failed(server: Server, at: Context) -> Transition:
    """One that is arriving hears of it when it has. No evacuee has anywhere to go back to."""
    move = move_of(server)
    if not forward.in_unit(server):
        return Transition(server)
    if server.task is Task.SENDING and not move.aborting:
        return rollback.abort_send(steps.blame(server, _MESSAGE, "", at), at)
    if server.task not in (Task.MOVE_SCHEDULING, Task.PREPARING, Task.AWAITING_GROUP):
        return Transition(server)
    if not move.arrived:
        return rollback.call_off(server, _MESSAGE, "", at)
    if at.lost:
        return cleanup.conclude(server, at)
    line = server.task_event(at.now, _MESSAGE)
    server = rollback.give_up(steps.blame(server, _MESSAGE, "", at), at)
    return (rollback.halt if steps.is_cold(move) else _go_back)(server, at).after(line)


def _go_back(server: Server, at: Context) -> Transition:
    """By a live migration of its own, between the two claims that it holds."""
    move = move_of(server)
    assert move.destination is not None
    back = Move(
        uuid=str(uuid.uuid5(uuid.NAMESPACE_OID, move.uuid)),
        server_id=server.id,
        project_id=move.project_id,
        caller=move.caller,
        wish=MoveRequest(kind=move.wish.kind, host=move.source, unit=move.wish.unit),
        status=MoveStatus.PREPARING,
        source=move.destination,
        destination=move.source,
        former=move.wanted,
        wanted=move.former,
        former_claim=move.claim,
        claim=move.former_claim,
        shared=move.shared,
        returning=True,
        resume=move.resume,
        created_at=at.now,
        updated_at=at.now,
    )
    closed = steps.close(server, MoveStatus.ERROR, at)
    return cleanup.clear(replace(closed.server, move=back), at).after(*closed.effects)
