"""A move's way from its source to its destination."""

from msgspec.structs import replace

from conductor.lifecycle import tasks
from conductor.lifecycle.events import Context, Transition
from conductor.lifecycle.moves import cleanup, power_reports, rollback, steps
from conductor.lifecycle.moves.steps import move_of
from hostler.model.guests import Power, ResultStatus, ServerResult
from hostler.model.moves import MoveKind, MoveStatus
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
    server = steps.amend(server, at, prepared=True, handoff=outcome.handoff)
    return (await_unit if in_unit(server) else send)(server, at).after(line)


def send(server: Server, at: Context) -> Transition:
    move = move_of(server)
    status = MoveStatus.RUNNING if move.wish.kind is MoveKind.LIVE else MoveStatus.MIGRATING
    if _loses_disks_unasked(move):
        return rollback.call_off(server, _DISKS_KEPT, "", at)
    if move.wish.kind is MoveKind.EVACUATION:
        return steps.order(server, Task.ARRIVING, move.destination, at, status=status)
    return steps.order(server, Task.SENDING, move.source, at, status=status)


def sent(server: Server, outcome: ServerResult, at: Context) -> Transition:
    move, done = move_of(server), outcome.status is ResultStatus.DONE
    line = steps.line(server, outcome, at)
    may_have_left = outcome.power is None or outcome.status is ResultStatus.UNSURE
    if move.wish.kind is MoveKind.LIVE and may_have_left:
        return ask_destination(steps.amend(server, at, sent=done), at).after(line)
    server = replace(server, power=outcome.power)
    if done and steps.is_cold(move) and not move.aborting:
        return steps.order(server, Task.ARRIVING, move.destination, at, sent=True).after(line)
    if not move.aborting:
        message = outcome.message or "The guest did not leave its host."
        server = steps.blame(server, message, outcome.detail, at)
    server = rollback.give_up(server, at)
    return (rollback.restore if steps.is_cold(move) else cleanup.clear)(server, at).after(line)


def ask_destination(server: Server, at: Context) -> Transition:
    """A live guest is no longer known to be on its source, so it is too late to abort."""
    destination = move_of(server).destination
    return steps.order(server, Task.ARRIVING, destination, at, aborting=False, fault=None)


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
            return steps.again(server, outcome, at)
        return take_over(server, outcome.power, at).after(line)
    if move.arrived:
        return _failed_to_stay(server, outcome, at)
    server = rollback.give_up(steps.blame(server, outcome.message, outcome.detail, at), at)
    undo = rollback.restore if outcome.power in steps.NOT_RUNNING else rollback.halt
    return undo(server, at).after(line)


def _loses_disks_unasked(move: Move) -> bool:
    """No scheduler places it so, but a drain of release 0.1.0 may have left one under way."""
    return move.wish.kind is MoveKind.EVACUATION and move.wish.needs_its_disks and not move.shared


def _failed_to_stay(server: Server, outcome: ServerResult, at: Context) -> Transition:
    """It starts on neither end, so both copies are kept until somebody decides."""
    move = move_of(server)
    if move.failures + 1 < at.max_attempts:
        return steps.again(server, outcome, at)
    undecided = steps.amend(server, at, wish=replace(move.wish, auto_confirm=False), resume=False)
    return take_over(undecided, outcome.power, at).after(steps.line(server, outcome, at))


def take_over(server: Server, power: Power | None, at: Context) -> Transition:
    """The destination's copy is the one that counts from now on."""
    move, before = move_of(server), server
    server = steps.amend(server, at, arrived=True)
    server = replace(steps.as_wanted(server), host=move.destination, power=power)
    if move.wish.kind is not MoveKind.EVACUATION:
        return (await_unit if in_unit(server) else cleanup.conclude)(server, at)
    state = steps.settled_state(server)
    server = replace(server, state=state, fault=None, unrestored=None, launched_at=at.now)
    lost = () if move.shared else (tasks.disks_lost(before, _DISKS_REPLACED, at, replaced=True),)
    return cleanup.conclude(server, at).after(*lost)


def await_unit(server: Server, at: Context) -> Transition:
    return steps.order(server, Task.AWAITING_GROUP, None, at)


def in_unit(server: Server) -> bool:
    move = move_of(server)
    return move.wish.unit is not None and not move.returning


def preparing_overdue(server: Server, at: Context) -> Transition:
    message, detail = _late(server, at)
    line = server.task_event(at.now, message, detail)
    return rollback.try_elsewhere(server, message, detail, at).after(line)


def sending_overdue(server: Server, at: Context) -> Transition:
    """Only the source can say where the guest is, so its answer is still awaited."""
    if move_of(server).aborting:
        return Transition(server)
    return rollback.abort_send(steps.blame(server, *_late(server, at), at), at)


def arriving_overdue(server: Server, at: Context) -> Transition:
    move = move_of(server)
    if move.wish.kind is MoveKind.LIVE or move.arrived:
        return Transition(server)
    message, detail = _late(server, at)
    line = server.task_event(at.now, message, detail)
    if move.wish.kind is MoveKind.EVACUATION:
        return rollback.try_elsewhere(server, message, detail, at).after(line)
    server = rollback.give_up(steps.blame(server, message, detail, at), at)
    return rollback.halt(server, at).after(line)


def _late(server: Server, at: Context) -> tuple[str, str]:
    waited = at.now - server.idle_since
    message = f"The move timed out: a host gave no result in {waited:.0f} seconds."
    return message, f"Host {server.addressee}, while {server.task}."
