"""What hosts show of a guest while it moves, outside the commands of its move."""

from msgspec.structs import replace

from conductor.lifecycle import tasks
from conductor.lifecycle.events import Context, PowerReported, RecordGuest, Transition
from conductor.lifecycle.moves import rollback, steps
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
        tasks.check_not_early(server, seen.report)
        return Transition(server)
    guest = RecordGuest(seen.host, power)
    elsewhere = seen.host != server.host or move.wish.kind is MoveKind.EVACUATION
    if elsewhere or server.task in _IN_TRANSIT:
        return Transition(server, (guest,))
    return Transition(steps.with_power(server, power, ctx), (guest,))


def rebooted(server: Server, host: str, ctx: Context) -> Transition:
    """A guest that was running is started once its move leaves it alone."""
    move = move_of(server)
    if move.abandoned or (move.wish.kind is MoveKind.EVACUATION and host == move.source):
        return Transition(server)
    in_transit = server.task in _IN_TRANSIT
    running = move.was_running if in_transit else server.power is Power.RUNNING
    if running and (in_transit or host == server.host):
        if server.task is None:
            return Transition(server.begin_task(Task.AUTOSTARTING, ctx.now, power=Power.OFF))
        server = steps.change_move(server, ctx, resume=True)
        if server.task is Task.MOVE_SCHEDULING:  # a refusal would leave it off
            return rollback.call_off(replace(server, power=Power.OFF), steps.REBOOTED, "", ctx)
    if host == server.addressee and server.task in _UNDONE_BY_A_REBOOT:
        return Transition(server.begin_task(server.task, ctx.now))
    return Transition(server)
