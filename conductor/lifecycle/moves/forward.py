"""A move's way from its source to its destination."""

import uuid
from collections.abc import Collection

from msgspec.structs import replace

from conductor.lifecycle import common
from conductor.lifecycle.events import Context, GroupMoveFailed, GroupMoveReady, Transition
from conductor.lifecycle.moves import cleanup, rollback, steps
from conductor.lifecycle.moves.steps import move_of
from hostler.model.guests import Power, ServerResult
from hostler.model.moves import MoveKind, MoveRequest, MoveStatus
from hostler.model.servers import Move, Server, Task
from hostler.model.tasks import ResultStatus

_DISKS_REPLACED = (
    "It was evacuated from a host that is down. Its disks were local to that host, so they were "
    "replaced with fresh ones from its image, and the data on them is lost."
)
_DISKS_KEPT = "The evacuation was given up: it would have lost the server's local disks."
_FAILED = (MoveStatus.ERROR, MoveStatus.CANCELLED)
_GROUP_FAILED = "The move was given up: another member of its group could not move."


def prepared(server: Server, result: ServerResult, ctx: Context) -> Transition:
    line = common.result_event(server, result, ctx)
    if move_of(server).in_place:
        server = steps.with_power(server, result.power, ctx)
    if not result.done:
        return rollback.try_elsewhere(
            server, result.message, result.detail, ctx, result.named_hosts
        )
    server = steps.change_move(server, ctx, prepared=True, handoff=result.handoff)
    return (await_group if moves_with_group(server) else send)(server, ctx).after(line)


def send(server: Server, ctx: Context) -> Transition:
    move = move_of(server)
    status = MoveStatus.RUNNING if move.kind is MoveKind.LIVE else MoveStatus.MIGRATING
    if _loses_disks_unasked(move):
        return rollback.fail(server, _DISKS_KEPT, "", ctx)
    if move.kind is MoveKind.EVACUATION:
        return steps.arrive(server, ctx, status=status)
    return steps.begin_step(server, Task.SENDING, move.source, ctx, status=status)


def sent(server: Server, result: ServerResult, ctx: Context) -> Transition:
    move, line = move_of(server), common.result_event(server, result, ctx)
    may_have_left = result.power is None or result.status is ResultStatus.UNSURE
    if move.kind is MoveKind.LIVE and may_have_left:
        return ask_destination(steps.change_move(server, ctx, sent=result.done), ctx).after(line)
    server = replace(server, power=result.power)
    if result.done and move.is_cold and not move.aborting:
        return steps.arrive(server, ctx, sent=True).after(line)
    if not move.aborting:
        message = result.message or "The guest did not leave its host."
        server = steps.record_fault(server, message, result.detail, ctx)
    may_retry = not move.failures or steps.may_retry(server, ctx)
    if move.forced and result.power is Power.PAUSED and may_retry:
        # As when an agent that paused it died, and the next had a copy of the send from before.
        return steps.retry(steps.change_move(server, ctx, aborting=True), result, ctx)
    server = rollback.give_up(server, ctx)
    return (rollback.restore if move.is_cold else cleanup.discard)(server, ctx).after(line)


def ask_destination(server: Server, ctx: Context) -> Transition:
    """A live guest is no longer known to be on its source, so it is too late to abort."""
    return steps.arrive(server, ctx, aborting=False, fault=None)


def arrived(server: Server, result: ServerResult, ctx: Context) -> Transition:
    move, line = move_of(server), common.result_event(server, result, ctx)
    if _loses_disks_unasked(move):  # its source still has them, so it is not too late
        return rollback.fail(server, _DISKS_KEPT, "", ctx)
    if result.done:
        return take_over(common.with_machine(server, result), result.power, ctx).after(line)
    if move.kind is MoveKind.EVACUATION:
        return rollback.try_elsewhere(server, result.message, result.detail, ctx)
    if move.kind is MoveKind.LIVE and result.power is not None:
        # The only guest is there. One that is paused may still be coming in.
        if steps.may_retry(server, ctx) or (result.power is Power.PAUSED and not move.sent):
            return steps.retry(server, result, ctx)
        return take_over(server, result.power, ctx).after(line)
    if move.arrived:
        return _failed_to_stay(server, result, ctx)
    undo = rollback.restore if result.power in steps.NOT_RUNNING else rollback.halt
    return rollback.fail(server, result.message, result.detail, ctx, undo)


def _loses_disks_unasked(move: Move) -> bool:
    """No scheduler places it so, but a drain of release 0.1.0 may have left one under way."""
    return move.kind is MoveKind.EVACUATION and move.request.needs_its_disks and not move.shared


def _failed_to_stay(server: Server, result: ServerResult, ctx: Context) -> Transition:
    """It starts on neither end, so both copies are kept until somebody decides."""
    move = move_of(server)
    if steps.may_retry(server, ctx):
        return steps.retry(server, result, ctx)
    undecided = steps.change_move(
        server, ctx, request=replace(move.request, auto_confirm=False), resume=False
    )
    return take_over(undecided, result.power, ctx).after(common.result_event(server, result, ctx))


