"""A move's way from its source to its destination."""

import uuid
from collections.abc import Collection

from msgspec.structs import replace

from conductor.lifecycle import tasks
from conductor.lifecycle.events import Context, GroupMoveFailed, GroupMoveReady, Transition
from conductor.lifecycle.moves import cleanup, power_reports, rollback, steps
from conductor.lifecycle.moves.steps import move_of
from hostler.model.guests import Power, ResultStatus, ServerResult
from hostler.model.moves import MoveKind, MoveRequest, MoveStatus
from hostler.model.servers import Move, Server, Task

_DISKS_REPLACED = (
    "It was evacuated from a host that is down. Its disks were local to that host, so they were "
    "replaced with fresh ones from its image, and the data on them is lost."
)
_DISKS_KEPT = "The evacuation was given up: it would have lost the server's local disks."


def prepared(server: Server, outcome: ServerResult, at: Context) -> Transition:
    line = steps.line(server, outcome, at)
    if steps.in_place(move_of(server)):
        server = power_reports.with_power(server, outcome.power, at)
    if outcome.status is not ResultStatus.DONE:
        said = (outcome.message, outcome.detail)
        return rollback.try_elsewhere(server, *said, at, outcome.named_hosts).after(line)
    server = steps.change_move(server, at, prepared=True, handoff=outcome.handoff)
    return (await_group if moves_with_group(server) else send)(server, at).after(line)


def send(server: Server, at: Context) -> Transition:
    move = move_of(server)
    status = MoveStatus.RUNNING if move.wish.kind is MoveKind.LIVE else MoveStatus.MIGRATING
    if _loses_disks_unasked(move):
        return rollback.call_off(server, _DISKS_KEPT, "", at)
    if move.wish.kind is MoveKind.EVACUATION:
        return steps.begin_step(server, Task.ARRIVING, move.destination, at, status=status)
    return steps.begin_step(server, Task.SENDING, move.source, at, status=status)


def sent(server: Server, outcome: ServerResult, at: Context) -> Transition:
    move, done = move_of(server), outcome.status is ResultStatus.DONE
    line = steps.line(server, outcome, at)
    may_have_left = outcome.power is None or outcome.status is ResultStatus.UNSURE
    if move.wish.kind is MoveKind.LIVE and may_have_left:
        return ask_destination(steps.change_move(server, at, sent=done), at).after(line)
    server = replace(server, power=outcome.power)
    if done and steps.is_cold(move) and not move.aborting:
        return steps.begin_step(server, Task.ARRIVING, move.destination, at, sent=True).after(line)
    if not move.aborting:
        message = outcome.message or "The guest did not leave its host."
        server = steps.record_fault(server, message, outcome.detail, at)
    server = rollback.give_up(server, at)
    return (rollback.restore if steps.is_cold(move) else cleanup.discard)(server, at).after(line)


def ask_destination(server: Server, at: Context) -> Transition:
    """A live guest is no longer known to be on its source, so it is too late to abort."""
    destination = move_of(server).destination
    return steps.begin_step(server, Task.ARRIVING, destination, at, aborting=False, fault=None)


def arrived(server: Server, outcome: ServerResult, at: Context) -> Transition:
    move, line = move_of(server), steps.line(server, outcome, at)
    if _loses_disks_unasked(move):  # its source still has them, so it is not too late
        return rollback.call_off(server, _DISKS_KEPT, "", at)
    if outcome.status is ResultStatus.DONE:
        if outcome.machine and server.machine is None:
            server = replace(server, machine=outcome.machine)
        return take_over(server, outcome.power, at).after(line)
    if move.wish.kind is MoveKind.EVACUATION:
        return rollback.try_elsewhere(server, outcome.message, outcome.detail, at).after(line)
    if move.wish.kind is MoveKind.LIVE and outcome.power is not None:
        # The only guest is there. One that is paused may still be coming in.
        if move.failures + 1 < at.max_attempts or (outcome.power is Power.PAUSED and not move.sent):
            return steps.retry(server, outcome, at)
        return take_over(server, outcome.power, at).after(line)
    if move.arrived:
        return _failed_to_stay(server, outcome, at)
    server = rollback.give_up(steps.record_fault(server, outcome.message, outcome.detail, at), at)
    undo = rollback.restore if outcome.power in steps.NOT_RUNNING else rollback.halt
    return undo(server, at).after(line)


def _loses_disks_unasked(move: Move) -> bool:
    """No scheduler places it so, but a drain of release 0.1.0 may have left one under way."""
    return move.wish.kind is MoveKind.EVACUATION and move.wish.needs_its_disks and not move.shared


