"""The small changes that a move's transitions are made of."""

from typing import Any

from msgspec.structs import replace

from conductor.lifecycle import common
from conductor.lifecycle.events import Context, EndMove, ShrinkClaim, Transition
from hostler.model.guests import PAUSES, Power, ServerResult
from hostler.model.moves import MoveKind, MoveStatus
from hostler.model.servers import Move, Server, State, Task

REBOOTED = "The move was given up: the server's host has rebooted."
NOT_RUNNING = (None, Power.OFF, Power.CRASHED)
_SUCCESS = {MoveKind.LIVE: MoveStatus.COMPLETED, MoveKind.EVACUATION: MoveStatus.DONE}


def move_of(server: Server) -> Move:
    assert server.move is not None
    return server.move


def success_of(move: Move) -> MoveStatus:
    return _SUCCESS.get(move.kind, MoveStatus.CONFIRMED)


def change_move(server: Server, ctx: Context, **changes: Any) -> Server:
    return replace(server, move=replace(move_of(server), updated_at=ctx.now, **changes))


def with_new_spec(server: Server) -> Server:
    """With the flavor that its move gives it, and the disk config that was asked for with that."""
    move, had = move_of(server), server.labels.auto_disk_config
    if server.spec != move.new_spec and move.request.auto_disk_config not in (None, had):
        labels = replace(server.labels, auto_disk_config=not had)
        server = replace(server, labels=labels, move=replace(move, old_auto_disk_config=had))
    return replace(server, spec=move.new_spec)


def with_old_spec(server: Server) -> Server:
    """Undoes `with_new_spec`, and nothing that its owner has written since."""
    move = move_of(server)
    if (had := move.old_auto_disk_config) is not None:
        labels = replace(server.labels, auto_disk_config=had)
        server = replace(server, labels=labels, move=replace(move, old_auto_disk_config=None))
    return replace(server, spec=move.old_spec)


def begin_step(
    server: Server, task: Task, host: str | None, ctx: Context, **changes: Any
) -> Transition:
    """The changes are to the move."""
    addressed = change_move(server, ctx, addressee=host, failures=0, **changes)
    return Transition(addressed.begin_task(task, ctx.now))


def arrive(server: Server, ctx: Context, **changes: Any) -> Transition:
    return begin_step(server, Task.ARRIVING, move_of(server).destination, ctx, **changes)


def retry(server: Server, result: ServerResult, ctx: Context) -> Transition:
    """For a step that cannot be skipped. Only its first failure goes into the history."""
    failures = move_of(server).failures
    events = () if failures else (common.result_event(server, result, ctx),)
    counted = change_move(server, ctx, failures=failures + 1)
    return Transition(replace(counted, generation=server.generation + 1), events, paced=True)


def may_retry(server: Server, ctx: Context) -> bool:
    return move_of(server).failures + 1 < ctx.max_attempts


def record_fault(server: Server, message: str, detail: str, ctx: Context) -> Server:
    """The first cause is the one that is kept."""
    return change_move(
        server, ctx, fault=move_of(server).fault or common.fault(message, detail, ctx)
    )


def settled(server: Server, power: Power | None) -> Server:
    """Its guest is known again, whatever state it was in meanwhile."""
    return common.with_power(server, power, State.ACTIVE)


def with_power(server: Server, power: Power | None, ctx: Context) -> Server:
    """For a change that the move did not cause."""
    if power == server.power:
        return server
    move, server = move_of(server), replace(common.with_power(server, power), updated_at=ctx.now)
    if move.sent or move.resume or move.ending:
        return server
    return change_move(server, ctx, was_running=server.state is State.ACTIVE)


def close(server: Server, status: MoveStatus, ctx: Context) -> Transition:
    """The server keeps its task."""
    move = replace(move_of(server), status=status, addressee=None, updated_at=ctx.now)
    return Transition(replace(server, move=None), (*keep_claim(server), EndMove(move)))


def keep_claim(server: Server) -> tuple[ShrinkClaim, ...]:
    claim = move_of(server).claim_to_keep(server.spec)
    return (ShrinkClaim(claim),) if claim else ()


def finish(server: Server, ctx: Context) -> Transition:
    """Call it when only the server's own host holds anything of it."""
    move = move_of(server)
    closed = close(server, move.ending or success_of(move), ctx)
    return Transition(end_task(closed.server, move.resume, ctx), closed.effects)


def end_task(server: Server, resume: bool, ctx: Context) -> Server:
    """An answer that said "running" may be from before the reboot, so a start is sent anyway.

    Not to a server in error, which no reboot of a host starts: the start would end its error.
    """
    server = common.with_power(server, server.power)
    startable = server.state is not State.ERROR and server.power not in (None, *PAUSES)
    if resume and startable and server.host not in ctx.lost:
        return server.begin_task(Task.AUTOSTARTING, ctx.now)
    return server.end_task(ctx.now)


# A resize in place may end before its host has put the former guest back. The guest may then have
# either flavor, and the claim is for the former. So the server stays in error, and a hard reboot
# takes the move up again where it stopped. `Server.unrestored` is set only while the server is in
# error on that move's host, or is suspended from that: whatever else changes either must clear it.

_SIZE_UNKNOWN = (
    "A resize could not be taken back, so its guest may have either flavor. "
    "A hard reboot restores the former one."
)


def note_unrestored(server: Server, detail: str, ctx: Context) -> Server:
    """For any move that ends with no restore. Only a resize in place has changed its source."""
    move = move_of(server)
    if not (move.in_place and move.sent):
        return server
    fault = common.fault(_SIZE_UNKNOWN, detail, ctx)
    return replace(server, state=State.ERROR, fault=fault, unrestored=move)


def forget_unrestored(server: Server, power: Power | None) -> Server:
    """For a repair that has the ledger follow the guest. An error with another cause stays."""
    if server.unrestored is None:
        return server
    server = replace(server, unrestored=None)
    if server.fault is None or server.fault.message != _SIZE_UNKNOWN:
        return server
    return settled(replace(server, fault=None), power)


def restore_again(server: Server, ctx: Context) -> Transition:
    """It needs no more room or quota than the server has."""
    left = server.unrestored
    assert left is not None
    move = replace(
        left,
        status=MoveStatus.REVERTING,
        old_spec=server.spec,
        new_spec=server.spec,
        claim=left.old_claim,
        was_running=True,
        arrived=False,
        resume=False,
    )
    server = replace(settled(server, server.power), move=move, unrestored=None, fault=None)
    return begin_step(server, Task.HALTING, move.source, ctx)
