"""What a move makes of its hosts' power reports, their reboots, and their being forced down."""

from msgspec.structs import replace

from conductor.lifecycle import common, power
from conductor.lifecycle.events import Context, PowerReported, RecordGuest, Transition
from conductor.lifecycle.moves import cleanup, delete, forward, rollback, steps
from conductor.lifecycle.moves.steps import move_of
from hostler.model.guests import Power
from hostler.model.moves import MoveKind
from hostler.model.servers import Server, Task

_NO_COMMAND = (None, Task.MOVE_SCHEDULING, Task.AWAITING_GROUP)
# In these the move itself stops the guest or takes it away, which says nothing of the server.
_IN_TRANSIT = (Task.SENDING, Task.ARRIVING, Task.HALTING, Task.RESTORING)
# The agent may have finished one of these just before a reboot, and would answer from its journal.
_UNDONE_BY_A_REBOOT = (Task.PREPARING, Task.ARRIVING, Task.RESTORING, Task.AUTOSTARTING)


def reported(server: Server, seen: PowerReported, ctx: Context) -> Transition:
    move, power = move_of(server), seen.report.power
    if seen.host == server.addressee and server.task not in _NO_COMMAND:
        common.check_not_early(server, seen.report)
        return Transition(server)
    guest = RecordGuest(seen.host, power)
    elsewhere = seen.host != server.host or move.kind is MoveKind.EVACUATION
    if elsewhere or server.task in _IN_TRANSIT:
        return Transition(server, (guest,))
    return Transition(steps.with_power(server, power, ctx), (guest,))


def rebooted(server: Server, host: str, ctx: Context) -> Transition:
    """A guest that was running is started once its move leaves it alone."""
    move = move_of(server)
    if move.abandoned or (move.kind is MoveKind.EVACUATION and host == move.source):
        return Transition(server)
    in_transit = server.task in _IN_TRANSIT
    running = move.was_running if in_transit else server.power is Power.RUNNING
    if running and (in_transit or host == server.host):
        if server.task is None:
            return Transition(server.begin_task(Task.AUTOSTARTING, ctx.now, power=Power.OFF))
        server = steps.change_move(server, ctx, resume=True)
        if server.task is Task.MOVE_SCHEDULING:  # a refusal would leave it off
            return rollback.fail(replace(server, power=Power.OFF), steps.REBOOTED, "", ctx)
    if host == server.addressee and server.task in _UNDONE_BY_A_REBOOT:
        return Transition(server.begin_task(server.task, ctx.now))
    return Transition(server)


# What each step of a move comes to when one of its ends is forced down.
#
# Each function returns None if the step can go on as it is.

_SOURCE = "The move was given up: the server's host was forced down."
_DESTINATION = "The move was given up: its destination was forced down."


def before_sending(server: Server, ctx: Context) -> Transition | None:
    move = move_of(server)
    if move.source in ctx.lost and move.kind is not MoveKind.EVACUATION:
        return rollback.fail(server, _SOURCE, f"Host {move.source}.", ctx)
    if move.destination not in ctx.lost:
        return None
    return rollback.try_elsewhere(server, _DESTINATION, f"Host {move.destination}.", ctx)


def awaiting_group(server: Server, ctx: Context) -> Transition | None:
    move = move_of(server)
    if not move.arrived:
        return before_sending(server, ctx)
    if move.destination in ctx.lost and move.source not in ctx.lost and move.is_cold:
        return _back_to_source(server, ctx)
    return None


def sending(server: Server, ctx: Context) -> Transition | None:
    move = move_of(server)
    if move.source not in ctx.lost:
        if move.destination not in ctx.lost or move.aborting:
            return None
        server = steps.record_fault(server, _DESTINATION, f"Host {move.destination}.", ctx)
        return rollback.abort_send(server, ctx)
    if move.is_cold:
        return rollback.fail(server, _SOURCE, f"Host {move.source}.", ctx)
    line = server.task_event(ctx.now, "Its host was forced down.", f"Host {move.source}.")
    return forward.ask_destination(server, ctx).after(line)


def arriving(server: Server, ctx: Context) -> Transition | None:
    move = move_of(server)
    if move.destination not in ctx.lost:
        return None
    if move.kind is MoveKind.EVACUATION:
        return before_sending(server, ctx)
    if move.kind is MoveKind.LIVE and move.sent:  # its newest disks are there
        line = server.task_event(ctx.now, "Its new host was forced down.")
        guest = RecordGuest(move.destination or "", server.power)
        return forward.take_over(server, server.power, ctx).after(line, guest)
    if move.kind is MoveKind.LIVE:
        return None  # either end may have the only guest, and only the destination can tell
    return _back_to_source(server, ctx)


def halting(server: Server, ctx: Context) -> Transition | None:
    return rollback.restore(server, ctx) if server.addressee in ctx.lost else None


def restoring(server: Server, ctx: Context) -> Transition | None:
    move = move_of(server)
    if move.source not in ctx.lost:
        return None
    line = server.task_event(ctx.now, "Its former host was forced down.", f"Host {move.source}.")
    if move.arrived and move.destination not in ctx.lost:
        return rollback.stay_on_destination(server, ctx).after(line)
    # The ledger says of it what it said before the move, so that it can be evacuated.
    power = Power.RUNNING if move.was_running else Power.OFF
    server = steps.settled(replace(steps.with_old_spec(server), host=move.source), power)
    server = steps.note_unrestored(server, f"Host {move.source} was forced down.", ctx)
    return cleanup.discard(server, ctx).after(line, RecordGuest(move.source, power))


def discarding(server: Server, ctx: Context) -> Transition | None:
    return cleanup.leave_behind(server, ctx) if server.addressee in ctx.lost else None


def committing(server: Server, ctx: Context) -> Transition | None:
    return cleanup.finish_confirmed(server, ctx) if server.host in ctx.lost else None


def destroying(server: Server, ctx: Context) -> Transition | None:
    return delete.source_lost(server, ctx) if server.addressee in ctx.lost else None


def resized(server: Server, ctx: Context) -> Transition | None:
    """With both ends lost it is confirmed, so that it can be evacuated.

    Not if each has a copy of its own: whichever comes back may have the only one that is left.
    """
    if server.host not in ctx.lost:
        return None
    if server.task is Task.AUTOSTARTING:
        return power.unanswered(server, ctx)
    move = move_of(server)
    return cleanup.confirm(server, ctx) if move.source in ctx.lost and move.shared else None


def _back_to_source(server: Server, ctx: Context) -> Transition:
    detail = f"Host {move_of(server).destination}."
    return rollback.fail(server, _DESTINATION, detail, ctx, rollback.restore)
