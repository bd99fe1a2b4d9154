"""What users may ask about a move, and in which states."""

from msgspec.structs import replace

from conductor.lifecycle import actions, tasks
from conductor.lifecycle.events import Blocked, Context, MoveDecided, MoveRequested, Transition
from conductor.lifecycle.moves import cleanup, rollback, steps
from conductor.lifecycle.moves.steps import move_of
from hostler.model.errors import Conflict, Invalid
from hostler.model.moves import MoveKind, MoveStatus
from hostler.model.servers import Action, Server, State, Task


def check_allowed(server: Server, kind: MoveKind, by_admin: bool, host_forced_down: bool) -> None:
    row, evacuates = actions.MOVES[kind], kind is MoveKind.EVACUATION
    actions.check_may_change(server, by_admin)
    actions.check_allowed(server, row, host_forced_down and not evacuates)
    refusal = actions.cannot(row, server)
    if kind is MoveKind.RESIZE and server.lease_id:
        raise Conflict(f"{refusal}: its size is part of lease {server.lease_id}.")
    if evacuates and not host_forced_down:
        raise Invalid(f"{refusal}: its host is not forced down, and may still run it.")
    if server.power is None and not evacuates:
        raise Conflict(f"{refusal}: its host shows no guest for it.")


def begin(server: Server, asked: MoveRequested, ctx: Context) -> Transition:
    move = asked.move
    check_allowed(server, move.kind, asked.by_admin, server.host in ctx.lost)
    row, cut_short = actions.MOVES[move.kind], "It was cut short by an evacuation."
    lines = [server.task_event(ctx.now, cut_short)] if server.task else []
    lines.append(tasks.asked(server, row.action, move.caller, ctx))
    running = server.state in (State.ACTIVE, State.ERROR) or server.task is Task.AUTOSTARTING
    move = replace(move, was_running=running and not move.request.stay_off)
    server = replace(server, move=move, request_id=move.caller.request_id)
    return Transition(server.begin_task(row.task, ctx.now), tuple(lines))


def restrict(server: Server, blocked: Blocked, ctx: Context) -> Transition:
    """An evacuation that has yet to arrive is held to what a new one may do."""
    move = move_of(server)
    if move.kind is not MoveKind.EVACUATION or move.arrived or server.task is Task.ARRIVING:
        return Transition(server)
    request = replace(
        move.request,
        shared_only=move.request.shared_only or blocked.by_image is not None,
        stay_off=move.request.stay_off or blocked.by_project,
    )
    if request == move.request:
        return Transition(server)
    running = move.was_running and not request.stay_off
    return Transition(steps.change_move(server, ctx, request=request, was_running=running))


def decide(server: Server, decided: MoveDecided, ctx: Context) -> Transition:
    actions.check_may_change(server, decided.by_admin)
    accepted = tasks.asked(server, decided.action, decided.caller, ctx)
    if decided.action is Action.ABORT_MIGRATION:
        return _abort(server, ctx).after(accepted)
    confirms = decided.action is Action.CONFIRM_RESIZE
    row = actions.CONFIRM if confirms else actions.REVERT
    actions.check_allowed(server, row)
    move, refusal = move_of(server), actions.cannot(row, server)
    gives_both_up = confirms and {move.source, move.destination} <= ctx.lost  # to evacuate it
    if (move.destination if confirms else move.source) in ctx.lost and not gives_both_up:
        raise Conflict(f"{refusal}: the host that would keep it is forced down.")
    if confirms and server.power is None and not gives_both_up:
        raise Conflict(f"{refusal}: its new host shows no guest for it.")
    server = replace(server, request_id=decided.caller.request_id)
    if confirms:
        return cleanup.confirm(server, ctx).after(accepted)
    server = steps.change_move(server, ctx, status=MoveStatus.REVERTING, ending=MoveStatus.REVERTED)
    return rollback.halt(server, ctx).after(accepted)


def _abort(server: Server, ctx: Context) -> Transition:
    move, refusal = server.move, f"Cannot abort the move of server {server.id}"
    if move is None:
        raise Conflict(f"{refusal}: it is not moving.")
    if move.kind is not MoveKind.LIVE:
        raise Invalid(f"{refusal}: it is not a live migration.")
    if move.returning:
        raise Invalid(f"{refusal}: it is going back to the rest of its group.")
    if move.aborting or move.ending or move.abandoned:
        return Transition(server)
    if server.task is Task.SENDING:
        return rollback.abort_send(server, ctx)
    if move.arrived or server.task is Task.ARRIVING:
        raise Invalid(f"{refusal}: its guest has already left.")
    given_up = rollback.give_up(server, ctx)
    return (
        Transition(given_up) if server.task is Task.DISCARDING else cleanup.discard(given_up, ctx)
    )
