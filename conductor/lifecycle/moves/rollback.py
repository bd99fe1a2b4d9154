"""Taking a move back, for a failure, an abort or a revert."""

from msgspec.structs import replace

from conductor.lifecycle import tasks
from conductor.lifecycle.events import Context, Transition
from conductor.lifecycle.moves import cleanup, steps
from conductor.lifecycle.moves.steps import move_of
from hostler.model.guests import ResultStatus, ServerResult
from hostler.model.moves import MoveStatus
from hostler.model.servers import Retry, Server, State, Task


def give_up(server: Server, at: Context) -> Server:
    status = MoveStatus.ERROR if move_of(server).fault else MoveStatus.CANCELLED
    return steps.change_move(server, at, ending=status, aborting=False)


def call_off(server: Server, message: str, detail: str, at: Context) -> Transition:
    """For a move that has not touched its source's guest."""
    line = server.task_event(at.now, message, detail)
    return cleanup.discard(give_up(steps.record_fault(server, message, detail, at), at), at).after(
        line
    )


def try_elsewhere(
    server: Server, message: str, detail: str, at: Context, named_hosts: tuple[str, ...] = ()
) -> Transition:
    """A unit is placed whole, so one member cannot look for another host."""
    move = move_of(server)
    assert move.destination is not None
    earlier = move.retry or Retry(failed_hosts=(), named_hosts=(), last_failure="")
    retry = Retry(
        failed_hosts=(*earlier.failed_hosts, move.destination),
        named_hosts=named_hosts or earlier.named_hosts,
        last_failure=message,
    )
    if move.wish.host or move.wish.unit or len(retry.failed_hosts) >= at.max_attempts:
        server = give_up(steps.record_fault(server, message, detail, at), at)
    return cleanup.discard(steps.change_move(server, at, retry=retry), at)


def abort_send(server: Server, at: Context) -> Transition:
    """The generation stays: it is the same command, and its answer says where the guest is."""
    return Transition(replace(steps.change_move(server, at, aborting=True), task_sent_at=at.now))


def halt(server: Server, at: Context) -> Transition:
    return steps.begin_step(server, Task.HALTING, move_of(server).destination, at)


def halted(server: Server, outcome: ServerResult, at: Context) -> Transition:
    if outcome.power not in steps.NOT_RUNNING:
        return steps.retry(server, outcome, at)
    line = server.task_event(at.now)
    if outcome.host == server.host:
        server = replace(server, power=outcome.power)
    return restore(server, at).after(line)


def restore(server: Server, at: Context) -> Transition:
    return steps.begin_step(server, Task.RESTORING, move_of(server).source, at)


def restored(server: Server, outcome: ServerResult, at: Context) -> Transition:
    move, line = move_of(server), steps.line(server, outcome, at)
    if outcome.status is not ResultStatus.DONE:
        if move.failures + 1 < at.max_attempts:
            return steps.retry(server, outcome, at)
        if move.arrived and outcome.power in steps.NOT_RUNNING:
            return stay_after_all(server, at).after(line)
        if outcome.power is None and move.sent and not steps.in_place(move):
            return steps.retry(server, outcome, at)  # the destination may have the only whole copy
    server = replace(steps.as_before(server), host=move.source, power=outcome.power)
    server = replace(server, state=steps.settled_state(server))
    if outcome.status is not ResultStatus.DONE and outcome.power is None:
        fault = tasks.fault(outcome.message, outcome.detail, at)
        server = replace(server, state=State.ERROR, fault=fault)
    if outcome.status is not ResultStatus.DONE and outcome.power in steps.NOT_RUNNING:
        server = steps.note_unrestored(server, f"{outcome.message} {outcome.detail}".strip(), at)
    return cleanup.discard(server, at).after(line)


def stay_after_all(server: Server, at: Context) -> Transition:
    """The source cannot take its guest back, so the destination starts its own copy again."""
    move = move_of(server)
    wish = replace(move.wish, unit=None)
    return steps.begin_step(
        server,
        Task.ARRIVING,
        move.destination,
        at,
        wish=wish,
        status=MoveStatus.MIGRATING,
        ending=None,
        fault=None,
    )
