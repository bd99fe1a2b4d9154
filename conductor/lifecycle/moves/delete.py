"""Deleting or requeueing a server that moves: on its source first, which may be sending it.

The move then ends, and what is left on the destination is removed as any server's guest is.
"""

from msgspec.structs import replace

from conductor.lifecycle import common, delete
from conductor.lifecycle.events import Context, LeaveBehind, ReleaseClaim, Transition
from conductor.lifecycle.moves import steps
from conductor.lifecycle.moves.steps import move_of
from hostler.model.guests import ServerResult
from hostler.model.moves import MoveStatus
from hostler.model.servers import Server, State, Task


def begin(server: Server, task: Task, ctx: Context) -> Transition:
    move, cut_short = move_of(server), "It was cut short: the guest is to be destroyed."
    lines = (server.task_event(ctx.now, cut_short),) if server.task else ()
    if move.destination is None or (server.task is Task.COMMITTING and not move.in_place):
        closed = _close(server, ctx)
        return delete.begin(closed.server, task, ctx).after(*lines, *closed.effects)
    return steps.begin_step(server, task, move.source, ctx, abandoned=True).after(*lines)


def destroyed(server: Server, result: ServerResult, ctx: Context) -> Transition:
    if result.power is not None:
        return steps.retry(server, result, ctx)
    if move_of(server).in_place:
        closed = _close(server, ctx)
        return delete.destroyed(closed.server, result, ctx).after(*closed.effects)
    assert server.task is not None
    return _turn_to_destination(server, server.task, ctx).after(server.task_event(ctx.now))


def source_lost(server: Server, ctx: Context) -> Transition:
    move = move_of(server)
    assert server.task is not None
    if move.in_place:
        closed = _close(server, ctx)
        return delete.begin(closed.server, server.task, ctx).after(*closed.effects)
    left = LeaveBehind(move.source)
    if server.task is Task.DELETING:
        return _turn_to_destination(server, Task.DELETING, ctx).after(left)
    # It does not wait again: if the host is alive after all, the guest would run twice.
    message = delete.LOST_IN_A_REQUEUE
    fault = common.fault(message, f"Host {move.source}.", ctx)
    failed = replace(server, state=State.ERROR, fault=fault)
    line = server.task_event(ctx.now, message)
    return _turn_to_destination(failed, Task.ABANDONING, ctx).after(line, left)


def _turn_to_destination(server: Server, task: Task, ctx: Context) -> Transition:
    move = move_of(server)
    closed = _close(
        replace(steps.with_new_spec(server), host=move.destination, unrestored=None), ctx
    )
    last = delete.begin(closed.server, task, ctx)
    return last.after(ReleaseClaim(move.source), *closed.effects)


def _close(server: Server, ctx: Context) -> Transition:
    move = move_of(server)
    status = move.ending or (steps.success_of(move) if move.arrived else MoveStatus.CANCELLED)
    if server.state is State.RESIZED:
        server = steps.settled(server, server.power)
    return steps.close(steps.change_move(server, ctx, abandoned=True), status, ctx)
