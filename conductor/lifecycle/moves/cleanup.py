"""Settling a move: clearing the end that is not needed, and giving up its claim."""

from msgspec.structs import replace

from conductor.lifecycle.events import Context, LeaveBehind, ReleaseClaim, Transition
from conductor.lifecycle.moves import steps
from conductor.lifecycle.moves.steps import move_of
from hostler.model.guests import Operation, ResultStatus, ServerResult
from hostler.model.moves import MoveStatus
from hostler.model.servers import Server, State, Task


def conclude(server: Server, at: Context) -> Transition:
    """For a server that has arrived, as have all that move with it."""
    move = move_of(server)
    if not steps.is_cold(move):
        return discard(server, at)
    if move.wish.auto_confirm:
        return confirm(server, at)
    server = steps.change_move(server, at, status=MoveStatus.FINISHED, addressee=None, resume=False)
    return Transition(steps.rest(replace(server, state=State.RESIZED), move.resume, at))


def confirm(server: Server, at: Context) -> Transition:
    server = steps.change_move(server, at, status=MoveStatus.CONFIRMING)
    return discard(server, at)


def discard(server: Server, at: Context) -> Transition:
    move = move_of(server)
    if move.destination is None or steps.in_place(move):
        return _go_on(server, at)
    other = move.source if server.host == move.destination else move.destination
    return steps.begin_step(server, Task.DISCARDING, other, at)


def discarded(server: Server, outcome: ServerResult, at: Context) -> Transition:
    if outcome.status is ResultStatus.DONE and outcome.power is None:
        line = server.task_event(at.now)
        if _is_setting_out(server):
            return steps.begin_step(server, Task.PREPARING, outcome.host, at).after(line)
        return _go_on(server, at).after(line, ReleaseClaim(outcome.host))
    if outcome.power is None and move_of(server).failures + 1 >= at.max_attempts:
        return leave_behind(server, at)  # only files are left
    return steps.retry(server, outcome, at)


def leave_behind(server: Server, at: Context) -> Transition:
    """The end that is being cleared must see to it later, and holds no claim meanwhile."""
    host = server.addressee
    assert host is not None
    if _is_setting_out(server):
        server = steps.record_fault(
            server, "Its former host cannot take it back.", f"Host {host}.", at
        )
        server = steps.change_move(server, at, ending=MoveStatus.ERROR)
    return _go_on(server, at).after(ReleaseClaim(host), LeaveBehind(host, Operation.DISCARD))


def committed(server: Server, outcome: ServerResult, at: Context) -> Transition:
    """A failure costs only the room of what was kept, which goes with the guest."""
    if outcome.status is not ResultStatus.DONE and move_of(server).failures + 1 < at.max_attempts:
        return steps.retry(server, outcome, at)
    confirmed = finish_confirmed(replace(server, power=outcome.power), at)
    return confirmed.after(steps.line(server, outcome, at))


def finish_confirmed(server: Server, at: Context) -> Transition:
    return steps.finish(replace(server, state=steps.settled_state(server)), at)


def _is_setting_out(server: Server) -> bool:
    """A server that goes back first has its old copy cleared, under the claim that it kept."""
    move = move_of(server)
    return move.returning and not move.prepared and move.ending is None


def _go_on(server: Server, at: Context) -> Transition:
    move = move_of(server)
    if move.ending is None and not move.arrived:
        if not move.resume:
            return _schedule_again(server, at)
        # A refusal would leave its guest off.
        server = steps.record_fault(server, steps.REBOOTED, "", at)
        return steps.finish(steps.change_move(server, at, ending=MoveStatus.ERROR), at)
    if move.ending is None and steps.is_cold(move):
        return steps.begin_step(server, Task.COMMITTING, move.destination, at)
    return steps.finish(server, at)


def _schedule_again(server: Server, at: Context) -> Transition:
    kept = steps.keep_claim(server)
    server = steps.change_move(
        server,
        at,
        status=MoveStatus.ACCEPTED,
        destination=None,
        claim=None,
        shared=False,
        handoff=None,
        prepared=False,
    )
    return steps.begin_step(server, Task.MOVE_SCHEDULING, None, at).after(*kept)