def _failed_to_stay(server: Server, outcome: ServerResult, at: Context) -> Transition:
    """It starts on neither end, so both copies are kept until somebody decides."""
    move = move_of(server)
    if move.failures + 1 < at.max_attempts:
        return steps.retry(server, outcome, at)
    undecided = steps.change_move(
        server, at, wish=replace(move.wish, auto_confirm=False), resume=False
    )
    return take_over(undecided, outcome.power, at).after(steps.line(server, outcome, at))


def take_over(server: Server, power: Power | None, at: Context) -> Transition:
    """The destination's copy is the one that counts from now on."""
    move, before = move_of(server), server
    server = steps.change_move(server, at, arrived=True)
    server = replace(steps.as_wanted(server), host=move.destination, power=power)
    if move.wish.kind is not MoveKind.EVACUATION:
        return (await_group if moves_with_group(server) else cleanup.conclude)(server, at)
    state = steps.settled_state(server)
    server = replace(server, state=state, fault=None, unrestored=None, launched_at=at.now)
    lost = () if move.shared else (tasks.disks_lost(before, _DISKS_REPLACED, at, replaced=True),)
    return cleanup.conclude(server, at).after(*lost)


def await_group(server: Server, at: Context) -> Transition:
    return steps.begin_step(server, Task.AWAITING_GROUP, None, at)


def moves_with_group(server: Server) -> bool:
    move = move_of(server)
    return move.wish.unit is not None and not move.returning


def prepare_timed_out(server: Server, at: Context) -> Transition:
    message, detail = _late(server, at)
    line = server.task_event(at.now, message, detail)
    return rollback.try_elsewhere(server, message, detail, at).after(line)


def send_timed_out(server: Server, at: Context) -> Transition:
    """Only the source can say where the guest is, so its answer is still awaited."""
    if move_of(server).aborting:
        return Transition(server)
    return rollback.abort_send(steps.record_fault(server, *_late(server, at), at), at)


def arrive_timed_out(server: Server, at: Context) -> Transition:
    move = move_of(server)
    if move.wish.kind is MoveKind.LIVE or move.arrived:
        return Transition(server)
    message, detail = _late(server, at)
    line = server.task_event(at.now, message, detail)
    if move.wish.kind is MoveKind.EVACUATION:
        return rollback.try_elsewhere(server, message, detail, at).after(line)
    server = rollback.give_up(steps.record_fault(server, message, detail, at), at)
    return rollback.halt(server, at).after(line)


def _late(server: Server, at: Context) -> tuple[str, str]:
    waited = at.now - server.idle_since
    message = f"The move timed out: a host gave no result in {waited:.0f} seconds."
    return message, f"Host {server.addressee}, while {server.task}."


_FAILED = (MoveStatus.ERROR, MoveStatus.CANCELLED)
_GROUP_FAILED = "The move was given up: another member of its group could not move."


def group_event(unit: Collection[Move]) -> GroupMoveReady | GroupMoveFailed | None:
    """A member that is being deleted holds nobody back."""
    members = [move for move in unit if not move.abandoned and not move.returning]
    if any((move.ending or move.status) in _FAILED for move in members):
        return GroupMoveFailed()
    if all(move.prepared for move in members):
        return GroupMoveReady(arrived=all(move.arrived for move in members))
    return None


def group_ready(server: Server, arrived: bool, at: Context) -> Transition:
    if server.task is not Task.AWAITING_GROUP:
        return Transition(server)
    if not move_of(server).arrived:
        return send(server, at)
    return cleanup.conclude(server, at) if arrived else Transition(server)


def group_failed(server: Server, at: Context) -> Transition:
    """One that is arriving hears of it when it has. No evacuee has anywhere to go back to."""
    move = move_of(server)
    if not moves_with_group(server):
        return Transition(server)
    if server.task is Task.SENDING and not move.aborting:
        return rollback.abort_send(steps.record_fault(server, _GROUP_FAILED, "", at), at)
    if server.task not in (Task.MOVE_SCHEDULING, Task.PREPARING, Task.AWAITING_GROUP):
        return Transition(server)
    if not move.arrived:
        return rollback.call_off(server, _GROUP_FAILED, "", at)
    if at.lost:
        return cleanup.conclude(server, at)
    line = server.task_event(at.now, _GROUP_FAILED)
    server = rollback.give_up(steps.record_fault(server, _GROUP_FAILED, "", at), at)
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
    return cleanup.discard(replace(closed.server, move=back), at).after(*closed.effects)
