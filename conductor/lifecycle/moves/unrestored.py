"""A resize in place that ended before its host had put the former guest back.

The guest may have either flavor, and the claim is for the former. So the server stays in error, and
a hard reboot takes the move up again where it stopped. `Server.unrestored` is set only while the
server is in error on that move's host: whatever changes either must clear it.
"""

from msgspec.structs import replace

from conductor.lifecycle import tasks
from conductor.lifecycle.events import Context, Transition
from conductor.lifecycle.moves import steps
from conductor.lifecycle.moves.steps import move_of
from hostler.model.guests import Power
from hostler.model.moves import MoveStatus
from hostler.model.quotas import Usage
from hostler.model.servers import Server, State, Task

_SIZE_UNKNOWN = (
    "A resize could not be taken back, so its guest may have either flavor. "
    "A hard reboot restores the former one."
)


def note(server: Server, detail: str, at: Context) -> Server:
    """For any move that ends with no restore. Only a resize in place has changed its source."""
    move = move_of(server)
    if not (steps.in_place(move) and move.sent):
        return server
    fault = tasks.fault(_SIZE_UNKNOWN, detail, at)
    return replace(server, state=State.ERROR, fault=fault, unrestored=move)


def forget(server: Server, power: Power | None) -> Server:
    """For a repair that has the ledger follow the guest. An error with another cause stays."""
    if server.unrestored is None:
        return server
    server = replace(server, unrestored=None)
    if server.fault is None or server.fault.message != _SIZE_UNKNOWN:
        return server
    server = replace(server, power=power, fault=None)
    return replace(server, state=steps.settled_state(server))


def take_up(server: Server, at: Context) -> Transition:
    """It needs no more room or quota than the server has."""
    left = server.unrestored
    assert left is not None
    move = replace(
        left,
        status=MoveStatus.REVERTING,
        former=server.spec,
        wanted=server.spec,
        claim=left.former_claim,
        extra=Usage(),
        was_running=True,
        arrived=False,
        resume=False,
    )
    state = steps.settled_state(server)
    server = replace(server, move=move, unrestored=None, state=state, fault=None)
    return steps.order(server, Task.HALTING, move.source, at)
