"""Putting a server in error, or taking it out, with no word to its host.

Claims, tasks and moves stand for what hosts may be doing, so a reset changes none of them. Nor does
it make a server show what its guest is not.
"""

from conductor.lifecycle import actions, common
from conductor.lifecycle.events import Context, ResetRequested, Transition
from hostler.model.errors import Conflict
from hostler.model.guests import Power
from hostler.model.servers import SHELVED_STATES, Action, Server, State

_FAULT = "An operator has reset its state to error."


def apply(server: Server, reset: ResetRequested, ctx: Context) -> Transition:
    actions.check_may_change(server, by_admin=True)  # as in Nova, no lock holds against it
    if obstacle := _obstacle(server, reset.to_error):
        raise Conflict(f"Cannot reset the state of server {server.id}: {obstacle}.")
    accepted = common.asked(server, Action.RESET_STATE, reset.caller, ctx)
    if reset.to_error and server.state is not State.ERROR:
        server = server.end_task(ctx.now, state=State.ERROR, fault=common.fault(_FAULT, "", ctx))
    elif not reset.to_error and server.state is State.ERROR:
        state = State.SAVED if server.power is Power.SUSPENDED else State.ACTIVE
        server = common.with_power(server, server.power, state).end_task(ctx.now, fault=None)
    return Transition(server, (accepted,))


def _obstacle(server: Server, to_error: bool) -> str | None:
    if server.move:
        return "it is moving. Its move must end, or be confirmed, reverted or aborted"
    if server.task:
        return (
            f"it is {server.task.label}. That ends when it is answered, when it times out, or "
            "when the host is forced down, and a delete need not wait for it"
        )
    if server.state in (State.BUILDING, State.SUSPENDED):
        return "it waits for its lease to be given room"
    if server.state in SHELVED_STATES:
        return "it is shelved"
    if to_error and server.state is State.ERROR:
        return None
    if server.host is None or server.launched_at is None or server.power is None:
        return "it has no guest on any host"
    if server.rescue and not server.rescue.certain and not to_error:
        return "its guest may or may not be in rescue mode. Unrescue it"
    if server.rebuild and server.rebuild.in_doubt and server.state is State.ERROR:
        return "its guest may have either image of a rebuild. Hard-reboot or rebuild it"
    if server.unrestored:
        return "its guest may have either flavor of a resize. Hard-reboot it"
    return None
