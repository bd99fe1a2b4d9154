"""What each step of a move comes to when one of its ends is forced down.

Each function returns None if the step can go on as it is.
"""

from msgspec.structs import replace

from conductor.lifecycle import power
from conductor.lifecycle.events import Context, RecordGuest, Transition
from conductor.lifecycle.moves import cleanup, delete, forward, rollback, steps
from conductor.lifecycle.moves.steps import move_of
from hostler.model.guests import Power
from hostler.model.moves import MoveKind
from hostler.model.servers import Server, Task

_SOURCE = "The move was given up: the server's host was forced down."
_DESTINATION = "The move was given up: its destination was forced down."


def before_sending(server: Server, at: Context) -> Transition | None:
    move = move_of(server)
    if move.source in at.lost and move.wish.kind is not MoveKind.EVACUATION:
        return rollback.call_off(server, _SOURCE, f"Host {move.source}.", at)
    if move.destination not in at.lost:
        return None
    said = (_DESTINATION, f"Host {move.destination}.")
    return rollback.try_elsewhere(server, *said, at).after(server.task_event(at.now, *said))


def awaiting_group(server: Server, at: Context) -> Transition | None:
    move = move_of(server)
    if not move.arrived:
        return before_sending(server, at)
    if move.destination in at.lost and move.source not in at.lost and steps.is_cold(move):
        return _back_to_source(server, at)
    return None


def sending(server: Server, at: Context) -> Transition | None:
    move = move_of(server)
    if move.source not in at.lost:
        if move.destination not in at.lost or move.aborting:
            return None
        server = steps.record_fault(server, _DESTINATION, f"Host {move.destination}.", at)
        return rollback.abort_send(server, at)
    if steps.is_cold(move):
        return rollback.call_off(server, _SOURCE, f"Host {move.source}.", at)
    line = server.task_event(at.now, "Its host was forced down.", f"Host {move.source}.")
    return forward.ask_destination(server, at).after(line)


def arriving(server: Server, at: Context) -> Transition | None:
    move = move_of(server)
    if move.destination not in at.lost:
        return None
    if move.wish.kind is MoveKind.EVACUATION:
        return before_sending(server, at)
    if move.wish.kind is MoveKind.LIVE and move.sent:  # its newest disks are there
        line = server.task_event(at.now, "Its new host was forced down.")
        guest = RecordGuest(move.destination or "", server.power)
        return forward.take_over(server, server.power, at).after(line, guest)
    if move.wish.kind is MoveKind.LIVE:
        return None  # either end may have the only guest, and only the destination can tell
    return _back_to_source(server, at)


def halting(server: Server, at: Context) -> Transition | None:
    return rollback.restore(server, at) if server.addressee in at.lost else None


def restoring(server: Server, at: Context) -> Transition | None:
    move = move_of(server)
    if move.source not in at.lost:
        return None
    line = server.task_event(at.now, "Its former host was forced down.", f"Host {move.source}.")
    if move.arrived and move.destination not in at.lost:
        return rollback.stay_after_all(server, at).after(line)
    # The ledger says of it what it said before the move, so that it can be evacuated.
    power = Power.RUNNING if move.was_running else Power.OFF
    server = replace(steps.as_before(server), host=move.source, power=power)
    server = replace(server, state=steps.settled_state(server))
    server = steps.note_unrestored(server, f"Host {move.source} was forced down.", at)
    return cleanup.discard(server, at).after(line, RecordGuest(move.source, power))


def discarding(server: Server, at: Context) -> Transition | None:
    return cleanup.leave_behind(server, at) if server.addressee in at.lost else None


def committing(server: Server, at: Context) -> Transition | None:
    return cleanup.finish_confirmed(server, at) if server.host in at.lost else None


def destroying(server: Server, at: Context) -> Transition | None:
    return delete.source_lost(server, at) if server.addressee in at.lost else None


def resized(server: Server, at: Context) -> Transition | None:
    """With both ends lost it is confirmed, so that it can be evacuated.

    Not if each has a copy of its own: whichever comes back may have the only one that is left.
    """
    if server.host not in at.lost:
        return None
    if server.task is Task.AUTOSTARTING:
        return power.unanswered(server, at)
    move = move_of(server)
    return cleanup.confirm(server, at) if move.source in at.lost and move.shared else None


def _back_to_source(server: Server, at: Context) -> Transition:
    said = (_DESTINATION, f"Host {move_of(server).destination}.")
    line = server.task_event(at.now, *said)
    return rollback.restore(rollback.give_up(steps.record_fault(server, *said, at), at), at).after(
        line
    )
