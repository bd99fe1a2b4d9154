"""The small changes that transitions are made of."""

import uuid

from msgspec.structs import replace

from conductor.lifecycle.events import Context
from hostler.model.guests import Power
from hostler.model.identity import Caller
from hostler.model.servers import (
    GUEST_STATES,
    STATE_BY_POWER,
    Action,
    ActionEvent,
    Fault,
    Server,
    State,
    Task,
)

MAX_FAULT_LENGTH = 255


def awaits_lease(server: Server) -> bool:
    return server.state is State.BUILDING and server.task is None and server.lease_id is not None


def is_leaving(server: Server) -> bool:
    return server.state is State.DELETED or server.task is Task.DELETING


def without_claim(server: Server) -> Server:
    """For a server that will never have a guest again, and so holds nothing."""
    return replace(server, host=None, power=None, holds_quota=False, unrestored=None)


def asked(server: Server, action: Action, caller: Caller, ctx: Context) -> ActionEvent:
    """The history's line for a request that is accepted."""
    return ActionEvent.accepted(server.id, action, caller.request_id, ctx.now, caller)


def disks_lost(server: Server, cause: str, ctx: Context, replaced: bool = False) -> ActionEvent:
    """An entry of its own in the history. The owner reads the cause, so it names no host."""
    request_id = uuid.uuid5(uuid.NAMESPACE_OID, f"disks {server.id} {server.generation}")
    return ActionEvent(
        server_id=server.id,
        request_id=f"req-{request_id}",
        started_at=ctx.now,
        action=Action.DISKS_REPLACED if replaced else Action.DISKS_DESTROYED,
        project_id=server.project_id,
        host=server.host,
        finished_at=ctx.now,
        failure=cause,
    )


def fault(message: str, detail: str, ctx: Context) -> Fault:
    if len(message) > MAX_FAULT_LENGTH:
        message, detail = message[: MAX_FAULT_LENGTH - 1] + "…", f"{message} {detail}"
    return Fault(message=message, detail=detail, at=ctx.now)


def state_with(server: Server, power: Power | None) -> State:
    """A built server's state follows its guest. A missing guest is for the audit to report."""
    if server.state not in GUEST_STATES or power not in STATE_BY_POWER:
        return server.state
    return STATE_BY_POWER[power]
