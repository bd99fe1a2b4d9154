"""Settling a move: discarding the copy on the end that is not needed, and giving up its claim."""

from msgspec.structs import replace

from conductor.lifecycle import common
from conductor.lifecycle.events import Context, LeaveBehind, ReleaseClaim, Transition
from conductor.lifecycle.moves import steps
from conductor.lifecycle.moves.steps import move_of
from hostler.model.guests import Operation, ServerResult
from hostler.model.ids import request_id_for
from hostler.model.moves import MoveStatus
from hostler.model.servers import Action, ActionEvent, Server, State, Task


def conclude(server: Server, ctx: Context) -> Transition:
    """For a server that has arrived, as have all that move with it."""
    move = move_of(server)
    if not move.is_cold:
        return discard(server, ctx)
    if move.request.auto_confirm:
        return confirm(server, ctx)
    server = steps.change_move(
        server, ctx, status=MoveStatus.FINISHED, addressee=None, resume=False
    )
    return Transition(steps.end_task(replace(server, state=State.RESIZED), move.resume, ctx))


def confirm(server: Server, ctx: Context) -> Transition:
    server = steps.change_move(server, ctx, status=MoveStatus.CONFIRMING)
    return discard(server, ctx)


def confirm_unasked(server: Server, window: float, ctx: Context) -> Transition:
    request_id = request_id_for("confirm", move_of(server).uuid)
    line = ActionEvent.accepted(server.id, Action.CONFIRM_RESIZE, request_id, ctx.now)
    cause = f"It was confirmed automatically, since nobody had decided in {window:.15g} seconds."
    return confirm(replace(server, request_id=request_id), ctx).after(replace(line, failure=cause))


def discard(server: Server, ctx: Context) -> Transition:
    move = move_of(server)
    if move.destination is None or move.in_place:
        return _after_discard(server, ctx)
    other = move.source if server.host == move.destination else move.destination
    return steps.begin_step(server, Task.DISCARDING, other, ctx)


def discarded(server: Server, result: ServerResult, ctx: Context) -> Transition:
    if result.done and result.power is None:
        line = server.task_event(ctx.now)
        if _is_about_to_return(server):
            return steps.begin_step(server, Task.PREPARING, result.host, ctx).after(line)
        return _after_discard(server, ctx).after(line, ReleaseClaim(result.host))
    if result.power is None and not steps.may_retry(server, ctx):
        return leave_behind(server, ctx)  # only files are left
    return steps.retry(server, result, ctx)


def leave_behind(server: Server, ctx: Context) -> Transition:
    """The end that is to discard its copy must do so later, and holds no claim meanwhile."""
    host = server.addressee
    assert host is not None
    if _is_about_to_return(server):
        server = steps.record_fault(
            server, "Its former host cannot take it back.", f"Host {host}.", ctx
        )
        server = steps.change_move(server, ctx, ending=MoveStatus.ERROR)
    return _after_discard(server, ctx).after(
        ReleaseClaim(host), LeaveBehind(host, Operation.DISCARD)
    )


def committed(server: Server, result: ServerResult, ctx: Context) -> Transition:
    """A failure costs only the room of what was kept, which goes with the guest."""
    if not result.done and steps.may_retry(server, ctx):
        return steps.retry(server, result, ctx)
    confirmed = finish_confirmed(replace(server, power=result.power), ctx)
    return confirmed.after(common.result_event(server, result, ctx))


def finish_confirmed(server: Server, ctx: Context) -> Transition:
    return steps.finish(steps.settled(server, server.power), ctx)


def _is_about_to_return(server: Server) -> bool:
    """A server that goes back first has its old copy discarded, under the claim that it kept."""
    move = move_of(server)
    return move.returning and not move.prepared and move.ending is None


def _after_discard(server: Server, ctx: Context) -> Transition:
    move = move_of(server)
    if move.ending is None and not move.arrived:
        if not move.resume:
            return _schedule_again(server, ctx)
        # A refusal would leave its guest off.
        server = steps.record_fault(server, steps.REBOOTED, "", ctx)
        return steps.finish(steps.change_move(server, ctx, ending=MoveStatus.ERROR), ctx)
    if move.ending is None and move.is_cold:
        return steps.begin_step(server, Task.COMMITTING, move.destination, ctx)
    return steps.finish(server, ctx)


def _schedule_again(server: Server, ctx: Context) -> Transition:
    kept = steps.keep_claim(server)
    server = steps.change_move(
        server,
        ctx,
        status=MoveStatus.ACCEPTED,
        destination=None,
        claim=None,
        shared=False,
        handoff=None,
        prepared=False,
    )
    return steps.begin_step(server, Task.MOVE_SCHEDULING, None, ctx).after(*kept)