def take_over(server: Server, power: Power | None, ctx: Context) -> Transition:
    """The destination's copy is the one that counts from now on."""
    move, before = move_of(server), server
    server = steps.change_move(server, ctx, arrived=True)
    server = replace(steps.with_new_spec(server), host=move.destination, power=power)
    if move.kind is not MoveKind.EVACUATION:
        return (await_group if moves_with_group(server) else cleanup.conclude)(server, ctx)
    server = replace(server, rescue=None, rebuild=server.rebuild if move.shared else None)
    server = replace(steps.settled(server, power), fault=None, unrestored=None, launched_at=ctx.now)
    lost = () if move.shared else (common.disks_lost(before, _DISKS_REPLACED, ctx, replaced=True),)
    return cleanup.conclude(server, ctx).after(*lost)


def await_group(server: Server, ctx: Context) -> Transition:
    return steps.begin_step(server, Task.AWAITING_GROUP, None, ctx)


def moves_with_group(server: Server) -> bool:
    move = move_of(server)
    return move.request.group_move is not None and not move.returning


def prepare_timed_out(server: Server, ctx: Context) -> Transition:
    return rollback.try_elsewhere(server, *_timeout(server, ctx), ctx)


def send_timed_out(server: Server, ctx: Context) -> Transition:
    """Only the source can say where the guest is, so its answer is still awaited."""
    if move_of(server).aborting:
        return Transition(server)
    return rollback.abort_send(steps.record_fault(server, *_timeout(server, ctx), ctx), ctx)


def arrive_timed_out(server: Server, ctx: Context) -> Transition:
    move = move_of(server)
    if move.kind is MoveKind.LIVE or move.arrived:
        return Transition(server)
    if move.kind is MoveKind.EVACUATION:
        return rollback.try_elsewhere(server, *_timeout(server, ctx), ctx)
    return rollback.fail(server, *_timeout(server, ctx), ctx, rollback.halt)


def _timeout(server: Server, ctx: Context) -> tuple[str, str]:
    waited = ctx.now - server.idle_since
    message = f"The move timed out: a host gave no result in {waited:.0f} seconds."
    assert server.task is not None
    return message, f"Host {server.addressee}, while {server.task.label}."


def group_event(group_move: Collection[Move]) -> GroupMoveReady | GroupMoveFailed | None:
    """A member that is being deleted holds nobody back."""
    members = [move for move in group_move if not move.abandoned and not move.returning]
    if any((move.ending or move.status) in _FAILED for move in members):
        return GroupMoveFailed()
    if all(move.prepared for move in members):
        return GroupMoveReady(arrived=all(move.arrived for move in members))
    return None


def group_ready(server: Server, arrived: bool, ctx: Context) -> Transition:
    if server.task is not Task.AWAITING_GROUP:
        return Transition(server)
    if not move_of(server).arrived:
        return send(server, ctx)
    return cleanup.conclude(server, ctx) if arrived else Transition(server)


def group_failed(server: Server, ctx: Context) -> Transition:
    """One that is arriving hears of it when it has. No evacuee has anywhere to go back to."""
    move = move_of(server)
    if not moves_with_group(server):
        return Transition(server)
    if server.task is Task.SENDING and not move.aborting:
        return rollback.abort_send(steps.record_fault(server, _GROUP_FAILED, "", ctx), ctx)
    if server.task not in (Task.MOVE_SCHEDULING, Task.PREPARING, Task.AWAITING_GROUP):
        return Transition(server)
    if not move.arrived:
        return rollback.fail(server, _GROUP_FAILED, "", ctx)
    if not ctx.lost.isdisjoint(move.ends):
        return cleanup.conclude(server, ctx)
    undo = rollback.halt if move.is_cold else _go_back
    return rollback.fail(server, _GROUP_FAILED, "", ctx, undo)


def _go_back(server: Server, ctx: Context) -> Transition:
    """By a live migration of its own, between the two claims that it holds."""
    move = move_of(server)
    assert move.destination is not None
    back = Move(
        uuid=str(uuid.uuid5(uuid.NAMESPACE_OID, move.uuid)),
        server_id=server.id,
        project_id=move.project_id,
        caller=move.caller,
        request=MoveRequest(kind=move.kind, host=move.source, group_move=move.request.group_move),
        status=MoveStatus.PREPARING,
        source=move.destination,
        destination=move.source,
        old_spec=move.new_spec,
        new_spec=move.old_spec,
        old_claim=move.claim,
        claim=move.old_claim,
        shared=move.shared,
        returning=True,
        resume=move.resume,
        created_at=ctx.now,
        updated_at=ctx.now,
    )
    closed = steps.close(server, MoveStatus.ERROR, ctx)
    return cleanup.discard(replace(closed.server, move=back), ctx).after(*closed.effects)
