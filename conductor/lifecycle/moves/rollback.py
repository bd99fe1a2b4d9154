"""Taking a move back, for a failure, an abort or a revert."""

from collections.abc import Callable

from msgspec.structs import replace

from conductor.lifecycle import common
from conductor.lifecycle.events import Context, Transition
from conductor.lifecycle.moves import cleanup, steps
from conductor.lifecycle.moves.steps import move_of
from hostler.model.guests import ServerResult
from hostler.model.moves import MoveKind, MoveStatus
from hostler.model.servers import Server, State, Task

_PREEMPTED = "The resize was given up: the server's lease was preempted."


def give_up(server: Server, ctx: Context) -> Server:
    status = MoveStatus.ERROR if move_of(server).fault else MoveStatus.CANCELLED
    return steps.change_move(server, ctx, ending=status, aborting=False)


def fail(
    server: Server,
    message: str,
    detail: str,
    ctx: Context,
    undo: Callable[[Server, Context], Transition] | None = None,
) -> Transition:
    """With no `undo` it only discards, as suits a move that has not touched its source's guest."""
    failed = give_up(steps.record_fault(server, message, detail, ctx), ctx)
    return (undo or cleanup.discard)(failed, ctx).after(server.task_event(ctx.now, message, detail))


def try_elsewhere(
    server: Server, message: str, detail: str, ctx: Context, named_hosts: tuple[str, ...] = ()
) -> Transition:
    """A group move is placed whole, so one member cannot look for another host."""
    move = move_of(server)
    assert move.destination is not None
    retry = common.retry_without(move.retry, move.destination, message, named_hosts)
    server = steps.change_move(server, ctx, retry=retry)
    if move.request.host or move.request.group_move or len(retry.failed_hosts) >= ctx.max_attempts:
        return fail(server, message, detail, ctx)
    return cleanup.discard(server, ctx).after(server.task_event(ctx.now, message, detail))


def abort_send(server: Server, ctx: Context) -> Transition:
    """The generation stays: it is the same command, and its answer says where the guest is."""
    return Transition(replace(steps.change_move(server, ctx, aborting=True), task_sent_at=ctx.now))


def is_early_resize(server: Server) -> bool:
    """Such a move can be given up at once, and its guest has written nothing that would be lost."""
    move = server.move
    if move is None or move.kind is not MoveKind.RESIZE or move.aborting:
        return False
    return server.task in (Task.MOVE_SCHEDULING, Task.PREPARING, Task.SENDING)


def make_way(server: Server, ctx: Context) -> Transition:
    """Any member may resize, and could otherwise hold a reservation up for a whole copy."""
    if not is_early_resize(server):
        return Transition(server)
    if server.task is Task.SENDING:
        return abort_send(steps.record_fault(server, _PREEMPTED, "", ctx), ctx)
    return fail(server, _PREEMPTED, "", ctx)


def halt(server: Server, ctx: Context) -> Transition:
    return steps.begin_step(server, Task.HALTING, move_of(server).destination, ctx)


def halted(server: Server, result: ServerResult, ctx: Context) -> Transition:
    if result.power not in steps.NOT_RUNNING:
        return steps.retry(server, result, ctx)
    line = server.task_event(ctx.now)
    if result.host == server.host:
        server = replace(server, power=result.power)
    return restore(server, ctx).after(line)


def restore(server: Server, ctx: Context) -> Transition:
    return steps.begin_step(server, Task.RESTORING, move_of(server).source, ctx)


def restored(server: Server, result: ServerResult, ctx: Context) -> Transition:
    move, line = move_of(server), common.result_event(server, result, ctx)
    if not result.done:
        if steps.may_retry(server, ctx):
            return steps.retry(server, result, ctx)
        if move.arrived and result.power in steps.NOT_RUNNING:
            return stay_on_destination(server, ctx).after(line)
        if result.power is None and move.sent and not move.in_place:
            return steps.retry(server, result, ctx)  # the destination may have the only whole copy
    server = steps.settled(replace(steps.with_old_spec(server), host=move.source), result.power)
    if not result.done and result.power is None:
        fault = common.fault(result.message, result.detail, ctx)
        server = replace(server, state=State.ERROR, fault=fault)
    if not result.done and result.power in steps.NOT_RUNNING:
        server = steps.note_unrestored(server, f"{result.message} {result.detail}".strip(), ctx)
    return cleanup.discard(server, ctx).after(line)


def stay_on_destination(server: Server, ctx: Context) -> Transition:
    """The source cannot take its guest back, so the destination starts its own copy again."""
    request = replace(move_of(server).request, group_move=None)
    server = steps.change_move(server, ctx, request=request, ending=None, fault=None)
    return steps.arrive(server, ctx, status=MoveStatus.MIGRATING, revert_failed=True)
